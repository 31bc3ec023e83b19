"""What lists, filters and stats need to know of a run, read from its record or later from its commit."""

import re
import time
import zlib
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import groupby, islice
from typing import Any

import msgspec

from artifacts_server.common.concurrency import KeyedLocks
from artifacts_server.server.features.runs.run_files import CALLS_FILE, RESULT_FILE, RunFiles
from artifacts_server.server.features.runs.sql import untagged_runs
from artifacts_server.server.features.runs.sql.run_lists import END
from artifacts_server.server.features.runs.sql.runs import Details, Run
from artifacts_server.server.kernel.catalog.repos import Selection
from artifacts_server.server.kernel.catalog.transaction import Transaction
from artifacts_server.server.kernel.jobs import Load
from artifacts_server.server.kernel.redaction.redactor import Redaction, Redactor
from artifacts_server.server.kernel.storage.object_reader import ObjectReader
from artifacts_server.server.kernel.storage.opening import Storage
from artifacts_server.server.kernel.storage.pack_store import PackStore
from artifacts_server.wire import error_kinds, js_json, run_context, run_message
from artifacts_server.wire.base import well_formed
from artifacts_server.wire.run_context import CONTEXT_TRAILER, MAX_DURATION_MS, MAX_NAME_CHARACTERS
from artifacts_server.wire.runs import STEP

MAX_METHODS = 256
MAX_FAILURES = 20
ERROR_CHARACTERS = 500
# This bounds a pushed file. Ingest takes less than this, unless its limit has been raised.
MAX_READ_BYTES = 32 << 20

RUNS_AT_ONCE = 100
# Tagging pauses this long between steps on a busy server. A query tags the runs that it needs itself.
BUSY_PAUSE_SECONDS = 5
QUERY_WAIT_SECONDS = 20
_TIMED_ID = re.compile(r"exec_([0-9]{16})_")


def has_failed(call: Mapping[str, Any]) -> bool:
    """Says whether a call failed. Code Mode leaves a call that threw in the state `executing`."""
    return call.get("state") in ("error", "executing") or bool(call.get("error"))


def summarize_calls(
    context: Mapping[str, Any], encoded: str, log: Iterable[Any], error: Any
) -> tuple[Details, bool]:
    """Summarises a run's context, calls and error. Also says whether it had too many methods to keep all."""
    methods: dict[tuple[str, str], list[int]] = {}
    failures: dict[tuple[str, str], Any] = {}
    calls = failed = 0
    for call in log:
        if isinstance(call, dict) and (connector := call.get("connector")) != STEP:
            name = _name(connector), _name(call.get("method"))
            counts = methods.setdefault(name, [0, 0])
            counts[0] += 1
            calls += 1
            if has_failed(call):
                counts[1] += 1
                failed += 1
                failures.setdefault(name, call.get("error"))
    by_connector: dict[str, list[int]] = {}
    by_method: dict[str, list[Any]] = {}
    for (connector, method), counts in islice((failures | methods).items(), MAX_METHODS):
        dotted = f"{connector}.{method}" if connector and method else connector or method
        for sums in (
            by_connector.setdefault(connector, [0, 0]),
            by_method.setdefault(dotted, [0, 0, connector]),
        ):
            sums[0] += counts[0]
            sums[1] += counts[1]
    usage, labels = context.get("usage", {}), context.get("labels", {})
    first_failures = [
        {"connector": connector, "method": method, "error": _brief(cause)}
        for (connector, method), cause in islice(failures.items(), MAX_FAILURES)
    ]
    return Details(
        calls=calls,
        failed_calls=failed,
        input_tokens=usage.get("input_tokens"),
        output_tokens=usage.get("output_tokens"),
        cost_usd=usage.get("cost_usd"),
        session=context.get("session"),
        model=context.get("model"),
        labels=_json({key: run_context.label_text(value) for key, value in labels.items()}),
        by_connector=_json(by_connector),
        by_method=_json(by_method),
        failures=_json(first_failures),
        error=_brief(error),
        context=encoded or None,
        cached_tokens=usage.get("cached_tokens"),
        error_kind=_kind_of_error(error, failures.values()) if error or failures else None,
    ), len(methods) > MAX_METHODS


def _json(value: Any) -> str | None:
    return msgspec.json.encode(value).decode() if value else None


def storable(text: str) -> str:
    """Replaces what a database cannot store: lone surrogates and NUL."""
    return well_formed(text).replace("\0", "\ufffd")


def _name(value: Any) -> str:
    name = value[:MAX_NAME_CHARACTERS] if isinstance(value, str) else ""
    return name if name.isprintable() else storable(name)


def message_of(error: Any) -> str:
    said = error.get("message", error) if isinstance(error, dict) else error
    return said if isinstance(said, str) else js_json.compact(said)


def _kind_of_error(error: Any, of_calls: Iterable[Any]) -> str:
    """Gives the kind of a run's own error, or else that of its first failed call."""
    return storable(error_kinds.of(message_of(error or next(filter(None, of_calls), ""))))


def _brief(error: Any) -> str | None:
    if not error:
        return None
    text = message_of(error)
    return storable(text if len(text) <= ERROR_CHARACTERS else text[: ERROR_CHARACTERS - 3] + "...")


def duration_in_id(execution_id: str, at: int) -> int | None:
    """Works out a duration from the start time in a Code Mode id. Our ids, made on arrival, give none."""
    started = _TIMED_ID.match(execution_id)
    return at - int(started[1]) if started and 0 < at - int(started[1]) <= MAX_DURATION_MS else None


