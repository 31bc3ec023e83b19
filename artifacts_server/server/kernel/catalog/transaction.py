"""What the catalog's queries run in. They are written in the SQL that SQLite and PostgreSQL share."""

import glob
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence, Sized
from contextlib import AbstractContextManager, nullcontext
from typing import Any, TypeVar

T = TypeVar("T")
Rows = Sequence[Sequence[object]]
VALUES_AT_ONCE = 500
# With at most 30 columns, that is within the values that a statement may have in either database.
ROWS_AT_ONCE = 1024

RIGHTS = "rights"
"""The topic of any change to what a token covers, or to the repo that a name means."""


class NotReady(Exception):
    """Something slow must come first. The catalog does that outside the transaction, and begins it again."""

    def __init__(self, prepare: Callable[[], None]) -> None:
        self.prepare = prepare


class NeedsLock(Exception):
    """An optimistic transaction cannot do this work, so it is begun again under the catalog's lock."""


def marks(values: Sized) -> str:
    """Makes the placeholders for `IN (...)` or `VALUES (...)`. PostgreSQL has no empty list, hence NULL."""
    return ", ".join("?" * len(values)) or "NULL"


def batches(values: Sequence[T], size: int = VALUES_AT_ONCE) -> Iterator[Sequence[T]]:
    """Splits values into slices that are each short enough for one statement."""
    return (values[start : start + size] for start in range(0, len(values), size))


class Transaction(ABC):
    """One consistent view of the catalog."""

    is_sqlite: bool
    is_optimistic = False
    """Whether it reads with no lock, and keeps its writes until the end: see `Catalog.write_frequent`."""
    or_fail = ""
    """The clause that follows INSERT or UPDATE in a statement that changes many rows."""

    def __init__(self) -> None:
        self.callbacks: list[Callable[[], None]] = []
        self.undos: list[Callable[[], None]] = []
        self.topics: set[str] = set()
        self.lost: set[int] = set()
        """The parts whose guards failed, once it has ended."""

    @abstractmethod
    def run(self, sql: str, *values: object) -> None:
        """Runs a statement with no result. Nothing waits for it, so it may travel with the next one."""

    @abstractmethod
    def run_many(self, sql: str, rows: Iterable[Sequence[object]]) -> None: ...

    @abstractmethod
    def change(self, sql: str, *values: object) -> int:
        """Runs a statement, and returns the number of rows that it changed."""

    @abstractmethod
    def row(self, sql: str, *values: object) -> Any: ...

    @abstractmethod
    def rows(self, sql: str, *values: object) -> list[Any]: ...

    @abstractmethod
    def _as_query(self, rows: Rows) -> tuple[str, list[object]]:
        """Builds a query that gives these rows, and returns it with its values."""

    @abstractmethod
    def _insert_numbered(self, key: str, sql: str, values: list[object], count: int) -> Iterable[int]: ...

    # Each of the next five is one statement for up to ROWS_AT_ONCE rows, and none for none.

    def rows_given(self, given: Rows, sql: str) -> list[Any]:
        """Runs a query that reads the table `given`, whose columns are `column1`, `column2` and so on."""
        found = []
        for start in range(0, len(given), ROWS_AT_ONCE):
            query, values = self._as_query(given[start : start + ROWS_AT_ONCE])
            found += self.rows(f"WITH given AS ({query}) {sql}", *values)
        return found

    def rows_with(self, given: Rows, sql: str, *values: object) -> list[Any]:
        """Runs one query that reads all of `given`, which has from 1 to ROWS_AT_ONCE rows."""
        query, own = self._as_query(given)
        return self.rows(f"WITH given AS ({query}) {sql}", *own, *values)

    def run_given(self, given: Rows, sql: str) -> None:
        for start in range(0, len(given), ROWS_AT_ONCE):
            query, values = self._as_query(given[start : start + ROWS_AT_ONCE])
            self.run(f"WITH given AS ({query}) {sql}", *values)

    def insert_all(self, into: str, rows: Rows, on_conflict: str = "") -> None:
        for start in range(0, len(rows), ROWS_AT_ONCE):
            query, values = self._as_query(rows[start : start + ROWS_AT_ONCE])
            self.run(f"INSERT{self.or_fail} INTO {into} {query} {on_conflict}", *values)

    def insert_numbered(self, key: str, into: str, rows: Rows) -> list[int]:
        """Inserts rows, and returns the number that each was given in its column `key`."""
        numbers: list[int] = []
        for start in range(0, len(rows), ROWS_AT_ONCE):
            query, values = self._as_query(some := rows[start : start + ROWS_AT_ONCE])
            numbers += self._insert_numbered(
                key, f"INSERT{self.or_fail} INTO {into} {query}", values, len(some)
            )
        return numbers

    def value(self, sql: str, *values: object) -> Any:
        row = self.row(sql, *values)
        return row[0] if row else None

    def holding(self, column: str, text: str) -> tuple[str, str]:
        """Gives the SQL that finds a text in any case, and its value. SQL's own `lower` knows only ASCII."""

        def cases(letter: str) -> str:
            if (
                len(found := {each for each in (letter, letter.lower(), letter.upper()) if len(each) == 1})
                > 1
            ):
                return f"[{''.join(found)}]"
            return glob.escape(letter) if self.is_sqlite else re.escape(letter)

        pattern = "".join(map(cases, text))
        return (f"({column}) GLOB ?", f"*{pattern}*") if self.is_sqlite else (f"({column}) ~ ?", pattern)

    def among(self, query: str) -> str:
        """Builds `IN (query)`, in a form where the query runs once and its results are looked up."""
        return f"IN ({query})"

    def together(self, work: Callable[[], T]) -> T:
        """Runs reads that do not depend on each other in one round trip. `work` may run twice."""
        return work()

    # These matter only in an optimistic transaction. In any other, no two writes overlap.

    def lock(self, *keys: Hashable) -> None:  # noqa: B027
        """Makes frequent writes that name the same key take effect one after another."""

    def in_order(self) -> AbstractContextManager[None]:
        """Puts the writes inside last, under the tail lock. It is for logs, and for shared counters."""
        return nullcontext()

    def part(self, number: int) -> AbstractContextManager[None]:
        """Groups writes that are left out if a guard among them fails. The other parts go on."""
        return nullcontext()

    def unguarded(self) -> AbstractContextManager[None]:
        """Exempts the reads inside from being checked again, for work that has guards of its own."""
        return nullcontext()

    def guard(self, given: Rows, fault: str) -> None:  # noqa: B027
        """Fails the part if the condition `fault` holds for a row of `given`.

        It is tested under the locks, before any write. Inside `in_order` it is tested in its place instead,
        and its failure undoes every part.
        """

    def if_lost(self, number: int, undo: Callable[[], None]) -> None:
        """Registers the undoing of what a part did outside the transaction, in case it fails or restarts."""
        self.undos.append(undo)

    def after_commit(self, callback: Callable[[], None]) -> None:
        """Has the event loop run a callback before the caller is answered, even if it has left."""
        self.callbacks.append(callback)

    def notify(self, *topics: str) -> None:
        """Wakes whoever is `Catalog.listening`, once the transaction has committed."""
        self.topics.update(topics)
