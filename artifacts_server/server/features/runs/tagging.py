"""Giving details and tags to the runs that came without: those that were pushed, copied or stored earlier."""

import time
from functools import partial

from artifacts_server.common.concurrency import KeyedLocks
from artifacts_server.server.features.runs import details
from artifacts_server.server.features.runs.sql import untagged_runs
from artifacts_server.server.features.runs.sql.run_lists import END
from artifacts_server.server.features.runs.sql.runs import Run
from artifacts_server.server.kernel.catalog.repos import Selection
from artifacts_server.server.kernel.catalog.transaction import Transaction
from artifacts_server.server.kernel.redaction.redactor import Redactor
from artifacts_server.server.kernel.storage.opening import Storage
from artifacts_server.server.kernel.upkeep.load import Load

RUNS_AT_ONCE = 100
# Between two steps on a busy server. A query tags the runs that it needs itself.
BUSY_PAUSE_SECONDS = 5
QUERY_WAIT_SECONDS = 20


class Tagging:
    def __init__(self, storage: Storage, redactor: Redactor, load: Load) -> None:
        self._catalog, self._packs, self._redactor, self._load = (
            storage.catalog,
            storage.packs,
            redactor,
            load,
        )
        self._steps = KeyedLocks()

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
        """True once each run that the selection has by now is tagged. False if that would take too long."""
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
        """For a few runs that are shown now, and need not wait to be tagged."""
        return details.completed(tx, self._packs, self._redactor, listed)

    async def _step(self, selection: Selection, before: int) -> int:
        """Returns the `seq` that it has reached, or 0 at the end."""
        # One step at a time for each namespace, or its queries would do the same work on every thread.
        async with self._steps.hold(selection.namespace.lower()):
            found = await self._catalog.read(
                lambda tx: self.completed(tx, untagged_runs.page(tx, selection, before, RUNS_AT_ONCE))
            )
            if ready := [run for run in found if run.details]:
                await self._catalog.write_frequent(partial(untagged_runs.tag, completed=ready))
        return found[-1].seq if len(found) == RUNS_AT_ONCE else 0
