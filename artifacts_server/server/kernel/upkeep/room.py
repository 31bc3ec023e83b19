"""Getting out of a full disk: whatever frees space may use the reserve, and frees it at once."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from artifacts_server.common.clock import now_ms
from artifacts_server.common.concurrency import in_thread, logged_failure, uninterrupted
from artifacts_server.server.kernel.storage.opening import Storage
from artifacts_server.server.kernel.upkeep.removal import Removal

REFILL_SECONDS = 1


class Room:
    def __init__(self, storage: Storage, removal: Removal) -> None:
        self._storage, self._removal, self._reserve = storage, removal, storage.folder.reserve

    async def refill(self) -> float | None:
        if self._storage.catalog.is_shared:  # A node's folder is only a cache, and has its own bound.
            return None
        await in_thread(self._reserve.refill)
        return REFILL_SECONDS if await self.is_disk_full() else None

    async def is_disk_full(self) -> bool:
        if self._storage.catalog.is_shared:
            return False
        return bool(self._reserve.borrowers) or await in_thread(self._reserve.is_disk_full)

    @asynccontextmanager
    async def made(self) -> AsyncIterator[None]:
        """Lends the reserve to work that removes data, if the disk is full."""
        if not await self.is_disk_full():
            yield
            return
        self._reserve.borrowers += 1
        try:
            await in_thread(self._reserve.release)
            await self._reclaim()
            yield
            await uninterrupted(self._reclaim())
        finally:
            self._reserve.borrowers -= 1
            await in_thread(self._reserve.refill)

    async def _reclaim(self) -> None:
        """Frees all that housekeeping would have freed in time, with no grace period."""
        storage = self._storage
        with logged_failure("freeing space"):
            await storage.catalog.empty_log()
        with logged_failure("freeing space"):
            await self._removal.remove_pending()
            released = now_ms()
            # With the log empty there is no older reader, so no pack is still in use.
            if await self._removal.may_delete_packs() and await storage.catalog.empty_log():
                await self._removal.remove_released_packs(released)
            await storage.catalog.shrink()
            # A bare repo's links keep the packs that a collection has replaced.
            await storage.bare.catch_up([*storage.bare.behind])
