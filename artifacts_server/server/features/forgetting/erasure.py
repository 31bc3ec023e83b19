"""Wiping from the disk what the catalog has let go of.

Deleted bytes linger in the search index, the catalog's log, old packs and bare repos. A purge notes in its
own transaction that they are to be wiped, so a crash or a running backup only puts that off.
"""

import asyncio
from collections.abc import Sequence
from functools import partial

from artifacts_server.common.clock import now_ms
from artifacts_server.common.concurrency import logged_failure
from artifacts_server.server.features.forgetting import purges
from artifacts_server.server.features.text_search.text_index import TextIndex
from artifacts_server.server.kernel.catalog.pending_removals import PendingRemoval
from artifacts_server.server.kernel.catalog.repos import Repo
from artifacts_server.server.kernel.storage.opening import Storage
from artifacts_server.server.kernel.upkeep.removal import Removal

UNFINISHED = "erasure unfinished"
FIRST_RETRY_SECONDS = 0.5
LONGEST_RETRY_SECONDS = 60


class Erasure:
    """The wiping of deleted data from the disk, at once or as a background job."""

    def __init__(self, storage: Storage, removal: Removal, texts: TextIndex) -> None:
        self._storage, self._removal, self._texts = storage, removal, texts
        self._lock = asyncio.Lock()
        self._pause = FIRST_RETRY_SECONDS
        self._wiped_from_index: set[tuple[str, int]] = set()
        """The erasures whose slowest step need not be done again."""

    async def finish_waiting(self) -> float | None:
        """Takes up what a crash left, and whatever a purge could not finish."""
        async with self._lock:
            is_done = await self._erase_due()
        pause, self._pause = (
            self._pause,
            FIRST_RETRY_SECONDS if is_done else min(self._pause * 2, LONGEST_RETRY_SECONDS),
        )
        return None if is_done else pause

    async def erase_now(self, owner: str) -> bool:
        """Wipes all that has been deleted so far. Returns False if some of it has to wait, or has failed.

        `owner` is a repo's id, or a namespace's name. The purge has landed, so no failure is its caller's.
        """
        is_done = False
        try:
            with logged_failure("erasing purged data"):
                async with self._lock:
                    await self._storage.catalog.write(lambda tx: purges.add_erasure(tx, owner, now_ms()))
                    self._wiped_from_index = set()
                    is_done = await self._erase_due()
        finally:
            if not is_done:
                self.wake_job()
        return is_done

    def wake_job(self) -> None:
        """Has the background job wipe whatever is due."""
        self._storage.catalog.wake_listeners([UNFINISHED])

    async def _erase_due(self) -> bool:
        catalog = self._storage.catalog
        if not (due := await catalog.read(purges.erasures)):
            return True
        is_done = await self._removal.remove_pending()
        if not self._wiped_from_index.issuperset(due):
            is_done &= await self._texts.erase_dropped()
            self._wiped_from_index = set(due) if is_done else set()
        is_done &= await self._wipe_old_copies([repo_id for repo_id, _ in due])
        # A cluster's database wipes its log in its own time, so there is nothing to wait for.
        if is_done or catalog.is_shared:
            await catalog.write(partial(purges.remove_erasures, done=due))
        return is_done

    async def after_trim(self, repo: Repo, discarded: PendingRemoval) -> bool:
        """Gives back the space. Unlike after a purge, what has to wait is left to housekeeping."""
        with logged_failure("freeing a trimmed repo's space"):
            await self._removal.remove_one(discarded)
            return await self._wipe_old_copies([repo.id])
        return False

    async def _wipe_old_copies(self, repo_ids: Sequence[str]) -> bool:
        """Wipes cached replies, bare repos and old packs. Returns False while a backup or clone reads any."""
        storage, removal = self._storage, self._removal
        for repo_id in repo_ids:
            await storage.replies.forget(repo_id)
        rebuilt, released = await storage.bare.catch_up(repo_ids), now_ms()
        if not await removal.may_delete_packs():  # Writers would wait in vain for the log to be emptied.
            return False
        # With the log empty there is no older reader, so no pack needs its grace period.
        if not (await storage.catalog.empty_log() and await removal.remove_released_packs(released)):
            return False
        await removal.remove_orphans()
        return rebuilt
