"""What the catalog's queries run in."""

import sqlite3
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

RIGHTS = "rights"
"""The topic of any change to what a token covers, or to the repo that a name means."""


def connect(path: Path) -> sqlite3.Connection:
    connection = sqlite3.connect(
        path, timeout=30, isolation_level=None, check_same_thread=False, cached_statements=256
    )
    # Below FULL, WAL mode can lose a committed transaction to a power cut. macOS needs fullfsync too.
    connection.execute("PRAGMA synchronous = FULL")
    connection.execute("PRAGMA fullfsync = ON")
    # What is purged must not stay behind in a free page.
    connection.execute("PRAGMA secure_delete = ON")
    connection.execute("PRAGMA temp_store = MEMORY")
    connection.execute("PRAGMA journal_size_limit = 67108864")
    return connection


class Transaction:
    """One consistent view of the catalog."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection
        self.callbacks: list[Callable[[], None]] = []
        self.topics: set[str] = set()

    def run(self, sql: str, *values: object) -> int:
        """Returns the number of rows changed."""
        return self._connection.execute(sql, values).rowcount

    def run_many(self, sql: str, rows: Iterable[Sequence[object]]) -> None:
        self._connection.executemany(sql, rows)

    def insert(self, sql: str, *values: object) -> int:
        """Returns the new row's generated key."""
        return self._connection.execute(sql, values).lastrowid or 0

    def row(self, sql: str, *values: object) -> Any:
        return self._connection.execute(sql, values).fetchone()

    def rows(self, sql: str, *values: object) -> list[Any]:
        return self._connection.execute(sql, values).fetchall()

    def value(self, sql: str, *values: object) -> Any:
        row = self.row(sql, *values)
        return row[0] if row else None

    def after_commit(self, callback: Callable[[], None]) -> None:
        """Runs on the event loop before the writer is answered, and even if it has left."""
        self.callbacks.append(callback)

    def notify(self, *topics: str) -> None:
        """Wakes whoever is `Catalog.listening`, once the transaction has committed."""
        self.topics.update(topics)
