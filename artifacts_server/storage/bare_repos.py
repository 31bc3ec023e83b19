"""The bare repos at `<data>/<namespace>/<repo>.git`: kept up to date, and lent to git."""

from collections import OrderedDict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from itertools import islice
from pathlib import Path

from artifacts_server.errors import NotFound
from artifacts_server.storage.bare_folder import BareFolder
from artifacts_server.storage.catalog import repos
from artifacts_server.storage.catalog.database import Catalog, Transaction
from artifacts_server.storage.catalog.repos import Repo
from artifacts_server.storage.pack_store import PackStore
from artifacts_server.tasks import KeyedLocks, in_thread, uninterrupted

REMEMBERED_FOLDERS = 2048


class _Renamed(Exception):
    def __init__(self, repo: Repo) -> None:
        self.repo = repo


class BareRepos:
    def __init__(self, data: Path, spare: Path, catalog: Catalog, store: PackStore) -> None:
        self._data = data
        self._spare = spare
        self._catalog = catalog
        self._store = store
        self._folders: OrderedDict[str, BareFolder] = OrderedDict()
        self._locks = KeyedLocks()
        self.behind: OrderedDict[str, None] = OrderedDict()
        """The ids of repos whose folder lags the catalog, longest waiting first."""

    def home(self, namespace: str, name: str) -> Path:
        return self._data / namespace / f"{name}.git"

    def note_change(self, repo_id: str) -> None:
        self.behind[repo_id] = None

    @asynccontextmanager
    async def open(self, repo: Repo) -> AsyncIterator[BareFolder]:
        """The repo's folder, up to date. Until closed, it holds no other repo and loses no pack."""
        folder = await self._borrow(repo)
        try:
            yield folder
        finally:
            await uninterrupted(self._give_back(folder))

    async def catch_up(self, repo_id: str) -> None:
        self.behind.pop(repo_id, None)
        try:
            if repo := await self._catalog.read(lambda tx: repos.by_id(tx, repo_id)):
                with suppress(NotFound):
                    async with self.open(repo):
                        pass
        except BaseException:
            self.note_change(repo_id)
            raise

    async def vacate(self, namespace: str, name: str) -> bool:
        """Remove the folder of a name that a repo has left. False while git is still reading it."""
        path = self.home(namespace, name)
        async with self._locks.hold(_key(path)):
            folder = self._folders.get(_key(path)) or BareFolder(path)
            if folder.readers:
                return False
            self._folders.pop(_key(path), None)
            await in_thread(BareFolder(path).erase)
        if successor := await self._catalog.read(lambda tx: repos.by_name(tx, namespace, name)):
            self.note_change(successor.id)
        return True

    async def _borrow(self, repo: Repo) -> BareFolder:
        try:
            if folder := await self._borrow_at(self.home(repo.namespace, repo.name), repo):
                return folder
        except _Renamed as renamed:
            return await self._borrow(renamed.repo)
        # Git is still reading the repo that had this name before.
        self.note_change(repo.id)
        folder = await self._borrow_at(self._spare / f"{repo.id}.git", repo)
        assert folder, "a spare folder is named by id, so no other repo can be in it"
        return folder

    async def _borrow_at(self, path: Path, repo: Repo) -> BareFolder | None:
        async with self._locks.hold(_key(path)):
            folder = self._folders.pop(_key(path), None) or BareFolder(path)
            same_repo = folder.repo and folder.repo.id == repo.id and folder.path == path
            if not same_repo and not folder.readers:
                folder = BareFolder(path)
            self._folders[_key(path)] = folder
            if not same_repo and folder.readers:
                return None
            await uninterrupted(self._catalog.read(lambda tx: self._update(tx, folder, repo)))
            folder.readers += 1
        self._forget_least_recent()
        return folder

    def _update(self, tx: Transaction, folder: BareFolder, repo: Repo) -> None:
        latest = repos.by_id(tx, repo.id)
        if not latest:
            raise NotFound("Repository not found")
        if latest.name != repo.name and folder.path.parent != self._spare:
            raise _Renamed(latest)
        folder.update(tx, self._store, latest)

    async def _give_back(self, folder: BareFolder) -> None:
        folder.readers -= 1
        is_spare = folder.path.parent == self._spare
        if folder.outdated or is_spare:
            async with self._locks.hold(_key(folder.path)):
                if not folder.readers:
                    await in_thread(folder.erase if is_spare else folder.remove_outdated)

    def _forget_least_recent(self) -> None:
        """A forgotten folder is simply rebuilt at its next use."""
        excess = max(0, len(self._folders) - REMEMBERED_FOLDERS)
        unused = (
            key for key, folder in self._folders.items() if not folder.readers and key not in self._locks
        )
        for key in list(islice(unused, excess)):
            del self._folders[key]


def _key(path: Path) -> str:
    """Names differing only in case are one folder on some file systems."""
    return str(path).lower()
