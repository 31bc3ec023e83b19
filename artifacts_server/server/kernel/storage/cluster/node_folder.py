"""A node's data folder, which is only a cache: it holds nothing that the cluster does not."""

import time
from collections.abc import Sequence
from pathlib import Path
from threading import Lock

from artifacts_server.common import defaults
from artifacts_server.common.concurrency import in_thread
from artifacts_server.errors import CannotStart
from artifacts_server.server.kernel.catalog import packs, repos
from artifacts_server.server.kernel.catalog.database import Catalog
from artifacts_server.server.kernel.catalog.repos import Repo
from artifacts_server.server.kernel.catalog.transaction import Transaction, batches
from artifacts_server.server.kernel.storage import cluster_mark, durable
from artifacts_server.server.kernel.storage.bare import bare_folder
from artifacts_server.server.kernel.storage.bare.bare_folder import BareFolder
from artifacts_server.server.kernel.storage.bare.bare_repos import REMEMBERED_FOLDERS, BareRepos
from artifacts_server.server.kernel.storage.cluster.bucket import BucketStore
from artifacts_server.server.kernel.storage.cluster.joining import Cluster
from artifacts_server.server.kernel.storage.sqlite import versions
from artifacts_server.server.kernel.storage.work_folder import WorkFolder

# An empty bare repo takes this much of a disk.
FOLDER_BYTES = 40 << 10
# Whoever has just fetched a pack is about to open it.
IN_USE_SECONDS = 3
OUTDATED_SECONDS = 30


class NodeFolder(WorkFolder):
    repos_are_current = True
    _mending = Lock()

    def enter(self, cluster: Cluster) -> None:
        """Makes this a folder of the cluster's. It refuses one with data that was not moved there."""
        found = versions.look_at(defaults.catalog_file(self.state)).instance
        if found and found != cluster.moved_from:
            raise CannotStart(
                f"{self.path} holds a single machine's data: move it into the cluster with "
                "`artifacts migrate`, or give this node another folder with --data"
            )
        self._cluster = cluster
        cluster_mark.put(self.state)
        self.start_afresh()

    def own_admin_token(self) -> str:
        """Gives the cluster's token, and writes it to the usual file for the CLI on this machine."""
        token = self._cluster.admin_token()
        durable.write_private(defaults.admin_token_file(self.path), f"{token}\n")
        return token

    def replace_admin_token(self, configured: str) -> None:
        self._cluster.replace_admin_token(configured)
        super().replace_admin_token(configured)

    def mend(self) -> None:
        with self._mending:
            if not (self.empty_repo / "HEAD").exists():
                durable.make_folder(self.state, mode=0o700)
                cluster_mark.put(self.state)
                bare_folder.BareFolder(self.empty_repo).erase()
                bare_folder.create_empty(self.empty_repo)

    def mark_clean_stop(self) -> None:
        """Does nothing, since the next start trusts nothing here."""


class CachedRepos(BareRepos):
    """A node's bare repos, which are made on demand and evicted as its cached packs are."""

    def __init__(self, folder: NodeFolder, catalog: Catalog, bucket: BucketStore, capacity: int) -> None:
        super().__init__(folder.temporary / "repos", folder.temporary, catalog, bucket)
        self._node, self._cache = folder, bucket.cache
        # A repo's links keep a pack on the disk after its copy is evicted, so each kind gets half.
        self._capacity = capacity // 2
        self._checked_at = time.monotonic()

    def _home(self, repo: Repo) -> Path:
        """Names the folder by the repo's id, since this node may never hear that a name has changed hands."""
        return self._data / f"{repo.id}-{repo.generation}.git"

    def note_change(self, repo_id: str) -> None:
        """Does nothing: only git reads these folders, and each is brought up to date when it is lent."""

    async def catch_up(self, repo_ids: Sequence[str]) -> bool:
        return True

    async def vacate(self, namespace: str, name: str) -> bool:
        return True

    def _forget_least_recent(self) -> None:
        """Does nothing, since a forgotten folder would stay on the disk. `keep_within_bounds` erases them."""

    async def keep_within_bounds(self) -> None:
        await in_thread(self._node.mend)
        copies, folders = await in_thread(self._cache.entries), dict(self._folders)
        outdated: set[str] = set()
        if time.monotonic() > self._checked_at + OUTDATED_SECONDS:
            self._checked_at, names = time.monotonic(), [name for _, _, name in copies]
            outdated = await self._catalog.read(lambda tx: _outdated(tx, folders, names))
        excess = sum(map(_size, folders.values())) - self._capacity
        for key, folder in folders.items():
            is_wanted = key not in outdated and excess <= 0 and len(self._folders) <= REMEMBERED_FOLDERS
            if (
                not is_wanted
                and not folder.readers
                and key not in self._locks
                and self._folders.get(key) is folder
            ):
                excess -= _size(folder)
                async with self._locks.hold(key):
                    await in_thread(self._folders.pop(key).erase)
        excess = sum(size for _, size, _ in copies) - self._capacity
        for used_at, size, name in copies:
            if (excess > 0 or name in outdated) and used_at < time.time() - IN_USE_SECONDS:
                excess -= size
                await in_thread(self._cache.evict, name)


def _size(folder: BareFolder) -> int:
    return FOLDER_BYTES + (folder.repo.size if folder.repo else 0)


def _outdated(tx: Transaction, folders: dict[str, BareFolder], names: list[str]) -> set[str]:
    """Finds the folders and cached packs that any node has since deleted, purged or merged."""
    held = {key: (folder.repo.id, folder.repo.generation) for key, folder in folders.items() if folder.repo}
    current = repos.generations(tx, [repo_id for repo_id, _ in held.values()])
    found = {key for key, (repo_id, generation) in held.items() if current.get(repo_id) != generation}
    for some in batches(names):
        found |= packs.out_of_use(tx, some)
    return found
