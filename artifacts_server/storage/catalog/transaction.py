"""What the catalog's queries run in. They are written in the SQL that SQLite and PostgreSQL share."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence, Sized
from typing import Any, TypeVar

T = TypeVar("T")
VALUES_AT_ONCE = 500

RIGHTS = "rights"
"""The topic of any change to what a token covers, or to the repo that a name means."""


class NotReady(Exception):
    """Something slow must come first. The catalog does that outside the transaction, and begins it again."""

    def __init__(self, prepare: Callable[[], None]) -> None:
        self.prepare = prepare


def marks(values: Sized) -> str:
    """For `IN (...)` and `VALUES (...)`. PostgreSQL has no empty list."""
    return ", ".join("?" * len(values)) or "NULL"


def batches(values: Sequence[T]) -> Iterator[Sequence[T]]:
    """Each is short enough for one statement."""
    return (values[start : start + VALUES_AT_ONCE] for start in range(0, len(values), VALUES_AT_ONCE))


class Transaction(ABC):
    """One consistent view of the catalog."""

    is_sqlite: bool

    def __init__(self) -> None:
        self.callbacks: list[Callable[[], None]] = []
        self.topics: set[str] = set()

    @abstractmethod
    def run(self, sql: str, *values: object) -> None:
        """Nothing waits for it, so it may travel with the next statement."""

    @abstractmethod
    def run_many(self, sql: str, rows: Iterable[Sequence[object]]) -> None: ...

    @abstractmethod
    def change(self, sql: str, *values: object) -> int:
        """Returns the number of rows changed."""

    @abstractmethod
    def insert(self, key: str, sql: str, *values: object) -> int:
        """Returns what the new row was given for its column `key`."""

    @abstractmethod
    def row(self, sql: str, *values: object) -> Any: ...

    @abstractmethod
    def rows(self, sql: str, *values: object) -> list[Any]: ...

    def value(self, sql: str, *values: object) -> Any:
        row = self.row(sql, *values)
        return row[0] if row else None

    def among(self, query: str) -> str:
        """`IN (query)`, where the query runs once and its results are looked up."""
        return f"IN ({query})"

    def after_commit(self, callback: Callable[[], None]) -> None:
        """Runs on the event loop before the writer is answered, and even if it has left."""
        self.callbacks.append(callback)

    def notify(self, *topics: str) -> None:
        """Wakes whoever is `Catalog.listening`, once the transaction has committed."""
        self.topics.update(topics)
