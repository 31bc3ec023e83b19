"""Filling a data folder from bare repos, for when the catalog is lost and there is no backup."""

import shutil
from collections.abc import AsyncIterator, Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path

from artifacts_server.common import defaults
from artifacts_server.errors import CannotStart, Refusal
from artifacts_server.server import wiring
from artifacts_server.server.kernel.auth.access import Address
from artifacts_server.server.kernel.auth.grants import ADMIN
from artifacts_server.server.kernel.catalog import repos
from artifacts_server.server.kernel.change import Creation, new_repo
from artifacts_server.server.kernel.git import lfs_pointers, repo_copy
from artifacts_server.server.kernel.git.program import GitFailed
from artifacts_server.server.kernel.repos.imports import Copies
from artifacts_server.server.kernel.settings import Settings
from artifacts_server.server.kernel.storage import pack_store
from artifacts_server.server.kernel.storage.opening import Storage
from artifacts_server.server.kernel.storage.sqlite.state_copy import State
from artifacts_server.wire import name_rules


async def adopt(
    source: Path, settings: Settings, track: Callable[[Sequence[Path]], Iterable[Path]]
) -> AsyncIterator[str]:
    """Imports the bare repos in `source`, and yields each failure.

    `source` is only read, and repos that were adopted before are passed over.
    """
    source, data = source.resolve(), settings.data.resolve()
    if source.is_relative_to(data) or data.is_relative_to(source):
        raise CannotStart("adopt into another folder, named with --data: the old one is left as it is")
    if not (found := sorted(source.glob("[!.]*/*.git"))):
        raise CannotStart(f"{source} holds no bare repos at NAMESPACE/REPO.git")
    with ExitStack() as opened:
        services = wiring.build(settings, opened)
        await services.housekeeping.find_unfinished_work()
        stored = State(defaults.state_folder(source)).packs.lfs.folder.glob("*-*")
        lfs_files = {pack_store.oid_of(file.name): file for file in stored if pack_store.has_its_hash(file)}
        for folder in track(found):
            try:
                await _adopt_one(services.storage, services.copies, folder, lfs_files)
            except (Refusal, GitFailed, NotADirectoryError) as failure:
                yield f"{folder.relative_to(source)}: {failure}"
        await services.housekeeping.finish()


async def _adopt_one(storage: Storage, copies: Copies, folder: Path, lfs_files: Mapping[str, Path]) -> None:
    target = Address(
        ADMIN, name_rules.check_namespace(folder.parent.name), name_rules.check_repo(folder.stem)
    )
    if await storage.catalog.read(lambda tx: repos.by_name(tx, target.namespace, target.name)):
        return
    async with storage.folder.workspace() as workspace:
        copy = await repo_copy.copy_folder(storage.git, folder, workspace)
        tips = [ref.target for ref in copy.refs] if lfs_files else []
        wanted = lfs_files.keys() & (await lfs_pointers.reached(storage.git, folder, tips, workspace))
        own = {oid: Path(shutil.copyfile(lfs_files[oid], workspace / oid)) for oid in wanted}
        creation = Creation(new_repo(target), "imported", {"sourceUrl": None})
        await copies.add(target, creation, copy, workspace, lfs_files=own)
