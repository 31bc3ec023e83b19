"""Making an example's text from its steps, and showing it as its scope allows."""

import re
from collections.abc import Iterator, Mapping, Sequence
from functools import cache, partial
from itertools import groupby, islice
from typing import Any

from msgspec.structs import replace

from artifacts_server.server.features.examples import giving_up, mends, steps, value_shapes
from artifacts_server.server.features.examples.confidence import attempts
from artifacts_server.server.features.examples.hiding.hiding import Hiding, Program
from artifacts_server.server.features.examples.mends import Mending
from artifacts_server.server.features.examples.sql import example_scopes, example_texts, examples
from artifacts_server.server.features.examples.sql.example_texts import Call, Mend, Method, Step
from artifacts_server.server.features.examples.sql.examples import Example
from artifacts_server.server.features.examples.steps import RecordedStep
from artifacts_server.server.features.runs import details
from artifacts_server.server.features.runs.sql import runs
from artifacts_server.server.kernel.catalog.transaction import Transaction
from artifacts_server.server.kernel.redaction.redactor import Redactor
from artifacts_server.server.kernel.storage.pack_store import PackStore
from artifacts_server.wire import error_kinds, js_json, run_context
from artifacts_server.wire.run_context import MAX_NAME_CHARACTERS
from artifacts_server.wire.runs import CUT, Language
from artifacts_server.wire.vocabulary import CALLS_ONLY, MAX_QUESTION_CHARACTERS, SOLUTION_CHARACTERS

# This leaves room for the line above each step, and for the one that may follow it.
HEADING_CHARACTERS = 100
MAX_CALLS_SHOWN = 100
MEND_CHARACTERS = 1400
"""The most characters of each step of a mend."""

_COMMENT: dict[Language, str] = {"js": "//", "python": "#"}


class Methods:
    """The maker of examples' methods, and the one way by which an example is given out."""

    def __init__(self, packs: PackStore, redactor: Redactor) -> None:
        self._packs, self._redactor = packs, redactor

    def get_or_make(self, tx: Transaction, found: Sequence[Example]) -> dict[str, Method]:
        """Gives each example's stored method, or else makes it."""
        stored = example_texts.of_examples(tx, [each.id for each in found])
        return {each.id: stored.get(each.id) or self._make(tx, each) for each in found}

    def shown(self, tx: Transaction, found: Sequence[Example]) -> list[Example]:
        """Gives the examples as others may see them. Whatever gives out an example goes through this."""
        return with_methods(tx, found, self.get_or_make(tx, found))

    def _make(self, tx: Transaction, example: Example) -> Method:
        recorded = steps.read(tx, self._packs, self._redactor, example)
        own = next(step for step in recorded if step.sha == example.sha)
        parts = _within_budget(
            [step for step in recorded if step.is_part and (step.code != "" or step is own)], own
        )
        answers = [step.context["answer"] for step in recorded if step.is_part and "answer" in step.context]
        programs = {
            step.sha: _program(step, recorded, answers, example.language) for step in parts if step.code
        }
        asked = {step.context.get("question", "")[:MAX_QUESTION_CHARACTERS] for step in recorded}
        questions = [example.question, *example.earlier]
        hiding = Hiding([*questions, *sorted(asked - {*questions})], [*programs.values()], example.task)
        task, question, *earlier = map(hiding.text, [example.task, *questions])
        # The code comes second, so that placeholders are numbered as the question has them.
        hidden = {sha: hiding.code(program) for sha, program in programs.items()}
        code = "\n".join(hidden.values())
        mended = [self._mend(each, example, recorded, answers) for each in mends.find(recorded)]
        errors = tuple(key for mend in mended for key in mend.keys)
        return Method(
            task=task,
            question=question,
            earlier=earlier,
            steps=[
                Step(
                    sha=step.sha,
                    execution_id=step.execution_id,
                    language=step.language,
                    hidden=hidden.get(step.sha, step.code),
                    whole=None if step.code == hidden.get(step.sha, step.code) else step.code,
                    calls=self._calls(step, hiding, code),
                )
                for step in parts
            ],
            sandbox=_sandbox(parts, code),
            gave_up=giving_up.is_given_up(answers[-1:], [step for step in recorded if step.is_part][-1]),
            tags=sorted({each for step in (own, *parts) for each in _tags(step)}),
            attempt=attempts.describe(tx, example, recorded)._replace(errors=errors),
            mends=mended,
        )

    def _mend(
        self, found: Mending, example: Example, recorded: Sequence[RecordedStep], answers: Sequence[str]
    ) -> Mend:
        """Hides values by what the steps, their errors and the session's results reveal."""
        listed = [
            step._replace(code=self._redactor.text(step.code or ""))
            for step in (found.failed.step, *found.worked)
        ]
        results = [value for step in recorded for value in _results(step)]
        programs = [_program(step, recorded, answers, example.language) for step in listed]
        # An agent that writes no code has seen the results of its run's earlier calls.
        programs = [
            each if step.language else each._replace(seen=results)
            for step, each in zip(listed, programs, strict=True)
        ]
        error = self._redactor.text(details.storable(mends.cause_of(found.failed.errors[0])))
        hiding = Hiding([example.question, *example.earlier, error], programs, example.task)
        for text in (example.task, example.question):  # The placeholders are numbered as in the method.
            hiding.text(text)
        failed, *worked = (
            Step(
                sha=step.sha,
                execution_id=step.execution_id,
                language=step.language,
                hidden=_cut(hidden := hiding.code(program)),
                whole=None if hidden == program.code else _cut(program.code),
                calls=self._calls(step, hiding, _cut(hidden)),
            )
            for step, program in zip(listed, programs, strict=True)
        )
        kind = error_kinds.of(hiding.text(error))
        return Mend([*{each.key for each in found.errors}], found.errors[0].words, kind, failed, worked)

    def _calls(self, step: RecordedStep, hiding: Hiding, code: str) -> list[Call]:
        """Describes the first call of each tool, or the first whose result was not empty."""
        chosen: dict[str, dict[str, Any]] = {}
        for call in step.calls:
            if (name := steps.name_of(call)) and not chosen.get(name, {}).get("result"):
                chosen[name] = call

        def shape(call: dict[str, Any], part: str, kept: str) -> Any:
            found = value_shapes.describe(call[part], hiding, kept) if part in call else None
            return self._redactor.begin(js_json.compact(found)).value(found)

        return [
            Call(
                details.storable(name[:MAX_NAME_CHARACTERS]),
                shape(call, "args", code),
                shape(call, "result", ""),
            )
            for name, call in islice(chosen.items(), MAX_CALLS_SHOWN)
        ]


