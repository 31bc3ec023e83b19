"""Reading the runs that an example is made of: its own, and those of its session when it was offered."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple, TypeVar

from artifacts_server.server.features.examples.sql.examples import Example
from artifacts_server.server.features.runs import details
from artifacts_server.server.features.runs.run_files import CALLS_FILE, CODE_FILES, RESULT_FILE, RunFiles
from artifacts_server.server.features.runs.sql import run_lists, runs
from artifacts_server.server.features.runs.sql.run_lists import RunFilter
from artifacts_server.server.features.runs.sql.runs import Run
from artifacts_server.server.kernel.catalog.repos import Selection
from artifacts_server.server.kernel.catalog.transaction import Transaction
from artifacts_server.server.kernel.redaction.redactor import Redactor
from artifacts_server.server.kernel.storage.object_reader import ObjectReader
from artifacts_server.server.kernel.storage.pack_store import PackStore
from artifacts_server.wire import js_json, run_context, run_message
from artifacts_server.wire.run_context import CONTEXT_TRAILER
from artifacts_server.wire.runs import SANDBOX_TRAILER, STEP, Language

T = TypeVar("T")

STEPS_EACH_WAY = 50
MAX_CODE_BYTES = 256 << 10
# This bounds the calls and results of all of an example's steps together.
MAX_READ_BYTES = 32 << 20


class RecordedStep(NamedTuple):
    sha: str
    execution_id: str | None
    language: Language | None
    code: str | None
    """Its code, or its calls written as code. It is None if it is too large to read."""
    calls: list[dict[str, Any]]
    """The calls that worked."""
    outcome: dict[str, Any]
    context: dict[str, Any]
    sandbox: str | None
    is_part: bool
    """Whether it belongs to the solution. Any other step only tells what the agent had seen."""
    failures: int = 0
    """How many of its calls failed, or else 1 if the run did."""
    log: Sequence[dict[str, Any]] = ()
    """All its calls, if it is a step for the example's question. Such a step has its `code` too."""


def calls_as_code(log: Sequence[Any]) -> str:
    """Writes the calls of a run that has no code. Their results are one run's data, and are left out."""
    return details.storable("".join(map(call_as_code, _worked(log))))


def name_of(call: dict[str, Any]) -> str:
    return ".".join(str(call[key]) for key in ("connector", "method") if call.get(key))


def _worked(log: Sequence[Any]) -> list[dict[str, Any]]:
    calls = (each for each in log if isinstance(each, dict) and each.get("connector") != STEP)
    return [each for each in calls if not details.has_failed(each)]


def call_as_code(call: dict[str, Any]) -> str:
    return f"{name_of(call)}({js_json.compact(call['args']) if 'args' in call else ''})\n"


def read(tx: Transaction, packs: PackStore, redactor: Redactor, example: Example) -> list[RecordedStep]:
    """Gives the steps in order. If a pack is missing, it gives only the example's own code."""
    own = runs.by_commit(tx, example.repo_id, example.sha)
    steps: dict[str, RecordedStep] = {}
    with suppress(FileNotFoundError, LookupError), ObjectReader(tx, packs, example.repo_id) as reader:
        session = _session(tx, packs, redactor, example, own) if own else []
        of_question = _of_question(session, example.sha)
        parts = {example.sha, *(run.sha for run in of_question if run.status == "completed")}
        tried = parts | {run.sha for run in of_question if run.status == "error"}
        listed = {run.sha: run.execution_id for run in session} | {example.sha: example.execution_id}
        shas, room = [*listed], MAX_READ_BYTES
        for sha in nearest_first(shas, shas.index(example.sha)):
            files = RunFiles(reader, sha)
            room -= (size := files.size(CALLS_FILE) + files.size(RESULT_FILE))
            step = _step(files, redactor, sha, listed[sha], sha in tried, has_room=room >= 0)
            steps[sha] = step._replace(is_part=sha in parts)
            room += size if room < 0 else 0
        steps[example.sha] = steps[example.sha]._replace(code=example.code)
        return [steps[sha] for sha in shas]
    return [
        RecordedStep(
            sha=example.sha,
            execution_id=example.execution_id,
            language=example.language,
            code=example.code,
            calls=[],
            outcome={},
            context={},
            sandbox=None,
            is_part=True,
        )
    ]


def nearest_first(steps: Sequence[T], own: int) -> list[T]:
    """Orders steps by their claim to room: the example's own, those that led to it, and then the later."""
    return [*reversed(steps[: own + 1]), *steps[own + 1 :]]


def _step(
    files: RunFiles, redactor: Redactor, sha: str, execution_id: str | None, is_part: bool, *, has_room: bool
) -> RecordedStep:
    trailers = run_message.read_trailers(files.message.decode("utf-8", "replace"))
    log, outcome = (files.calls(), files.result()) if has_room else ([], {})
    calls = _worked(log)
    failed = sum(isinstance(each, dict) and details.has_failed(each) for each in log)
    code = None
    if is_part and files.size(CODE_FILES[files.language] if files.language else CALLS_FILE) <= MAX_CODE_BYTES:
        # A pushed run was not redacted.
        code = redactor.text(details.storable(files.code() or calls_as_code(calls)))
    return RecordedStep(
        sha=sha,
        execution_id=execution_id,
        language=files.language,
        code=code,
        calls=calls,
        outcome=outcome if isinstance(outcome, dict) else {},
        context=run_context.decode(trailers.get(CONTEXT_TRAILER.lower(), "")),
        sandbox=trailers.get(SANDBOX_TRAILER.lower()),
        is_part=is_part,
        log=[each for each in log if is_part and isinstance(each, dict) and each.get("connector") != STEP],
        failures=failed or int(isinstance(outcome, dict) and bool(outcome.get("error"))),
    )


def _session(tx: Transaction, packs: PackStore, redactor: Redactor, example: Example, own: Run) -> list[Run]:
    """Finds the runs of the example's session, as it was at the offer.

    It looks only in the example's repo, since whoever offered it may have no right to another.
    """
    [own] = details.with_details(tx, packs, redactor, [own])
    if not (session := own.details and own.details.session):
        return [own]
    repo = Selection(example.namespace, repo_id=example.repo_id)
    near = _around(tx, repo, RunFilter(tags=[("session", session)]), own)
    if own.seq not in (run.seq for run in near):  # It was pushed or rewritten just now, and has no tags yet.
        near = details.with_details(tx, packs, redactor, _around(tx, repo, RunFilter(), own))
    received = runs.times_received(tx, [own, *near])
    offered_at = max(example.created_at, received[own.seq])
    others = [
        run
        for run in near
        if run.details
        and run.details.session == session
        and run.execution_id != own.execution_id
        and (run.seq < own.seq or received[run.seq] <= offered_at)
    ]
    return sorted([own, *others], key=lambda run: run.seq)


def _around(tx: Transaction, repo: Selection, only: RunFilter, own: Run) -> list[Run]:
    return [
        *run_lists.page(tx, repo, only, (own.listed_at, own.seq + 1), STEPS_EACH_WAY + 1),
        *run_lists.page(tx, repo, only, (own.listed_at, own.seq), STEPS_EACH_WAY, oldest_first=True),
    ]


def _of_question(session: Sequence[Run], own_sha: str) -> list[Run]:
    """Finds the steps for the same question. One that states none goes on with the last."""
    stated = [
        run_context.decode((run.details and run.details.context) or "").get("question") for run in session
    ]
    current, questions = next(filter(None, stated), None), {}
    for run, question in zip(session, stated, strict=True):
        questions[run.sha] = current = question or current
    return [run for run in session if questions[run.sha] == questions[own_sha]]
