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
from artifacts_server.storage.catalog.pending_removals import VacatedName
from artifacts_server.storage.catalog.transaction import Transaction

ROWS_PER_TRANSACTION = 200


async def remove_all_vacated(backend: Backend) -> bool:
    """False if any has to wait."""
    backend.names_vacated, unfinished = False, True
    try:
        listed = await backend.catalog.read(pending_removals.listed)
        unfinished = not all([await remove_vacated(backend, vacated) for vacated in listed])
    finally:
        backend.names_vacated |= unfinished
    return not unfinished


async def remove_vacated(backend: Backend, vacated: VacatedName) -> bool:
    """False while git is still reading its folder."""
    if vacated.name and not await backend.bare.vacate(vacated.namespace, vacated.name):
        return False
    while await backend.catalog.write(partial(_remove_some_rows, vacated=vacated)):
        pass
    return True


def _remove_some_rows(tx: Transaction, vacated: VacatedName) -> bool:
    """True while there are more."""
    if not repos.by_id(tx, vacated.repo_id):
        held = [pack.id for pack in packs.of_repo(tx, vacated.repo_id, ROWS_PER_TRANSACTION)]
        packs.unlink(tx, vacated.repo_id, held, now_ms())
        if ROWS_PER_TRANSACTION in (len(held), runs.remove_some(tx, vacated.repo_id, ROWS_PER_TRANSACTION)):
            return True
        refs.remove_all(tx, vacated.repo_id)
        shallow.replace(tx, vacated.repo_id, [])
        purges.remove_runs(tx, vacated.repo_id)
        lineage.forget_unless_linked(tx, vacated.repo_id)
    pending_removals.remove(tx, vacated)
    return False


async def remove_released_packs(backend: Backend, before: int) -> bool:
    """False if a backup or a check holds the packs, and nothing was removed."""
    async with backend.deleting_packs, opened_in_thread(backend.packs.unheld) as unheld:
        if unheld:
            for file in await backend.catalog.write(lambda tx: packs.remove_released(tx, before)):
                await in_thread(backend.packs.discard, file)
    return unheld


async def remove_orphans(backend: Backend) -> None:
    """What a crash left between the pack store and the catalog."""
    pages = backend.packs.older_than(backend.packs.orphan_age())
    async with backend.catalog.alone("removing orphans") as is_ours:
        while is_ours and (names := await in_thread(lambda: next(pages, None))):
            for name in await backend.catalog.read(partial(packs.unknown, names=names)):
                await in_thread(backend.packs.discard, name)
