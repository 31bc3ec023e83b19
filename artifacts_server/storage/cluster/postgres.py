"""The catalog of a cluster.

Each batch of writes holds one lock of the database's, so writes take effect one after another as they do in
SQLite. That is what lets both share every query, and gives events numbers in the order of their commits.
"""

import asyncio
import queue
from collections.abc import Hashable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractAsyncContextManager, suppress
from typing import Any, TypeVar

import psycopg

from artifacts_server.errors import Outage, Unavailable
from artifacts_server.storage.catalog import events
from artifacts_server.storage.catalog.database import Catalog, Work
from artifacts_server.storage.catalog.transaction import RIGHTS, Transaction
from artifacts_server.storage.catalog.writer import Write, Writer
from artifacts_server.storage.cluster.locks import SharedLocks
from artifacts_server.storage.cluster.schema import TAKE_WRITE_LOCK
from artifacts_server.storage.cluster.sessions import (
    AWAY,
    BEGIN_READING,
    END_ABANDONED_WRITES,
    PostgresTransaction,
    Session,
)

T = TypeVar("T")
READERS = 12
# Other servers wait while a batch runs, and past 64 savepoints PostgreSQL slows every reader.
MAX_BATCH = 32
PROBE_SECONDS = 0.2
SILENT_SECONDS = 5


class PostgresCatalog(Catalog):
    is_shared = True
    locks: SharedLocks

    def __init__(self, url: str) -> None:
        super().__init__(READERS)
        self._writing = Session(url, END_ABANDONED_WRITES)
        self.writer = Writer(self._commit, self.wake_listeners, MAX_BATCH, self.turns)
        self.locks = SharedLocks(url)
        self._readers = [Session(url) for _ in range(READERS)]
        self._idle_readers: queue.LifoQueue[Session] = queue.LifoQueue()
        for reader in self._readers:
            self._idle_readers.put(reader)
        self._finishing = ThreadPoolExecutor(READERS, "catalog-finish")
        self._rights_version = self._newest_event = -1

    def _read_now(self, work: Work[T]) -> T:
        session = self._idle_readers.get()

        def read() -> T:
            session.unsent = [BEGIN_READING]
            return work(PostgresTransaction(session))

        try:
            return session.attempt(read)
        finally:
            self._finishing.submit(self._finish_reading, session)  # The caller need not wait for that.

    def _finish_reading(self, session: Session) -> None:
        try:
            with suppress(Unavailable), session.explained():
                if session.is_open and not session.unsent:
                    session.send("COMMIT")
        finally:
            session.unsent = []
            self._idle_readers.put(session)

    def locked_among(self, tx: Transaction, keys: Iterable[Hashable]) -> set[Hashable]:
        return self.locks.held_among(tx, keys)

    def _commit(self, batch: list[Write]) -> None:
        self.writer.end_turn(batch)  # This thread mostly waits for the network.
        try:
            self._writing.attempt(lambda: self._run_all(batch))
            # If the connection is lost here, nobody knows whether it took effect, so it is not tried again.
            with self._writing.explained():
                self._writing.send("COMMIT")
        except Exception as failure:
            is_undone = isinstance(failure.__cause__ or failure, psycopg.Error) and not isinstance(
                failure, Outage
            )
            for write in batch:
                if is_undone and len(batch) > 1:  # Alone, only the write at fault fails.
                    self._commit([write])
                else:
                    write.error, write.succeeded = failure, None

    def _run_all(self, batch: list[Write]) -> None:
        session = self._writing
        session.unsent = [("BEGIN", ()), (TAKE_WRITE_LOCK, ())]
        for write in batch:
            session.unsent.append(("SAVEPOINT write", ()))
            tx = PostgresTransaction(session)
            try:
                write.run(tx)
            except psycopg.Error:
                raise
            except Exception as failure:
                write.error, write.succeeded = failure, None
                if tx.has_written:
                    session.send("ROLLBACK TO write")
        if any(write.succeeded and RIGHTS in write.succeeded.topics for write in batch):
            session.unsent.append(("UPDATE instance SET rights_version = rights_version + 1", ()))

    async def refresh_rights(self) -> None:
        def read() -> Any:
            session = self._idle_readers.get()
            try:
                return session.value("SELECT rights_version FROM instance")
            finally:
                self._idle_readers.put(session)

        version = await asyncio.get_running_loop().run_in_executor(self.threads.executor, read)
        if version != self._rights_version:
            self._rights_version = version
            self.wake_listeners([RIGHTS])

    def try_lock(self, job: str) -> AbstractAsyncContextManager[bool]:
        return self.locks.if_free(job)

    async def probe(self) -> float:
        """Also keeps this server's locks alive, and tells its listeners of other servers' events."""

        def look(tx: Transaction) -> tuple[int, set[str] | None]:
            newest = events.newest(tx)
            if newest == known or known < 0:
                return newest, None if known < 0 else set()
            return newest, events.topics_since(tx, known)

        known, self._newest_event = self._newest_event, -1  # After a failure, every listener is woken.
        try:
            async with asyncio.timeout(SILENT_SECONDS):
                self._newest_event, topics = await self.locks.query(look)
        except TimeoutError:
            for session in (self._writing, self.locks.session, *self._readers):
                session.cut()
            raise Outage(AWAY) from None
        self.wake_listeners(topics)
        return PROBE_SECONDS

    async def empty_log(self) -> bool:
        """Dead rows and the write-ahead log are the database's own to wipe."""
        return False

    async def shrink(self) -> None:
        """That is for the database's autovacuum."""

    def close(self) -> None:
        self.writer.close()
        self.threads.close()
        self._finishing.shutdown()
        self.locks.close()
        for session in (self._writing, *self._readers):
            session.close()
