"""The catalog and the pack store of a `.state` folder or of a backup, as another process sees them."""

import hashlib
import shutil
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from artifacts_server.common import defaults
from artifacts_server.errors import CannotStart
from artifacts_server.git.packs import CHECKSUM_BYTES
from artifacts_server.storage import cluster_mark, durable, lfs_store
from artifacts_server.storage.catalog import lfs, packs
from artifacts_server.storage.catalog.repos import Repo
from artifacts_server.storage.catalog.transaction import Transaction
from artifacts_server.storage.pack_store import FolderStore
from artifacts_server.storage.sqlite import versions
from artifacts_server.storage.sqlite.database import SqliteTransaction, connect

_BLOCK_BYTES = 1 << 20


class State:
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
                _show_later_columns(connection)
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

    def copy_to(self, target: "State") -> tuple[int, int]:
        """Counts the packs and LFS files copied. The catalog comes last: a target is whole, or as it was."""
        instance = self.instance()
        if not target.packs.instance():
            target.packs.claim(instance)
        unfinished = target.catalog_file.with_suffix(".unfinished")
        with self.packs.held():
            needed, needed_lfs = self._snapshot(unfinished)
            missing = [name for name in needed if not target.packs.files(name).idx.exists()]
            for name in missing:
                source, copy = self.packs.files(name), target.packs.files(name)
                _copy_checked(source.pack, copy.pack)
                _copy_checked(source.idx, copy.idx)
            lfs_copied = self._copy_lfs(needed_lfs, target.packs.lfs.folder)
        durable.sync(target.packs.folder)
        durable.sync(unfinished)
        unfinished.replace(target.catalog_file)
        durable.sync(target.folder)
        for name in set().union(*target.packs.older_than(0)) - needed:
            target.packs.discard(name)
        for name in set().union(*target.packs.lfs.older_than(0)) - needed_lfs:
            target.packs.lfs.discard(name)
        return len(missing), lfs_copied

    def _copy_lfs(self, names: set[str], folder: Path) -> int:
        missing = [name for name in names if not (folder / name).exists()]
        for name in missing:
            durable.make_folder(folder)
            source, unfinished = self.packs.lfs.folder / name, folder / f"{name}.unfinished"
            if not lfs_store.has_its_hash(Path(shutil.copyfile(source, unfinished))):
                raise CannotStart(f"{source} is damaged: its checksum is wrong")
            durable.sync(unfinished)
            unfinished.replace(folder / name)
            durable.sync(folder)
        return len(missing)

    def _snapshot(self, file: Path) -> tuple[set[str], set[str]]:
        """Returns the pack files and the LFS files that it needs."""
        file.unlink(missing_ok=True)
        file.touch(mode=0o600)
        try:
            with closing(connect(self.catalog_file)) as source:
                source.execute("VACUUM INTO ?", [str(file)])
            with closing(connect(file)) as copy:
                packs.remove_released(tx := SqliteTransaction(copy), 1 << 62)
                return packs.files(tx), lfs.files(tx) if self.has_table("lfs_objects") else set()
        except sqlite3.Error as failure:
            raise CannotStart(f"cannot copy the catalog {self.catalog_file}: {failure}") from None


def _show_later_columns(connection: sqlite3.Connection) -> None:
    """A catalog that no server has migrated yet is read as it is. Its repos have NULL in the newer fields."""
    present = {name for (name,) in connection.execute("SELECT name FROM pragma_table_info('repos')")}
    if missing := [f"NULL AS {name}" for name in Repo._fields if name not in present]:
        connection.execute(f"CREATE TEMP VIEW repos AS SELECT *, {', '.join(missing)} FROM main.repos")


def _copy_checked(source: Path, destination: Path) -> None:
    """A pack and its index each end in the checksum of the rest."""
    unfinished = destination.with_suffix(".unfinished")
    shutil.copyfile(source, unfinished)
    digest, left = hashlib.sha1(), unfinished.stat().st_size - CHECKSUM_BYTES
    with unfinished.open("rb") as file:
        while left > 0 and (block := file.read(min(left, _BLOCK_BYTES))):
            digest.update(block)
            left -= len(block)
        if file.read() != digest.digest():
            raise CannotStart(f"{source} is damaged: its checksum is wrong")
    durable.sync(unfinished)
    unfinished.replace(destination)