def _cut(code: str) -> str:
    return code if len(code) <= MEND_CHARACTERS else f"{code[:MEND_CHARACTERS]}\n{CUT}"


def shown_by_mend(tx: Transaction, example: Example, method: Method, mend: Mend) -> Example | None:
    """Gives an example with a mend as its code, or None if a step of that has since been found wrong."""
    if working_steps(tx, example, replace(method, steps=mend.steps)) != mend.steps:
        return None
    shows_values = example_scopes.get(tx, example.namespace, example.scope).shows_values
    shown = _shown(tx, example, replace(method, steps=mend.steps), shows_values)
    comment, failed = _COMMENT[shown.language], (mend.failed.code(shows_values) or "").rstrip()
    code = f"{comment} This failed with: {mend.error}\n{failed}\n\n{comment} Then this worked:\n{shown.code}"
    return shown._replace(
        code=code, steps=[*dict.fromkeys([mend.failed.sha, *shown.steps])], error=mend.error
    )


def with_methods(tx: Transaction, found: Sequence[Example], methods: Mapping[str, Method]) -> list[Example]:
    settings = cache(partial(example_scopes.get, tx))
    return [
        _shown(tx, each, methods[each.id], settings(each.namespace, each.scope).shows_values)
        for each in found
    ]


def _within_budget(parts: Sequence[RecordedStep], own: RecordedStep) -> list[RecordedStep]:
    """Takes the code from the steps for which there is no room. The example's own run always has its code."""
    room, kept = SOLUTION_CHARACTERS - len(own.code or "") - 2 * HEADING_CHARACTERS, {own.sha}
    for step in steps.nearest_first(parts, parts.index(own))[1:]:
        if step.code and len(step.code) + HEADING_CHARACTERS <= room:
            room -= len(step.code) + HEADING_CHARACTERS
            kept.add(step.sha)
    return [step if step.sha in kept else step._replace(code=None, calls=[]) for step in parts]


