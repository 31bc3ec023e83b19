"""The server's side of full-text indexing, which follows the write. A search waits for its own runs."""

import asyncio
import logging
import time
from functools import partial

from artifacts_server.common.concurrency import KeyedLocks
from artifacts_server.errors import Unavailable
from artifacts_server.server.features.text_search import run_texts
from artifacts_server.server.kernel.catalog.database import Catalog
from artifacts_server.server.kernel.catalog.repos import Selection
from artifacts_server.server.kernel.catalog.transaction import VALUES_AT_ONCE, Transaction
from artifacts_server.server.kernel.children import Child
from artifacts_server.server.kernel.settings import Settings

log = logging.getLogger(__name__)

SEARCH_WAIT_SECONDS = 30
# Starting the process costs more than a few runs do, so those wait a little for others, or for a search.
FEW_RUNS = 100
FEW_RUNS_WAIT_SECONDS = 3


class TextIndex:
    def __init__(self, catalog: Catalog, settings: Settings, admin_token: str) -> None:
        self._catalog = catalog
        self._process = Child("the index process", f"{__package__}.index_process", settings, admin_token)
        self._steps = KeyedLocks()
        self._waiting_since: float | None = None

    async def index_waiting(self) -> float | None:
        """Indexes the waiting runs, or returns the seconds to wait if they are still few."""
        if due := await self._catalog.read(_work_due):
            self._waiting_since = self._waiting_since or time.monotonic()
            left = self._waiting_since + FEW_RUNS_WAIT_SECONDS - time.monotonic()
            if left > 0 and due <= FEW_RUNS and not self._process.is_running:
                return left
            await self._do_work_due()
        self._waiting_since = None
        return None

    async def close(self) -> None:
        await self._process.close()

    async def _do_work_due(self) -> None:
        async with self._catalog.try_lock("indexing runs") as is_ours:
            if is_ours:
                await self._remove_dropped()
                await self._add_up_to(await self._catalog.read(run_texts.backlog_end), None)

    async def catch_up(self, selection: Selection) -> None:
        """Returns when every run that the selection has by now can be found."""

        def goal_of(tx: Transaction) -> int:
            return run_texts.backlog_end(tx) if run_texts.unindexed(tx, selection, 0, 1) else 0

        try:
            async with asyncio.timeout(SEARCH_WAIT_SECONDS):
                await self._add_up_to(await self._catalog.read(goal_of), selection)
        except TimeoutError:
            raise Unavailable("the search index is still taking in recent runs") from None

    async def _add_up_to(self, goal: int, selection: Selection | None) -> None:
        reached, is_done = 0, False
        while reached < goal and not is_done:
            # A namespace takes one step at a time, or its searches would do the same work on every thread.
            async with self._steps.hold(selection and selection.namespace.lower()):
                reached, is_done, warnings = await self._process.ask("add_some", selection, reached)
            for warning in warnings:
                log.warning("%s", warning)

    async def _remove_dropped(self) -> None:
        while text_ids := await self._catalog.read(partial(run_texts.dropped, limit=VALUES_AT_ONCE)):
            await self._process.ask("remove", text_ids)
            await self._catalog.write(partial(run_texts.forget_dropped, text_ids=text_ids))

    async def erase_dropped(self) -> bool:
        """Takes the texts of all removed runs off the disk. Returns False if some has to wait."""
        await self._remove_dropped()
        return bool(await self._process.ask("wipe"))


def _work_due(tx: Transaction) -> int:
    return run_texts.backlog(tx) + len(run_texts.dropped(tx, 1))
