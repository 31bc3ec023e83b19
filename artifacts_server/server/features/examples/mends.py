"""Finding where a session got past an error: the step that failed, and the steps that mended it."""

import re
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any, NamedTuple

from artifacts_server.server.features.examples import steps
from artifacts_server.server.features.examples.confidence.attempts import digest
from artifacts_server.server.features.examples.hiding.hiding import Hiding
from artifacts_server.server.features.examples.steps import RecordedStep
from artifacts_server.server.features.runs import details
from artifacts_server.wire import error_kinds
from artifacts_server.wire.runs import DIRECT
from artifacts_server.wire.vocabulary import MAX_QUESTION_CHARACTERS

MAX_MENDS = 8
MOST_FAILURES_READ = 40
MENDING_STEPS = 3
RETRY_WITHIN = 12
"""How many of the following steps are compared with the one that failed."""
RETRY_FROM = 0.3
"""The share of its words that a retry has in common with the step that failed."""
COMPARED_CHARACTERS = 16_000
MOST_WORDS = 60

_WORD = re.compile(r"\w+")


class Act(NamedTuple):
    """One thing that the model did: it ran a program, or made a call itself."""

    step: RecordedStep
    """Its run, reduced to that program or call."""
    errors: list[str]
    """Its calls' errors and its own. One that worked has none."""


class Error(NamedTuple):
    key: int
    """A digest of its kind, which is 0 if it is too vague to be matched."""
    words: list[int]


def read_error(text: str) -> Error:
    """Reads an error alike for an example and for a search, with people as values."""
    cause = cause_of(text)
    hidden = Hiding([cause], []).text(cause)
    words = sorted({digest(each) for each in _WORD.findall(hidden.lower())[:MOST_WORDS]})
    return Error(digest(error_kinds.to_match(hidden)), words)


def cause_of(error: str) -> str:
    return error_kinds.cause_of(error_kinds.both_ends(error, MAX_QUESTION_CHARACTERS))


class Mending(NamedTuple):
    failed: Act
    errors: list[Error]
    worked: list[RecordedStep]


def find(recorded: Sequence[RecordedStep]) -> list[Mending]:
    """Finds the errors that later steps got past. Of several of one kind, the last counts."""
    acts, found, known = [act for step in recorded for act in _acts(step)], list[Mending](), {0}
    failures = (place for place in reversed(range(len(acts))) if acts[place].errors)
    for place in islice(failures, MOST_FAILURES_READ):
        failed, later = acts[place], (each.step for each in acts[place + 1 :] if not each.errors)
        errors = [each for each in map(read_error, failed.errors) if each.key not in known]
        known.update(each.key for each in errors)
        if errors and (worked := _up_to_retry(failed.step, [*islice(later, RETRY_WITHIN)])):
            found.append(Mending(failed, errors, worked))
    return found[:MAX_MENDS]


def _acts(step: RecordedStep) -> Iterator[Act]:
    own = [call for call in step.log if step.language and call.get("via") != DIRECT]
    for call in step.log:
        if not step.language or call.get("via") == DIRECT:
            has_failed = details.has_failed(call)
            reduced = step._replace(
                language=None,
                code=details.storable(steps.call_as_code(call)),
                calls=[call] * (not has_failed),
                outcome={},
            )
            if call.get("error") or not has_failed:
                yield Act(reduced, _errors([call]))
    if step.language and step.code and (step.is_part or step.outcome.get("error")):
        errors = (
            [] if step.is_part else _errors([*[call for call in own if call.get("error")][-1:], step.outcome])
        )
        yield Act(step._replace(calls=[call for call in own if not details.has_failed(call)]), errors)


def _errors(endings: Sequence[dict[str, Any]]) -> list[str]:
    return [details.message_of(each["error"]) for each in endings if each.get("error")]


def _up_to_retry(failed: RecordedStep, later: list[RecordedStep]) -> list[RecordedStep]:
    """Picks the step that is most like the failed one with those just before it, or else the next few."""
    tried = _words(failed)
    shares = [len(tried & (own := _words(each))) / max(len(tried | own), 1) for each in later]
    end = shares.index(max(shares)) + 1 if max(shares, default=0) >= RETRY_FROM else MENDING_STEPS
    return later[:end][-MENDING_STEPS:]


def _words(step: RecordedStep) -> set[str]:
    return {*_WORD.findall((step.code or "")[:COMPARED_CHARACTERS])}
