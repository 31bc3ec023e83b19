"""Runs as JSON Lines, a few at a time. No transaction stays open while the client reads."""

import json
from collections.abc import AsyncGenerator
from contextlib import ExitStack
from functools import cache, partial
from typing import NamedTuple

from artifacts_server.common.fairness import Slots
from artifacts_server.errors import Conflict
from artifacts_server.server.features.runs import exported_work, history
from artifacts_server.server.features.runs.sql import run_lists, runs
from artifacts_server.server.features.runs.sql.run_lists import Position, RunFilter
from artifacts_server.server.features.runs.tagging import Tagging
from artifacts_server.server.kernel.auth import credentials
from artifacts_server.server.kernel.auth.grants import Grant
from artifacts_server.server.kernel.catalog import events
from artifacts_server.server.kernel.catalog.repos import Selection
from artifacts_server.server.kernel.catalog.transaction import Transaction
from artifacts_server.server.kernel.storage.object_reader import ObjectReader
from artifacts_server.server.kernel.storage.opening import Storage
from artifacts_server.wire import js_json
from artifacts_server.wire.run_records import record_of

RUNS_AT_ONCE = 64
BLOCK_BYTES = 1 << 20

_ENCODER = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), check_circular=False)


class _Progress(NamedTuple):
    last_run: int
    """The `seq` of the newest at the start. Later ones are left out, so that the export ends."""
    last_event: int
    position: Position | None = None


class Exports:
    def __init__(self, storage: Storage, tagging: Tagging) -> None:
        self._catalog, self._packs, self._tagging = storage.catalog, storage.packs, tagging
        # Exports take turns block by block, on one reader.
        self._reading = Slots(running=1, waiting=64, what="exports")

    async def lines(self, grant: Grant, selection: Selection, only: RunFilter) -> AsyncGenerator[bytes, None]:
        progress: _Progress | None = await self._catalog.read(
            lambda tx: _Progress(runs.newest_seq(tx), events.newest(tx))
        )
        while progress:
            async with self._reading.slot():
                block, progress = await self._catalog.read(
                    partial(self._block, grant, selection, only, progress)
                )
            if block:
                yield block

    def _block(
        self, grant: Grant, selection: Selection, only: RunFilter, progress: _Progress, tx: Transaction
    ) -> tuple[bytes, _Progress | None]:
        credentials.confirmed(tx, grant)
        # A rewrite numbers a repo's runs anew, and a deletion takes them away, so the rest would be missed.
        ends = ["rewritten", "deleted"] if selection.repo_id else ["rewritten"]
        if events.page(tx, selection, ends, progress.last_event, 1):
            raise Conflict("a repo was purged, trimmed or deleted during the export: begin again")
        listed = run_lists.page(tx, selection, only, progress.position, RUNS_AT_ONCE, oldest_first=True)
        wanted = [run for run in listed if run.seq <= progress.last_run]
        # In a namespace, new runs with old dates may come between the others.
        last = listed[-1] if len(listed) == RUNS_AT_ONCE and (wanted or not selection.repo_id) else None
        lines, room = [], BLOCK_BYTES
        with ExitStack() as opened:

            @cache
            def reader(repo_id: str) -> ObjectReader:
                return opened.enter_context(ObjectReader(tx, self._packs, repo_id))

            for run in self._tagging.completed(tx, wanted):
                record = record_of(history.whole(reader(run.repo_id), run))
                record |= exported_work.fields_of(tx, grant, run)
                lines.append(js_json.to_bytes(_ENCODER.encode(record) + "\n"))
                if (room := room - len(lines[-1])) < 0:
                    last = run
                    break
        following = last and _Progress(progress.last_run, events.newest(tx), (last.listed_at, last.seq))
        return b"".join(lines), following
