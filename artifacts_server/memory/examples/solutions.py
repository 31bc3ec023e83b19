"""An example as it is shown: its run together with the steps of its session that worked.

The steps are read when they are asked for, so one that is judged wrong or purged is gone at once.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import groupby
from typing import Any, NamedTuple

from artifacts_server.memory.redaction.redactor import Redactor
from artifacts_server.memory.runs import details
from artifacts_server.memory.runs.run_files import CALLS_FILE, CODE_FILES, RunFiles
from artifacts_server.storage.catalog import examples, run_lists, runs
from artifacts_server.storage.catalog.examples import Example
from artifacts_server.storage.catalog.repos import Selection
from artifacts_server.storage.catalog.run_lists import RunFilter
from artifacts_server.storage.catalog.runs import Run
from artifacts_server.storage.catalog.transaction import Transaction
from artifacts_server.storage.object_reader import ObjectReader
from artifacts_server.storage.opening import Storage
from artifacts_server.wire import js_json, run_context
from artifacts_server.wire.base import well_formed
from artifacts_server.wire.examples import SOLUTION_CHARACTERS
from artifacts_server.wire.runs import STEP, Language

STEPS_EACH_WAY = 50
# For the line above each step, and the one that may follow it.
HEADING_CHARACTERS = 100
MAX_READ_BYTES = 256 << 10

_COMMENT: dict[Language, str] = {"js": "//", "python": "#"}


class _Step(NamedTuple):
    sha: str
    language: Language | None
    text: str | None
    """None if it is left out."""


def calls_as_code(log: Sequence[Any]) -> str:
    """For a run with no code. Results are left out: they are one run's data, and not the way to it."""
    worked = [
        each
        for each in log
        if isinstance(each, dict) and each.get("connector") != STEP and not details.has_failed(each)
    ]
    return well_formed("".join(map(_call_as_code, worked))).replace("\0", "\ufffd")


def _call_as_code(call: dict[str, Any]) -> str:
    name = ".".join(str(call[key]) for key in ("connector", "method") if call.get(key))
    return f"{name}({js_json.compact(call['args']) if 'args' in call else ''})\n"


