"""The bare repos at `<data>/<namespace>/<repo>.git`: kept up to date, and lent to git."""

import os
import secrets
import shutil
import tempfile
from collections import OrderedDict
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from itertools import islice
from pathlib import Path

from artifacts_server.common.concurrency import KeyedLocks, in_thread, uninterrupted
from artifacts_server.errors import NotFound, is_disk_full
from artifacts_server.server.kernel.catalog import repos
from artifacts_server.server.kernel.catalog.database import Catalog
from artifacts_server.server.kernel.catalog.repos import Repo
from artifacts_server.server.kernel.catalog.transaction import Transaction
from artifacts_server.server.kernel.storage.bare.bare_folder import BareFolder
from artifacts_server.server.kernel.storage.pack_store import PackStore

REMEMBERED_FOLDERS = 2048

_IN_MEMORY = Path("/dev/shm")


class _Superseded(Exception):
    """The repo has been renamed or rewritten since the caller read it."""

    def __init__(self, repo: Repo) -> None:
        self.repo = repo


class BareRepos:
    def __init__(self, data: Path, spare: Path, catalog: Catalog, store: PackStore) -> None:
        self._data = data
        self._spare = spare
        elsewhere = _IN_MEMORY if os.access(_IN_MEMORY, os.W_OK) else Path(tempfile.gettempdir())
        self._off_disk = elsewhere / f"artifacts-{secrets.token_hex(16)}"
        """The place for spare folders while the data folder's disk is full, so that reads go on."""
        self._catalog = catalog
        self._store = store
        self._folders: OrderedDict[str, BareFolder] = OrderedDict()
        self._locks = KeyedLocks()
        self.behind: OrderedDict[str, None] = OrderedDict()
        """The ids of repos whose folder lags the catalog, longest waiting first."""

    def _home(self, repo: Repo) -> Path:
        return self._named(repo.namespace, repo.name)

    def _named(self, namespace: str, name: str) -> Path:
        return self._data.joinpath(namespace, f"{name}.git")

    async def keep_within_bounds(self) -> None:
        """Does nothing: these folders are the user's to read, so all of them stay."""

    def note_change(self, repo_id: str) -> None:
        self.behind[repo_id] = None

    @asynccontextmanager
    async def open(self, repo: Repo) -> AsyncIterator[BareFolder]:
        """Lends the repo's folder, up to date. Until closed, it holds no other repo and loses no pack."""
        folder = await self._borrow(repo)
        try:
            yield folder
        finally:
            await uninterrupted(self._give_back(folder))

    async def catch_up(self, repo_ids: Sequence[str]) -> bool:
        """Updates the repos' folders, and says whether all of them are done.

        A repo has to wait while git is reading whatever had its folder before.
        """
        waiting = set(repo_ids)  # A repeated id would wait for a lock that this call holds.
        for repo_id in waiting:
            self.behind.pop(repo_id, None)
        try:
            found = await self._catalog.read(lambda tx: repos.by_ids(tx, waiting))
            waiting = {repo.id for repo in found}
            async with AsyncExitStack() as held:
                claimed = []
                for path, repo in sorted((self._home(repo), repo) for repo in found):
                    await held.enter_async_context(self._locks.hold(folder_key(path)))
                    if folder := self._claim(path, repo):
                        claimed.append((folder, repo))
                await uninterrupted(self._catalog.read(lambda tx: self._update_all(tx, claimed, waiting)))
        finally:
            self.behind.update(dict.fromkeys(waiting))
            self._forget_least_recent()
        return not waiting

    def _update_all(self, tx: Transaction, claimed: list[tuple[BareFolder, Repo]], waiting: set[str]) -> None:
        failures = []
        for folder, repo in claimed:
            try:
                self._update(tx, folder, repo)
                if not folder.readers:
                    folder.remove_outdated()
                waiting.remove(repo.id)
            except (_Superseded, NotFound):
                pass
            except OSError as failure:
                failures.append(failure)
        if failures:
            raise failures[0]

    async def vacate(self, namespace: str, name: str) -> bool:
        """Removes the folder of a name that a repo has left. Returns False while git is still reading it."""
        path = self._named(namespace, name)
        async with self._locks.hold(folder_key(path)):
            folder = self._folders.get(folder_key(path)) or BareFolder(path)
            if folder.readers:
                return False
            self._folders.pop(folder_key(path), None)
            await in_thread(BareFolder(path).erase)
        if successor := await self._catalog.read(lambda tx: repos.by_name(tx, namespace, name)):
            self.note_change(successor.id)
        return True

    def close(self) -> None:
        shutil.rmtree(self._off_disk, ignore_errors=True)

    async def _borrow(self, repo: Repo) -> BareFolder:
        try:
            return await self._borrow_anywhere(repo)
        except _Superseded as superseded:
            return await self._borrow(superseded.repo)

    async def _borrow_anywhere(self, repo: Repo) -> BareFolder:
        """Borrows the repo's own folder, or a spare one if that is busy or the disk is full."""
        spare_name = f"{repo.id}-{repo.generation}.git"
        try:
            if folder := await self._borrow_at(self._home(repo), repo):
                return folder
            folder = await self._borrow_at(self._spare / spare_name, repo)
        except OSError as failure:
            if not is_disk_full(failure):
                raise
            await in_thread(self._off_disk.mkdir, mode=0o700, exist_ok=True)
            folder = await self._borrow_at(self._off_disk / spare_name, repo)
        self.note_change(repo.id)
        assert folder, "a spare folder is named by id, so no other repo can be in it"
        return folder

    async def _borrow_at(self, path: Path, repo: Repo) -> BareFolder | None:
        async with self._locks.hold(folder_key(path)):
            if not (folder := self._claim(path, repo)):
                return None
            await uninterrupted(self._catalog.read(lambda tx: self._update(tx, folder, repo)))
            folder.readers += 1
        self._forget_least_recent()
        return folder

    def _claim(self, path: Path, repo: Repo) -> BareFolder | None:
        """Finds the folder at `path`, or None while git reads something else there. Hold the path's lock."""
        folder = self._folders.pop(folder_key(path), None)
        fits = folder and folder.holds(repo) and folder.path == path
        if not folder or not (fits or folder.readers):
            folder = BareFolder(path, on_other_disk=path.parent == self._off_disk)
        self._folders[folder_key(path)] = folder
        return folder if fits or not folder.readers else None

    def _update(self, tx: Transaction, folder: BareFolder, repo: Repo) -> None:
        latest = repos.by_id(tx, repo.id)
        if not latest:
            raise NotFound("Repository not found")
        if (latest.name, latest.generation) != (repo.name, repo.generation):
            raise _Superseded(latest)
        folder.update(tx, self._store, latest)

    async def _give_back(self, folder: BareFolder) -> None:
        folder.readers -= 1
        is_spare = folder.on_other_disk or folder.path.parent == self._spare
        if folder.outdated or is_spare:
            async with self._locks.hold(folder_key(folder.path)):
                if not folder.readers:
                    await in_thread(folder.erase if is_spare else folder.remove_outdated)

    def _forget_least_recent(self) -> None:
        """Forgets the least recently used folders over the limit. Each is rebuilt at its next use."""
        excess = max(0, len(self._folders) - REMEMBERED_FOLDERS)
        unused = (
            key for key, folder in self._folders.items() if not folder.readers and key not in self._locks
        )
        for key in list(islice(unused, excess)):
            del self._folders[key]


def folder_key(path: Path) -> str:
    """Makes a folder's key. Names that differ only in case are one folder on some file systems."""
    return str(path).lower()
