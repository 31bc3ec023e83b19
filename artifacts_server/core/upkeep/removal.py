"""Removing what no repo holds any more, a little at a time so that other writers are not held up."""

from functools import partial

from artifacts_server.common.clock import now_ms
from artifacts_server.common.concurrency import in_thread, opened_in_thread
from artifacts_server.core.backend import Backend
from artifacts_server.storage.catalog import (
    lineage,
    packs,
    pending_removals,
    purges,
    refs,
    repos,
    runs,
    shallow,
)
from artifacts_server.storage.catalog.pending_removals import PendingRemoval
from artifacts_server.storage.catalog.transaction import Transaction

ROWS_PER_TRANSACTION = 200


async def remove_pending(backend: Backend) -> bool:
    """False if any has to wait."""
    backend.names_vacated, unfinished = False, True
    try:
        listed = await backend.catalog.read(pending_removals.every)
        unfinished = not all([await remove_one(backend, pending) for pending in listed])
    finally:
        backend.names_vacated |= unfinished
    return not unfinished


async def remove_one(backend: Backend, pending: PendingRemoval) -> bool:
    """False while git is still reading its folder."""
    if pending.name and not await backend.bare.vacate(pending.namespace, pending.name):
        return False
    while await backend.catalog.write(partial(_remove_some_rows, pending=pending)):
        pass
    return True


def _remove_some_rows(tx: Transaction, pending: PendingRemoval) -> bool:
    """True while there are more."""
    if not repos.by_id(tx, pending.repo_id):
        held = [pack.id for pack in packs.of_repo(tx, pending.repo_id, ROWS_PER_TRANSACTION)]
        packs.unlink(tx, pending.repo_id, held, now_ms())
        if ROWS_PER_TRANSACTION in (len(held), runs.remove_some(tx, pending.repo_id, ROWS_PER_TRANSACTION)):
            return True
        refs.remove_all(tx, pending.repo_id)
        shallow.replace(tx, pending.repo_id, [])
        purges.remove_runs(tx, pending.repo_id)
        lineage.forget_unless_linked(tx, pending.repo_id)
    pending_removals.remove(tx, pending)
    return False


async def remove_released_packs(backend: Backend, before: int) -> bool:
    """False if a backup or a check holds the packs, and nothing was removed."""
    async with backend.deleting_packs, opened_in_thread(backend.packs.try_lock_for_deletion) as may_delete:
        if may_delete:
            for file in await backend.catalog.write(lambda tx: packs.remove_released(tx, before)):
                await in_thread(backend.packs.discard, file)
    return may_delete


async def remove_orphans(backend: Backend) -> None:
    """What a crash left between the pack store and the catalog."""
    pages = backend.packs.older_than(backend.packs.orphan_age())
    async with backend.catalog.try_lock("removing orphans") as is_ours:
        while is_ours and (names := await in_thread(lambda: next(pages, None))):
            for name in await backend.catalog.read(partial(packs.unknown, names=names)):
                await in_thread(backend.packs.discard, name)