def microseconds(duration_ms: float | None) -> int | None:
    return None if duration_ms is None else round(duration_ms * 1000)


def with_details(tx: Transaction, packs: PackStore, redactor: Redactor, listed: Sequence[Run]) -> list[Run]:
    """Gives the same runs, each with its details unless a pack file is missing."""
    read: dict[int, Run] = {}
    unread = sorted((run for run in listed if not run.details), key=lambda run: run.repo_id)
    for repo_id, of_repo in groupby(unread, lambda run: run.repo_id):
        with suppress(FileNotFoundError), ObjectReader(tx, packs, repo_id) as reader:
            for run in of_repo:
                try:
                    read[run.seq] = _read(reader, redactor, run)
                except (LookupError, ValueError, zlib.error):  # It is damaged, as `artifacts check` will say.
                    read[run.seq] = run._replace(details=Details())
    return [read.get(run.seq, run) for run in listed]


def _read(reader: ObjectReader, redactor: Redactor, run: Run) -> Run:
    files = RunFiles(reader, run.sha)
    trailers = run_message.read_trailers(files.message.decode("utf-8", "replace"))
    context = run_context.decode(trailers.get(CONTEXT_TRAILER.lower(), ""))
    log = files.calls() if files.size(CALLS_FILE) <= MAX_READ_BYTES else []
    outcome = files.result() if files.size(RESULT_FILE) <= MAX_READ_BYTES else None
    error = outcome.get("error") if isinstance(outcome, dict) else None
    if not run.digest:  # It was pushed, and so not redacted.
        keys = ("connector", "method", "state", "error")
        log = [{key: call[key] for key in keys if key in call} for call in log if isinstance(call, dict)]
        redaction = redactor.begin(js_json.compact([context, log, error]))
        context, log, error = redacted(context, redaction), redaction.value(log), redaction.value(error)
    duration = microseconds(context.get("duration_ms"))
    if duration is None:
        # A commit's date is in whole seconds, which would make a short run's duration mostly error.
        is_exact = run.digest or run.at % 1000
        guessed = microseconds(duration_in_id(run.execution_id, run.at)) if is_exact else None
        duration = guessed if run.duration_us is None else run.duration_us
    details, _ = summarize_calls(context, run_context.encode(context) if context else "", log, error)
    return run._replace(duration_us=duration, details=details)


def redacted(context: Mapping[str, Any], redaction: Redaction) -> dict[str, Any]:
    """Redacts a run's context. Two sessions that differ only in their secrets stay different."""
    hidden: dict[str, Any] = {
        name: redaction.identifier(value) if name == "session" else redaction.value(value)
        for name, value in context.items()
    }
    return hidden | ({"labels": dict(sorted(hidden["labels"].items()))} if "labels" in hidden else {})


class Tagging:
    """The work of giving untagged runs their details and tags, in the background or for a query."""

    def __init__(self, storage: Storage, redactor: Redactor, load: Load) -> None:
        self._catalog, self._packs, self._redactor, self._load = (
            storage.catalog,
            storage.packs,
            redactor,
            load,
        )
        self._namespace_locks = KeyedLocks()

    async def tag_waiting(self) -> None:
        if await self._next_namespace(""):
            async with self._catalog.try_lock("tagging runs") as is_ours:
                if is_ours:
                    await self._tag_all()

    async def _tag_all(self) -> None:
        namespace: str | None = ""
        while namespace := await self._next_namespace(namespace or ""):
            reached = END
            while reached := await self._step(Selection(namespace), reached):
                await self._load.quiet(BUSY_PAUSE_SECONDS)

    async def _next_namespace(self, after: str) -> str | None:
        return await self._catalog.read(partial(untagged_runs.next_namespace, after=after))

    async def catch_up(self, selection: Selection) -> bool:
        """Tags each run that the selection has by now. Returns False if that would take too long."""
        if not (newest := await self._newest_untagged(selection, END)):
            return True
        deadline, goal = time.monotonic() + QUERY_WAIT_SECONDS, newest.seq + 1
        reached = goal
        while reached and time.monotonic() < deadline:
            reached = await self._step(selection, reached)
        return not await self._newest_untagged(selection, goal)

    async def _newest_untagged(self, selection: Selection, before: int) -> Run | None:
        found = await self._catalog.read(lambda tx: untagged_runs.page(tx, selection, before, 1))
        return found[0] if found else None

    def completed(self, tx: Transaction, listed: list[Run]) -> list[Run]:
        """Reads the details of a few runs that are shown now, and need not wait to be tagged."""
        return with_details(tx, self._packs, self._redactor, listed)

    async def _step(self, selection: Selection, before: int) -> int:
        """Tags one page of runs. Returns the `seq` that it has reached, or 0 at the end."""
        # The lock keeps a namespace's queries from doing the same work on every thread.
        async with self._namespace_locks.hold(selection.namespace.lower()):
            found = await self._catalog.read(
                lambda tx: self.completed(tx, untagged_runs.page(tx, selection, before, RUNS_AT_ONCE))
            )
            if ready := [run for run in found if run.details]:
                await self._catalog.write_frequent(partial(untagged_runs.tag, completed=ready))
        return found[-1].seq if len(found) == RUNS_AT_ONCE else 0
