"""Transactions on the SQLite catalog, kept off the event loop."""

import asyncio
import queue
import sqlite3
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import TypeVar

from artifacts_server.errors import Unavailable
from artifacts_server.storage.catalog.transaction import Transaction, connect
from artifacts_server.storage.catalog.writer import Writer

T = TypeVar("T")

READERS = 4


class Catalog:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._listeners: dict[str, set[Callable[[], None]]] = {}
        self.writer = Writer(connect(path), self.wake_listeners)
        self._idle_readers: queue.SimpleQueue[sqlite3.Connection] = queue.SimpleQueue()
        for _ in range(READERS + 1):
            reader = connect(path)
            reader.execute("PRAGMA query_only = ON")
            self._idle_readers.put(reader)
        self._reading = ThreadPoolExecutor(READERS, "catalog-read")
        self._reading_briefly = ThreadPoolExecutor(1, "catalog-brief")

    async def read(self, work: Callable[[Transaction], T]) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._reading, self._read, work)

    async def read_briefly(self, work: Callable[[Transaction], T]) -> T:
        """For the many small reads of git's protocol. On one thread they do not fight over Python's lock."""
        return await asyncio.get_running_loop().run_in_executor(self._reading_briefly, self._read, work)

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
        return await self.writer.submit(work)

    def write_unawaited(self, work: Callable[[Transaction], None]) -> None:
        """For a note about a read, which must go on even when nothing can be written."""
        with suppress(Unavailable):
            self.writer.submit(work, urgent=False).cancel()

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
        self._reading.shutdown()
        self._reading_briefly.shutdown()
        for _ in range(READERS + 1):
            self._idle_readers.get().close()
        self.writer.close()