class Solutions:
    def __init__(self, storage: Storage, redactor: Redactor) -> None:
        self._catalog, self._packs, self._redactor = storage.catalog, storage.packs, redactor

    async def read(self, found: Sequence[Example]) -> list[Example]:
        return await self._catalog.read(lambda tx: self.of(tx, found))

    def of(self, tx: Transaction, found: Sequence[Example]) -> list[Example]:
        return [self._whole(tx, example) for example in found]

    def _whole(self, tx: Transaction, example: Example) -> Example:
        if len(worked := self._worked(tx, example)) > 1:
            # With a pack missing, as `artifacts check` will say, the example still has its own code.
            with suppress(FileNotFoundError), ObjectReader(tx, self._packs, example.repo_id) as reader:
                return _joined(example, self._within_budget(reader, example, worked))
        return example._replace(steps=[example.sha])

    def _worked(self, tx: Transaction, example: Example) -> list[str]:
        """Only its own repo's runs: whoever offered it may have no right to another's."""
        listed = example.execution_id and runs.by_commit(tx, example.repo_id, example.sha)
        if not listed:
            return []
        [own] = details.completed(tx, self._packs, self._redactor, [listed])
        if not (session := own.details and own.details.session):
            return []
        repo = Selection(example.namespace, repo_id=example.repo_id)
        near = _around(tx, repo, RunFilter(tags=[("session", session)]), own)
        if own.seq not in (
            run.seq for run in near
        ):  # It was pushed or rewritten just now, and has no tags yet.
            near = details.completed(tx, self._packs, self._redactor, _around(tx, repo, RunFilter(), own))
        others = [
            run
            for run in near
            if run.details and run.details.session == session and run.execution_id != own.execution_id
        ]
        steps = _of_same_question(sorted([own, *others], key=lambda run: run.seq), own)
        undone = runs.first_of_each(tx, {(run.repo_id, run.execution_id, "rolled_back") for run in steps})
        withdrawn = examples.marked_wrong(tx, example.repo_id, [run.sha for run in steps])

        def has_worked(run: Run) -> bool:
            is_wrong = run.sha in withdrawn or (run.judgement and run.judgement.verdict == "wrong")
            return (
                run.status == "completed"
                and not is_wrong
                and (run.repo_id, run.execution_id, "rolled_back") not in undone
            )

        return [run.sha for run in steps if run is own or has_worked(run)]

    def _within_budget(self, reader: ObjectReader, example: Example, worked: list[str]) -> list[_Step]:
        """Its own run always, then the steps that led to it from the nearest, then those after it."""
        own = worked.index(example.sha)
        steps = {example.sha: _Step(example.sha, example.language, example.code)}
        room = SOLUTION_CHARACTERS - len(example.code) - 2 * HEADING_CHARACTERS
        for sha in [*reversed(worked[:own]), *worked[own + 1 :]]:
            steps[sha] = step = (
                self._read(reader, sha) if room > HEADING_CHARACTERS else _Step(sha, None, None)
            )
            if step.text and len(step.text) + HEADING_CHARACTERS > room:
                steps[sha] = step._replace(text=None)
            elif step.text:
                room -= len(step.text) + HEADING_CHARACTERS
        return [steps[sha] for sha in worked if steps[sha].text != ""]

    def _read(self, reader: ObjectReader, sha: str) -> _Step:
        files = RunFiles(reader, sha)
        if files.size(CODE_FILES[files.language] if files.language else CALLS_FILE) > MAX_READ_BYTES:
            return _Step(sha, None, None)
        text = files.code() if files.language else calls_as_code(files.calls())
        return _Step(sha, files.language, self._redactor.text(text or ""))  # A pushed run was not redacted.


def _around(tx: Transaction, repo: Selection, only: RunFilter, own: Run) -> list[Run]:
    return [
        *run_lists.page(tx, repo, only, (own.listed_at, own.seq + 1), STEPS_EACH_WAY + 1),
        *run_lists.page(tx, repo, only, (own.listed_at, own.seq), STEPS_EACH_WAY, oldest_first=True),
    ]


def _of_same_question(steps: Sequence[Run], own: Run) -> list[Run]:
    """A conversation may have several. A step that states none goes on with the last one."""
    stated = [
        run_context.decode((run.details and run.details.context) or "").get("question") for run in steps
    ]
    current, questions = next(filter(None, stated), None), {}
    for run, question in zip(steps, stated, strict=True):
        questions[run.seq] = current = question or current
    return [run for run in steps if questions[run.seq] == questions[own.seq]]


def _joined(example: Example, steps: Sequence[_Step]) -> Example:
    shown = [step for step in steps if step.text]
    language = example.language if example.code or not shown else shown[-1].language or example.language
    code = shown[0].text if len(steps) == len(shown) == 1 else "\n".join(_headed(steps, language))
    return example._replace(code=code or "", language=language, steps=[step.sha for step in shown])


def _headed(steps: Sequence[_Step], language: Language) -> Iterator[str]:
    comment = _COMMENT[language]
    for is_shown, group in groupby(enumerate(steps, 1), lambda each: bool(each[1].text)):
        numbered = dict(group)
        if is_shown:
            for number, (_, own_language, text) in numbered.items():
                other = "" if own_language in (None, language) else f", in {own_language}"
                yield f"{comment} Step {number} of {len(steps)}{other}\n{(text or '').rstrip()}\n"
        elif len(numbered) == 1:
            yield f"{comment} Step {min(numbered)} is left out for length.\n"
        else:
            yield f"{comment} Steps {min(numbered)} to {max(numbered)} are left out for length.\n"
