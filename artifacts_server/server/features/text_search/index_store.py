"""What the index process writes to, and the text index of one machine."""

import sqlite3
import threading
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from pathlib import Path

from artifacts_server.common import defaults
from artifacts_server.errors import CannotStart
from artifacts_server.server.kernel.catalog.transaction import Transaction
from artifacts_server.server.kernel.storage.sqlite.database import (
    SqliteTransaction,
    connect,
    explained,
)

# Raise it when runs get other terms or the tables change, and every server builds its index anew.
# A cluster needs a migration that empties `run_texts` and queues every run.
FORMAT = 2
MERGED_PAGES = 500
WIPE_WAIT_MS = 5000

_SCHEMA = """
    PRAGMA journal_mode = WAL;
    CREATE VIRTUAL TABLE run_texts USING fts5 (
        terms, tokenize = "ascii tokenchars '.'", detail = none, columnsize = 0
    );
    CREATE TABLE run_texts_progress (seq INTEGER NOT NULL, instance TEXT NOT NULL, format INTEGER NOT NULL);
"""


class IndexStore(ABC):
    """The storage of the text index. Several threads may use it at once."""

    @abstractmethod
    def locked_write(self) -> AbstractContextManager[Transaction]:
        """Opens a durable write under the index's lock. One runs at a time, on all servers together."""

    @abstractmethod
    def wipe(self) -> bool:
        """Takes what was removed off the disk. Returns False if a reader has kept some of it there."""

    @abstractmethod
    def close(self) -> None: ...


def prepare_file(state: Path) -> None:
    """Makes a new index file, unless the present one belongs to this catalog and is no newer than it."""
    file = defaults.search_file(state)
    with closing(connect(defaults.catalog_file(state))) as catalog:
        instance = SqliteTransaction(catalog).value("SELECT id FROM instance")
        newest = SqliteTransaction(catalog).value("SELECT seq FROM sqlite_sequence WHERE name = 'runs'") or 0
    file.touch(mode=0o600)
    with suppress(sqlite3.DatabaseError), closing(connect(file)) as index:
        sql = (
            "SELECT 1 FROM run_texts_progress WHERE instance = ? AND format = ? AND seq <= ? "
            "AND NOT EXISTS (SELECT 1 FROM run_texts WHERE rowid > ?)"
        )
        if index.execute(sql, (instance, FORMAT, newest, newest)).fetchone():
            return
    for each in state.glob(f"{file.name}*"):
        each.unlink()
    file.touch(mode=0o600)
    try:
        with closing(connect(file)) as index:
            index.executescript(_SCHEMA)
            index.execute("INSERT INTO run_texts_progress VALUES (0, ?, ?)", (instance, FORMAT))
    except sqlite3.Error as failure:
        raise CannotStart(f"cannot make the search index {file}: {failure}") from None


class SearchFile(IndexStore):
    """The text index of one machine, in a SQLite file of its own."""

    def __init__(self, state: Path) -> None:
        self._writing = connect(defaults.search_file(state))
        self._writing.execute(f"PRAGMA busy_timeout = {WIPE_WAIT_MS}")
        self._writing_lock = threading.Lock()

    @contextmanager
    def locked_write(self) -> Iterator[Transaction]:
        with self._writing_lock, explained("the search index"), self._writing:
            self._writing.execute("BEGIN IMMEDIATE")
            yield SqliteTransaction(self._writing)

    def wipe(self) -> bool:
        """Merges the index's segments and empties its log, since both keep a removed run's terms."""
        pages, has_merged = -MERGED_PAGES, True
        while has_merged:
            with self.locked_write() as tx:
                before = self._writing.total_changes
                tx.run("INSERT INTO run_texts (run_texts, rank) VALUES ('merge', ?)", pages)
                pages, has_merged = MERGED_PAGES, self._writing.total_changes - before > 1
        with self._writing_lock, explained("the search index"):
            return not self._writing.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]

    def close(self) -> None:
        self._writing.close()
