"""Ranking the examples that got past an error, by how alike the errors and the questions are."""

from collections.abc import Mapping, Set

from artifacts_server.server.features.examples import methods, tools
from artifacts_server.server.features.examples.mends import Error
from artifacts_server.server.features.examples.recall import choosing, questions
from artifacts_server.server.features.examples.recall.overlap import as_set
from artifacts_server.server.features.examples.recall.recall import Found
from artifacts_server.server.features.examples.sql import example_texts, examples
from artifacts_server.server.features.examples.sql.examples import VERIFIED, WITHDRAWN
from artifacts_server.server.kernel.catalog.transaction import Transaction
from artifacts_server.wire.examples import SearchExamples

CANDIDATES = 300
"""How many of the examples that got past the error are compared, the likeliest to be right."""
SAME_KIND, SAME_WORDS, SAME_QUESTION = 0.4, 0.4, 0.2
"""The parts of a score."""


def best(
    tx: Transaction, confidences: Mapping[str, float], error: Error, request: SearchExamples
) -> list[Found]:
    """Gives up to `k` different mends, from different tasks. `confidences` names the candidates."""
    eligible = {
        each.id: each
        for each in examples.candidates_among(tx, [*confidences])
        if (each.standing == VERIFIED if request.verified else each.standing != WITHDRAWN)
        and each.task != request.exclude_task
    }
    asked = as_set(questions.read(request.question).features.terms) if request.question else set()
    stored = example_texts.of_examples(tx, eligible)
    mended = {
        name: mend for name, method in stored.items() for mend in method.mends if error.key in mend.keys
    }
    scores = {
        name: SAME_KIND
        + SAME_WORDS * _overlap({*error.words}, {*mend.words})
        + SAME_QUESTION * _overlap(asked, as_set(eligible[name].terms))
        for name, mend in mended.items()
    }
    found: list[Found] = []
    toolbox, taken = request.tools is not None and tools.Toolbox(request.tools), set[str]()
    for name in sorted(scores, key=lambda each: (scores[each] * confidences[each], each), reverse=True):
        if len(found) == request.k:
            break
        is_outdone = found and 2 * confidences[name] <= confidences[found[0].example.id]
        if (
            scores[name] < (request.min_score or 0)
            or eligible[name].task in taken
            or (is_outdone and confidences[name] < choosing.DOUBTFUL)
        ):
            continue
        [example] = examples.by_ids(tx, [name])
        shown = methods.shown_by_mend(tx, example, stored[name], mended[name])
        if not shown or shown.code in taken:
            continue
        worked = methods.joined(mended[name].steps, example, True)
        if not toolbox or toolbox.has_all(tools.needed(*worked, shown.calls)):
            taken |= {example.task, shown.code}
            found.append(Found(shown, round(scores[name], 5)))
    return found


def _overlap(ours: Set[int], theirs: Set[int]) -> float:
    return len(ours & theirs) / max(len(ours | theirs), 1)
