"""Wiping from the disk what the catalog has let go of.

Deleted bytes linger in the search index, the catalog's log, old packs and bare repos. A purge notes in its
own transaction that they are to be wiped, so a crash or a running backup only puts that off.
"""

import asyncio
from collections.abc import Sequence
from functools import partial

from artifacts_server.common.clock import now_ms
from artifacts_server.common.concurrency import logged_failure, opened_in_thread
from artifacts_server.core.backend import Backend
from artifacts_server.core.upkeep import removal
from artifacts_server.storage.catalog import purges, run_texts
from artifacts_server.storage.catalog.repos import Repo

FIRST_RETRY_SECONDS = 0.5
LONGEST_RETRY_SECONDS = 60


class Erasure:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._turn = asyncio.Lock()
        self._unfinished = asyncio.Event()
        self._out_of_the_index: set[tuple[str, int]] = set()
        """The erasures whose slowest step need not be done again."""

    async def run(self) -> None:
        """Takes up what a crash left, and then whatever a purge could not finish."""
        while True:
            pause = FIRST_RETRY_SECONDS
            while not await self._try_in_background():
                await asyncio.sleep(pause)
                pause = min(pause * 2, LONGEST_RETRY_SECONDS)
            await self._unfinished.wait()

    async def _try_in_background(self) -> bool:
        with logged_failure("erasing purged data"):
            async with self._turn:
                self._unfinished.clear()
                return await self._erase_due()
        return False

    async def erase_now(self, repo: Repo) -> bool:
        """Wipes all that has been deleted so far. False if some of it has to wait."""
        is_done = False
        try:
            async with self._turn:
                await self._backend.catalog.write(lambda tx: purges.add_erasure(tx, repo.id, repo.generation))
                self._out_of_the_index = set()
                is_done = await self._erase_due()
        finally:
            if not is_done:
                self._unfinished.set()
        return is_done

    async def _erase_due(self) -> bool:
        catalog = self._backend.catalog
        if not (due := await catalog.read(purges.erasures)):
            return True
        is_done = await removal.remove_pending(self._backend)
        if not self._out_of_the_index.issuperset(due):
            await self._merge_index()
            self._out_of_the_index = set(due) if is_done else set()
        is_done &= await wipe_old_copies(self._backend, [repo_id for repo_id, _ in due])
        # A cluster's database wipes its log in its own time, so there is nothing to wait for.
        if is_done or catalog.is_shared:
            await catalog.write(partial(purges.remove_erasures, done=due))
        return is_done

    async def _merge_index(self) -> None:
        """The index keeps a deleted run's terms until the segments that hold them are merged."""
        first = True
        while await self._backend.catalog.write(partial(run_texts.merge_some, first=first)):
            first = False


async def wipe_old_copies(backend: Backend, repo_ids: Sequence[str]) -> bool:
    """False while a backup or a clone still reads any."""
    for repo_id in repo_ids:
        await backend.replies.forget(repo_id)
    rebuilt, released = await backend.bare.catch_up(repo_ids), now_ms()
    async with backend.deleting_packs, opened_in_thread(backend.packs.try_lock_for_deletion) as may_delete:
        if not may_delete:  # Writers would wait in vain for the log to be emptied.
            return False
    # With the log empty there is no older reader, so no pack needs its grace period.
    if not (await backend.catalog.empty_log() and await removal.remove_released_packs(backend, released)):
        return False
    await removal.remove_orphans(backend)
    return rebuilt
