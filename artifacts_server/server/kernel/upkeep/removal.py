"""Removing what no repo holds any more, a little at a time, and at once when the disk is full."""

import asyncio
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from functools import partial
from itertools import accumulate

from artifacts_server.common.clock import now_ms
from artifacts_server.common.concurrency import in_thread, logged_failure, opened_in_thread, uninterrupted
from artifacts_server.server.kernel.catalog import (
    displacements,
    lfs,
    packs,
    pending_removals,
    refs,
    repos,
    shallow,
)
from artifacts_server.server.kernel.catalog.database import Catalog
from artifacts_server.server.kernel.catalog.pending_removals import PendingRemoval
from artifacts_server.server.kernel.catalog.transaction import Transaction
from artifacts_server.server.kernel.hooks import Hooks, defined
from artifacts_server.server.kernel.storage.bare.bare_repos import BareRepos
from artifacts_server.server.kernel.storage.opening import Storage
from artifacts_server.server.kernel.storage.pack_store import PackStore

ROWS_PER_TRANSACTION = 200
# Wiping a row takes as much room in the log as the row had, and the disk may be nearly full.
BYTES_PER_TRANSACTION = 512 << 10
REFILL_SECONDS = 1


class Removal:
    def __init__(
        self, catalog: Catalog, store: PackStore, bare: BareRepos, features: Sequence[Hooks]
    ) -> None:
        self._catalog, self._store, self._bare = catalog, store, bare
        self._hooks = defined(each.removed for each in reversed(features))
        self._deleting_packs = asyncio.Lock()
        self.is_due = True
        catalog.listen(pending_removals.TOPIC, self.look_again)

    def look_again(self) -> None:
        self.is_due = True

    async def remove_pending(self) -> bool:
        """Carries out the pending removals, and says whether all are done."""
        self.is_due, unfinished = False, True
        try:
            found = await self._catalog.read(pending_removals.every)
            unfinished = not all([await self.remove_one(pending) for pending in found])
        finally:
            self.is_due |= unfinished
        return not unfinished

    async def remove_one(self, pending: PendingRemoval) -> bool:
        """Carries out one removal, and says whether it is done.

        It must wait while git is still reading the folder, or a fork is still being given its rows.
        """
        if pending.name and not await self._bare.vacate(pending.namespace, pending.name):
            return False
        if not pending.name and await self._catalog.write(
            lambda tx: bool(self._catalog.locked_among(tx, [pending.repo_id]))
        ):
            return False
        while await self._catalog.write(partial(_remove_some_rows, pending=pending, hooks=self._hooks)):
            pass
        return True

    async def may_delete_packs(self) -> bool:
        """Says whether packs may be deleted, which a backup or a check forbids while it runs."""
        async with self._deleting_packs, opened_in_thread(self._store.try_lock_for_deletion) as may_delete:
            return may_delete

    async def remove_released_packs(self, before: int) -> bool:
        """Deletes released pack and LFS files. Returns False if a backup or a check holds them."""

        def forget(tx: Transaction) -> tuple[list[str], list[str]] | None:
            if not self._catalog.may_delete_files(tx):
                return None
            return packs.remove_released(tx, before), lfs.remove_released(tx, before)

        async with self._deleting_packs, opened_in_thread(self._store.try_lock_for_deletion) as may_delete:
            if not may_delete or not (released := await self._catalog.write(forget)):
                return False
            for discard, files in zip((self._store.discard, self._store.lfs.discard), released, strict=True):
                for file in files:
                    await in_thread(discard, file)
        return True

    async def remove_orphans(self) -> None:
        """Deletes the files that a crash left in the pack store with no row in the catalog."""
        async with self._catalog.try_lock("removing orphans") as is_ours:
            for store, unknown in ((self._store, packs.unknown), (self._store.lfs, lfs.unknown)):
                pages = store.older_than(self._store.orphan_age())
                while is_ours and (names := await in_thread(next, pages, None)):
                    for name in await self._catalog.read(partial(unknown, names=names)):
                        await in_thread(store.discard, name)
            if is_ours:
                with logged_failure("aborting uploads"):
                    await in_thread(self._store.abort_uploads, self._store.orphan_age())


def _remove_some_rows(
    tx: Transaction, pending: PendingRemoval, hooks: Sequence[Callable[[Transaction, str, int], bool]]
) -> bool:
    """Removes some of a deleted repo's rows, and says whether there are more."""
    if not repos.by_id(tx, pending.repo_id):
        held = packs.of_repo(tx, pending.repo_id, ROWS_PER_TRANSACTION)
        before = accumulate((0 if pack.file else pack.size for pack in held), initial=0)
        some = [pack.id for pack, size in zip(held, before, strict=False) if size < BYTES_PER_TRANSACTION]
        packs.unlink(tx, pending.repo_id, some, now_ms())
        if len(held) == ROWS_PER_TRANSACTION or len(some) < len(held):
            return True
        if any(hook(tx, pending.repo_id, ROWS_PER_TRANSACTION) for hook in hooks):
            return True
        if large := lfs.of_repo(tx, pending.repo_id, limit=ROWS_PER_TRANSACTION):
            lfs.unlink(tx, pending.repo_id, [each.oid for each in large], now_ms())
            return True
        displacements.remove(tx, pending.repo_id)
        refs.remove_all(tx, pending.repo_id)
        shallow.replace(tx, pending.repo_id, [])
    pending_removals.remove(tx, pending)
    return False


class Room:
    """Keeps the disk's reserve filled, and lends it out so that data can be removed from a full disk."""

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
