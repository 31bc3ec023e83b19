"""Letting git read a repo and its fork as one."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import NamedTuple

from artifacts_server.common.concurrency import in_thread
from artifacts_server.errors import pointing_at
from artifacts_server.server.kernel.auth.access import Address
from artifacts_server.server.kernel.catalog import shallow
from artifacts_server.server.kernel.catalog.repos import Repo
from artifacts_server.server.kernel.catalog.transaction import Transaction
from artifacts_server.server.kernel.git.graph import with_objects_of_repo
from artifacts_server.server.kernel.storage.bare import bare_folder
from artifacts_server.server.kernel.storage.object_reader import ObjectReader
from artifacts_server.server.kernel.storage.opening import Storage
from artifacts_server.wire import name_rules


class Joined(NamedTuple):
    path: Path
    env: dict[str, str]


def source_of(tx: Transaction, address: Address, name: str | None) -> Repo:
    """Another repo of the namespace, which the caller must be able to read too."""
    if name is None:
        return address.get(tx)
    namespace, _, own = name.rpartition("/")
    checked = name_rules.check_repo(
        own if namespace.lower() == address.namespace.lower() else name, "/source_repo"
    )
    with pointing_at("/source_repo"):
        return address._replace(name=checked).get(tx)


@asynccontextmanager
async def joined(storage: Storage, repo: Repo, other: Repo) -> AsyncIterator[Joined]:
    async with storage.bare.open(repo) as folder:
        if other.id == repo.id:
            yield Joined(folder.path, {})
            return
        async with storage.bare.open(other) as second, storage.folder.workspace() as workspace:
            roots = await storage.catalog.read(
                lambda tx: _cuts(tx, storage, repo, other) | _cuts(tx, storage, other, repo)
            )
            await in_thread(bare_folder.set_shallow_roots, workspace, sorted(roots))
            cut = {"GIT_SHALLOW_FILE": str(workspace / "shallow")}
            yield Joined(folder.path, with_objects_of_repo(second.path) | cut)


def _cuts(tx: Transaction, storage: Storage, repo: Repo, other: Repo) -> set[str]:
    """The commits at which a repo's history is cut, where the other's does not go on."""
    also_cut = set(shallow.roots(tx, other.id))
    with ObjectReader(tx, storage.packs, other.id) as reader:
        return {root for root in shallow.roots(tx, repo.id) if root in also_cut or not reader.describe(root)}
