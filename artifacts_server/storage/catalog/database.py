"""Transactions on the SQLite catalog, kept off the event loop."""

import asyncio
import queue
import sqlite3
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from artifacts_server.errors import Unavailable

T = TypeVar("T")

READERS = 4
MAX_WAITING_WRITES = 4096
MAX_BATCH = 256
RIGHTS = "rights"
"""The topic of any change to what a token covers, or to the repo that a name means."""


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


@dataclass
class _Write:
    work: Callable[[Transaction], Any]
    done: "asyncio.Future[Any]"
    result: Any = None
    error: Exception | None = None
    succeeded: Transaction | None = None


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


class Catalog:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._writer = connect(path)
        self._idle_readers: queue.SimpleQueue[sqlite3.Connection] = queue.SimpleQueue()
        for _ in range(READERS):
            reader = connect(path)
            reader.execute("PRAGMA query_only = ON")
            self._idle_readers.put(reader)
        self._reading = ThreadPoolExecutor(READERS, "catalog-read")
        self._writes: queue.SimpleQueue[_Write | None] = queue.SimpleQueue()
        self.writes = self.commits = 0
        self._listeners: dict[str, set[Callable[[], None]]] = {}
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
        """Return once `work` is synced to disk. It may be rerun, so it must act only through `tx`."""
        return await self._submit(work)

    def write_unawaited(self, work: Callable[[Transaction], None]) -> None:
        """For a note about a read, which must go on even when nothing can be written."""
        with suppress(Unavailable):
            self._submit(work).cancel()

    def _submit(self, work: Callable[[Transaction], T]) -> "asyncio.Future[T]":
        if self._writes.qsize() >= MAX_WAITING_WRITES:
            raise Unavailable("the server is busy: too many writes are waiting")
        done: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        self._writes.put(_Write(work, done))
        return done

    def listen(self, topic: str, wake: Callable[[], None]) -> None:
        self._listeners.setdefault(topic, set()).add(wake)

    @contextmanager
    def listening(self, topic: str) -> Iterator[asyncio.Event]:
        heard = asyncio.Event()
        self.listen(topic, heard.set)
        try:
            yield heard
        finally:
            self._listeners[topic].remove(heard.set)
            if not self._listeners[topic]:
                del self._listeners[topic]

    def wake_listeners(self, topics: Iterable[str] | None = None) -> None:
        for topic in self._listeners if topics is None else topics:
            for wake in self._listeners.get(topic, ()):
                wake()

    async def empty_log(self) -> bool:
        """Wait for older readers, and wipe the write-ahead log. False if one stays, as a backup does."""

        def truncate() -> bool:
            with closing(connect(self._path)) as connection:
                connection.execute("PRAGMA busy_timeout = 500")  # Writers wait meanwhile.
                return any(
                    not connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0] for _ in range(10)
                )

        return await asyncio.to_thread(truncate)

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
            with suppress(RuntimeError):  # The loop has ended, and nobody waits for these.
                first.done.get_loop().call_soon_threadsafe(self._answer, batch)

    def _commit(self, batch: list[_Write], *, guarded: bool = False) -> None:
        """Writers that arrive together share one transaction, and so one fsync."""
        try:
            self._writer.execute("BEGIN IMMEDIATE")
            if all(self._attempt(write, guarded) for write in batch):
                self._writer.execute("COMMIT")
                return
            self._writer.rollback()
            if len(batch) > 1:
                self._commit(batch, guarded=True)
        except sqlite3.Error as failure:
            self._writer.rollback()
            if len(batch) == 1:
                batch[0].error, batch[0].succeeded = _explain(failure), None
                return
            # SQLite gave up the whole transaction. Alone, only the write at fault fails.
            for write in batch:
                self._commit([write])

    def _attempt(self, write: _Write, guarded: bool) -> bool:
        """False if it failed halfway. Savepoints would prevent that, but copy every page that is touched."""
        tx, changes = Transaction(self._writer), self._writer.total_changes
        if guarded:
            self._writer.execute("SAVEPOINT write")
        try:
            write.result, write.error, write.succeeded = write.work(tx), None, tx
        except Exception as failure:
            if not self._writer.in_transaction:
                raise sqlite3.OperationalError(str(failure)) from failure
            write.error, write.succeeded = _explain(failure), None
            if not guarded:
                return self._writer.total_changes == changes and not isinstance(failure, sqlite3.Error)
            self._writer.execute("ROLLBACK TO write")
        if guarded:
            self._writer.execute("RELEASE write")
        return True

    def _answer(self, batch: list[_Write]) -> None:
        self.writes += len(batch)
        self.commits += 1
        for write in batch:
            if write.succeeded:
                for callback in write.succeeded.callbacks:
                    callback()
                self.wake_listeners(write.succeeded.topics)
            if write.done.cancelled():
                continue
            if write.error:
                write.done.set_exception(write.error)
            else:
                write.done.set_result(write.result)


def _explain(failure: Exception) -> Exception:
    if isinstance(failure, sqlite3.OperationalError):
        return Unavailable(f"the catalog could not be written: {failure}")
    return failure
