"""The catalog and the pack store of a `.state` folder or of a backup, as another process sees them."""

import hashlib
import shutil
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from pathlib import Path
from typing import Any

from artifacts_server.common import defaults
from artifacts_server.errors import CannotStart
from artifacts_server.server.kernel.catalog import lfs, packs
from artifacts_server.server.kernel.catalog.lfs import LfsObject
from artifacts_server.server.kernel.catalog.repos import Repo
from artifacts_server.server.kernel.catalog.transaction import Transaction
from artifacts_server.server.kernel.git.packs import CHECKSUM_BYTES
from artifacts_server.server.kernel.storage import cluster_mark, durable, pack_store
from artifacts_server.server.kernel.storage.pack_store import FolderStore
from artifacts_server.server.kernel.storage.sqlite import versions
from artifacts_server.server.kernel.storage.sqlite.database import SqliteTransaction, connect
from artifacts_server.server.kernel.storage.stored_data import StoredData

_BLOCK_BYTES = 1 << 20


class State(StoredData):
    packs: FolderStore

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.catalog_file = defaults.catalog_file(folder)
        self.packs = FolderStore(defaults.pack_folder(folder))

    def instance(self) -> str:
        cluster_mark.refuse(self.folder)
        found = versions.look_at(self.catalog_file).instance
        if not found:
            raise CannotStart(f"there is no catalog in {self.folder}: check the folder's name")
        if found != self.packs.instance():
            raise CannotStart(f"the catalog in {self.folder} does not belong with its pack store")
        return found

    @contextmanager
    def reading(self) -> Iterator[Transaction]:
        try:
            with closing(connect(self.catalog_file)) as connection:
                _fill_missing_columns(connection)
                connection.execute("BEGIN")
                yield SqliteTransaction(connection)
        except sqlite3.Error as failure:
            raise CannotStart(f"the catalog {self.catalog_file} cannot be read: {failure}") from None

    def every_row(self, table: str) -> Iterator[Any]:
        with closing(connect(self.catalog_file)) as connection:
            yield from connection.execute(f'SELECT * FROM "{table}"')

    def has_table(self, name: str) -> bool:
        with self.reading() as tx:
            return bool(tx.row("SELECT 1 FROM sqlite_master WHERE name = ?", name))

    def catalog_faults(self) -> list[str]:
        with self.reading() as tx:
            return [fault for (fault,) in tx.rows("PRAGMA integrity_check") if fault != "ok"]

    def admin_token(self) -> str | None:
        file = self.folder / defaults.ADMIN_TOKEN_NAME
        return file.read_text(encoding="utf-8-sig").strip() if file.exists() else None

    def held(self) -> AbstractContextManager[None]:
        return self.packs.held()

    def snapshot(self, file: Path) -> None:
        with closing(connect(self.catalog_file)) as source:
            source.execute("VACUUM INTO ?", [str(file)])

    def copy_file(self, key: str, destination: Path) -> None:
        shutil.copyfile(self.folder / key, destination)

    def lfs_is_sound(self, stored: LfsObject) -> bool:
        file = self.packs.lfs.folder / stored.file
        return file.exists() and pack_store.has_its_hash(file)

    def fill_from(self, source: StoredData) -> tuple[int, int]:
        """Copies `source` here, and returns the numbers of packs and of LFS files copied.

        The catalog comes last, so this folder ends either whole or as it was.
        """
        instance = source.instance()
        if not self.packs.instance():
            self.packs.claim(instance)
        unfinished = self.catalog_file.with_suffix(".unfinished")
        with source.held():
            needed, needed_lfs = _snapshot(source, unfinished)
            missing = [name for name in needed if not self.packs.files(name).idx.exists()]
            for name in missing:
                for suffix in ("pack", "idx"):
                    self._copy(source, f"packs/{name}.{suffix}", _has_its_checksum)
            missing_lfs = [name for name in needed_lfs if not (self.packs.lfs.folder / name).exists()]
            for name in missing_lfs:
                self._copy(source, f"lfs/{name}", pack_store.has_its_hash)
        durable.sync(unfinished)
        unfinished.replace(self.catalog_file)
        durable.sync(self.folder)
        for name in set().union(*self.packs.older_than(0)) - needed:
            self.packs.discard(name)
        for name in set().union(*self.packs.lfs.older_than(0)) - needed_lfs:
            self.packs.lfs.discard(name)
        return len(missing), len(missing_lfs)

    def _copy(self, source: StoredData, key: str, is_sound: Callable[[Path], bool]) -> None:
        durable.make_folder((destination := self.folder / key).parent)
        source.copy_file(key, unfinished := destination.with_suffix(".unfinished"))
        if not is_sound(unfinished):
            raise CannotStart(f"{key} is damaged: its checksum is wrong")
        durable.sync(unfinished)
        unfinished.replace(destination)
        durable.sync(destination.parent)


def _snapshot(source: StoredData, file: Path) -> tuple[set[str], set[str]]:
    """Copies the catalog to `file`, and returns the pack files and the LFS files that the copy needs."""
    file.unlink(missing_ok=True)
    file.touch(mode=0o600)
    try:
        source.snapshot(file)
        with closing(connect(file)) as copy:
            packs.remove_released(tx := SqliteTransaction(copy), 1 << 62)
            return packs.files(tx), lfs.files(tx) if source.has_table("lfs_objects") else set()
    except sqlite3.Error as failure:
        raise CannotStart(f"cannot copy the catalog to {file}: {failure}") from None


def _fill_missing_columns(connection: sqlite3.Connection) -> None:
    """Lets a catalog that no server has migrated yet be read, with NULL in its repos' newer fields."""
    present = {name for (name,) in connection.execute("SELECT name FROM pragma_table_info('repos')")}
    if missing := [f"NULL AS {name}" for name in Repo._fields if name not in present]:
        connection.execute(f"CREATE TEMP VIEW repos AS SELECT *, {', '.join(missing)} FROM main.repos")


def _has_its_checksum(path: Path) -> bool:
    """Says whether a pack or an index ends in the checksum of the rest, as both should."""
    digest, left = hashlib.sha1(), path.stat().st_size - CHECKSUM_BYTES
    with path.open("rb") as file:
        while left > 0 and (block := file.read(min(left, _BLOCK_BYTES))):
            digest.update(block)
            left -= len(block)
        return file.read() == digest.digest()
