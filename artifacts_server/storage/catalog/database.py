"""Transactions on the SQLite catalog, kept off the event loop."""

import asyncio
import queue
import sqlite3
import threading
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from artifacts_server.errors import Unavailable

T = TypeVar("T")

READERS = 4
MAX_WAITING_WRITES = 4096
MAX_BATCH = 256


class Transaction:
    """One consistent view of the catalog."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection
        self.callbacks: list[Callable[[], None]] = []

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


@dataclass
class _Write:
    work: Callable[[Transaction], Any]
    done: "asyncio.Future[Any]"
    result: Any = None
    error: Exception | None = None
    callbacks: list[Callable[[], None]] = field(default_factory=list)


def connect(path: Path) -> sqlite3.Connection:
    connection = sqlite3.connect(path, isolation_level=None, check_same_thread=False, cached_statements=256)
    # Below FULL, WAL mode can lose a committed transaction to a power cut. macOS needs fullfsync too.
    connection.execute("PRAGMA synchronous = FULL")
    connection.execute("PRAGMA fullfsync = ON")
    connection.execute("PRAGMA temp_store = MEMORY")
    connection.execute("PRAGMA journal_size_limit = 67108864")
    return connection


class Catalog:
    def __init__(self, path: Path) -> None:
        self._writer = connect(path)
        self._idle_readers: queue.SimpleQueue[sqlite3.Connection] = queue.SimpleQueue()
        for _ in range(READERS):
            reader = connect(path)
            reader.execute("PRAGMA query_only = ON")
            self._idle_readers.put(reader)
        self._reading = ThreadPoolExecutor(READERS, "catalog-read")
        self._writes: queue.SimpleQueue[_Write | None] = queue.SimpleQueue()
        self._writing = threading.Thread(target=self._write_until_closed, name="catalog-write", daemon=True)
        self._writing.start()

    async def read(self, work: Callable[[Transaction], T]) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._reading, self._read, work)

    def _read(self, work: Callable[[Transaction], T]) -> T:
        connection = self._idle_readers.get()
        try:
            connection.execute("BEGIN")
            return work(Transaction(connection))
        finally:
            connection.rollback()
            self._idle_readers.put(connection)

    async def write(self, work: Callable[[Transaction], T]) -> T:
        """Return once `work` is synced to disk. It may run twice, so it must act only through `tx`."""
        if self._writes.qsize() >= MAX_WAITING_WRITES:
            raise Unavailable("the server is busy: too many writes are waiting")
        done: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        self._writes.put(_Write(work, done))
        return await done

    def close(self) -> None:
        self._writes.put(None)
        self._writing.join()
        self._reading.shutdown()
        for _ in range(READERS):
            self._idle_readers.get().close()
        self._writer.close()

    def _write_until_closed(self) -> None:
        while first := self._writes.get():
            batch = [first]
            while len(batch) < MAX_BATCH and not self._writes.empty():
                if (write := self._writes.get()) is None:
                    self._writes.put(None)
                    break
                batch.append(write)
            self._commit(batch)
            first.done.get_loop().call_soon_threadsafe(_answer, batch)

    def _commit(self, batch: list[_Write]) -> None:
        """Writers that arrive together share one transaction, and so one fsync."""
        try:
            self._writer.execute("BEGIN IMMEDIATE")
            for write in batch:
                self._attempt(write)
            self._writer.execute("COMMIT")
        except sqlite3.Error as failure:
            self._writer.rollback()
            if len(batch) == 1:
                batch[0].error, batch[0].callbacks = _explain(failure), []
                return
            # SQLite gave up the whole transaction. Alone, only the write at fault fails.
            for write in batch:
                self._commit([write])

    def _attempt(self, write: _Write) -> None:
        tx = Transaction(self._writer)
        self._writer.execute("SAVEPOINT write")
        try:
            write.result, write.error, write.callbacks = write.work(tx), None, tx.callbacks
        except Exception as failure:
            if not self._writer.in_transaction:
                raise sqlite3.OperationalError(str(failure)) from failure
            self._writer.execute("ROLLBACK TO write")
            write.error, write.callbacks = _explain(failure), []
        self._writer.execute("RELEASE write")


def _explain(failure: Exception) -> Exception:
    if isinstance(failure, sqlite3.OperationalError):
        return Unavailable(f"the catalog could not be written: {failure}")
    return failure


def _answer(batch: list[_Write]) -> None:
    for write in batch:
        for callback in write.callbacks:
            callback()
        if write.done.cancelled():
            continue
        if write.error:
            write.done.set_exception(write.error)
        else:
            write.done.set_result(write.result)