def _program(
    step: RecordedStep, session: Sequence[RecordedStep], answers: Sequence[str], language: Language
) -> Program:
    before = session[: [each.sha for each in session].index(step.sha)]
    seen = [value for each in reversed(before) for value in (*_results(each), *_output(each))]
    result = step.outcome.get("result")
    given = {*answers, result if isinstance(result, str) else js_json.compact(result)}
    # An agent that writes no code has seen each result before it makes the next call.
    seen += [] if step.language else _results(step)[:-1]
    return Program(step.code or "", step.language or language, seen, _results(step), given)


def _results(step: RecordedStep) -> list[Any]:
    return [call.get("result") for call in step.calls]


def _output(step: RecordedStep) -> list[Any]:
    return [step.outcome.get(name) for name in ("result", "logs", "error")]


def _sandbox(parts: Sequence[RecordedStep], code: str) -> str | None:
    with_code = [step for step in parts if step.language]
    if not with_code:
        return CALLS_ONLY
    stated = with_code[-1].sandbox
    if stated and stated != "trace":
        return details.storable(stated[:MAX_NAME_CHARACTERS])
    is_smolagents = with_code[-1].language == "python" and re.search(r"(?<![\w.])final_answer\(", code)
    return "smolagents" if is_smolagents else None


def _tags(step: RecordedStep) -> Iterator[str]:
    if step.execution_id:
        yield example_texts.tag("run", step.execution_id)
    if "session" in step.context:
        yield example_texts.tag("session", name := step.context["session"])
        yield example_texts.tag("session", run_context.session_before_merges(name))
    for key, value in step.context.get("labels", {}).items():
        yield example_texts.tag("label", f"{key}={run_context.label_text(value)}")


def working_steps(tx: Transaction, example: Example, method: Method) -> list[Step]:
    """Gives a method's steps, without the other runs since rolled back, judged wrong or marked wrong."""
    if not (others := [step for step in method.steps if step.sha != example.sha]):
        return method.steps
    failed = runs.failed_among(tx, [(example.repo_id, step.execution_id or "") for step in others])
    marked = examples.marked_wrong(tx, example.repo_id, [step.sha for step in others])
    return [
        step
        for step in method.steps
        if step.sha == example.sha
        or not (step.sha in marked or (example.repo_id, step.execution_id) in failed)
    ]


def _shown(tx: Transaction, example: Example, method: Method, shows_values: bool) -> Example:
    working = working_steps(tx, example, method)
    if not shows_values:
        example = example._replace(task=method.task, question=method.question, earlier=method.earlier)
    code, language = joined(working, example, shows_values)
    calls = {call.tool: call for step in reversed(working) for call in reversed(step.calls)}
    return example._replace(
        code=code,
        language=language,
        gave_up=method.gave_up,
        steps=[step.sha for step in working if step.hidden or len(method.steps) == 1],
        sandbox=method.sandbox,
        calls=[calls[name] for name in dict.fromkeys(call.tool for step in working for call in step.calls)],
    )


def joined(listed: Sequence[Step], example: Example, shows_values: bool) -> tuple[str, Language]:
    """Gives the steps as one program, and its language: that of the example's own code, if it has any."""
    listed = [step for step in listed if step.hidden != ""]
    stated = (step.language for step in reversed(listed) if step.language and not example.code)
    language = next(stated, example.language)
    if len(listed) == 1 and listed[0].hidden:
        return listed[0].code(shows_values) or "", language
    return "\n".join(_with_headings(listed, language, shows_values)), language


def _with_headings(listed: Sequence[Step], language: Language, shows_values: bool) -> Iterator[str]:
    comment = _COMMENT[language]
    for is_shown, group in groupby(enumerate(listed, 1), lambda each: bool(each[1].hidden)):
        numbered = dict(group)
        if is_shown:
            for number, step in numbered.items():
                other = "" if step.language in (None, language) else f", in {step.language}"
                code = (step.code(shows_values) or "").rstrip()
                yield f"{comment} Step {number} of {len(listed)}{other}\n{code}\n"
        elif len(numbered) == 1:
            yield f"{comment} Step {min(numbered)} is left out for length.\n"
        else:
            yield f"{comment} Steps {min(numbered)} to {max(numbered)} are left out for length.\n"
