"""A running cluster's data, for a backup or a check. It joins as no node, and changes nothing."""

import hashlib
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import psycopg
from psycopg import sql

from artifacts_server.errors import CannotStart
from artifacts_server.server.kernel.catalog import events
from artifacts_server.server.kernel.catalog.lfs import LfsObject
from artifacts_server.server.kernel.catalog.transaction import Transaction, marks
from artifacts_server.server.kernel.settings import Settings
from artifacts_server.server.kernel.storage.cluster import joining
from artifacts_server.server.kernel.storage.cluster.bucket import BucketStore, Lost
from artifacts_server.server.kernel.storage.cluster.sessions import (
    BEGIN_READING,
    PostgresTransaction,
    Session,
)
from artifacts_server.server.kernel.storage.sqlite import versions
from artifacts_server.server.kernel.storage.sqlite.database import connect
from artifacts_server.server.kernel.storage.stored_data import StoredData

# A row may hold a pack of 128 KiB.
ROWS_AT_ONCE = 250


class ClusterData(StoredData):
    packs: BucketStore

    def __init__(self, settings: Settings, scratch: Path, tables: Sequence[str]) -> None:
        self._tables = tables
        url, self._bucket_url = joining.urls(settings)
        self.folder, self._session = scratch, Session(url)
        with joining.bucket_explained():
            self.packs = BucketStore(self._bucket_url, scratch / "packs")

    def instance(self) -> str:
        with self.reading() as tx:
            joining.require_current(self._session.connection)
            found: str = tx.value("SELECT id FROM instance")
        with joining.bucket_explained():
            if self.packs.instance() != found:
                raise CannotStart(f"the database does not belong with the bucket {self._bucket_url}")
        return found

    def admin_token(self) -> str | None:
        with self.reading() as tx:
            return tx.value("SELECT admin_token FROM instance") or None

    @contextmanager
    def held(self) -> Iterator[None]:
        """Keeps the listed files from being deleted, until the connection ends."""
        with joining.database_explained():
            self._session.send(joining.HOLD_FILES)
        yield

    @contextmanager
    def reading(self) -> Iterator[Transaction]:
        with joining.database_explained():
            self._session.send(BEGIN_READING[0])
            try:
                yield PostgresTransaction(self._session)
            finally:
                with suppress(psycopg.Error):
                    self._session.send("ROLLBACK")

    def has_table(self, name: str) -> bool:
        return name in self._tables

    def catalog_faults(self) -> list[str]:
        """Finds none: the database's pages are for PostgreSQL's own tools to verify."""
        return []

    def snapshot(self, file: Path) -> None:
        versions.migrate(file)
        with closing(connect(file)) as copy, self.reading() as tx:
            copy.execute("PRAGMA journal_mode = OFF")  # It counts only once it is whole, and synced.
            copy.execute("BEGIN")
            for table in self._tables:
                self._copy_table(table, copy)
            copy.execute("UPDATE instance SET id = ?", [tx.value("SELECT id FROM instance")])
            copy.execute("DELETE FROM sqlite_sequence WHERE name = 'events'")
            copy.execute("INSERT INTO sqlite_sequence VALUES ('events', ?)", [events.newest(tx)])
            copy.execute("COMMIT")

    def _copy_table(self, table: str, copy: sqlite3.Connection) -> None:
        copy.execute(f'DELETE FROM "{table}"')
        with self._session.connection.cursor("rows") as rows:
            rows.execute(sql.SQL("SELECT * FROM {}").format(sql.Identifier(table)))
            while some := rows.fetchmany(ROWS_AT_ONCE):
                copy.executemany(f'INSERT INTO "{table}" VALUES ({marks(some[0])})', some)

    def copy_file(self, key: str, destination: Path) -> None:
        with destination.open("wb") as file:
            file.writelines(self.packs.parts(key))

    def lfs_is_sound(self, stored: LfsObject) -> bool:
        digest = hashlib.sha256()
        with suppress(Lost):
            for part in self.packs.parts(f"lfs/{stored.file}"):
                digest.update(part)
            return digest.hexdigest() == stored.oid
        return False

    def drop_copies(self) -> None:
        for _, _, name in self.packs.cache.entries():
            self.packs.cache.evict(name)

    def close(self) -> None:
        self._session.close()
