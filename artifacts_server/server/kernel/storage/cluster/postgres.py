"""The catalog of a cluster.

A rare write holds the catalog's lock alone, so it takes effect as it would in SQLite. Frequent writes share
that lock, and overlap: see `optimistic.py`.
"""

import asyncio
import queue
import time
from collections.abc import Hashable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractAsyncContextManager, contextmanager, suppress
from functools import partial
from typing import Any, TypeVar

import psycopg

from artifacts_server.common.batcher import Batcher
from artifacts_server.common.concurrency import logged_failure
from artifacts_server.errors import Outage, Unavailable
from artifacts_server.server.kernel.catalog import events
from artifacts_server.server.kernel.catalog.database import Catalog, Work, when_ready
from artifacts_server.server.kernel.catalog.transaction import RIGHTS, NeedsLock, Transaction
from artifacts_server.server.kernel.catalog.writer import (
    MAX_WAITING_WRITES,
    PATIENCE_SECONDS,
    Write,
    Writer,
    on_loop,
)
from artifacts_server.server.kernel.storage.cluster.joining import TAKE_WRITE_LOCK, TRY_DELETION_LOCK
from artifacts_server.server.kernel.storage.cluster.locks import SharedLocks
from artifacts_server.server.kernel.storage.cluster.optimistic import WHOLE, OptimisticTransaction
from artifacts_server.server.kernel.storage.cluster.sessions import (
    ABANDONED_SECONDS,
    AWAY,
    BEGIN_READING,
    IDLE_TRANSACTIONS,
    PATIENT_SECONDS,
    PostgresTransaction,
    Session,
)

T = TypeVar("T")
READERS = 12
FREQUENT_WRITERS = 4
# A frequent write that has lost this many races takes the lock, and so cannot lose another.
ATTEMPTS = 4
# Other servers wait while a batch runs, and past 64 savepoints PostgreSQL slows every reader.
MAX_BATCH = 32
PROBE_SECONDS = 0.2
SILENT_SECONDS = 5
_IS_READ_ONLY = "SELECT current_setting('transaction_read_only') = 'on'"
# PostgreSQL does not say when a wait began, so the probes note when they first saw each.
_WAITING_FOR_STANDBY = (
    "SELECT pid, query_start FROM pg_stat_activity WHERE wait_event = 'SyncRep' "
    "AND current_setting('synchronous_standby_names') != ''"
)


class _TakesNoWrites(Exception):
    pass


class _Pool:
    """One connection for each thread. The one that was used last is used next."""

    def __init__(self, url: str, size: int) -> None:
        self.sessions = [Session(url) for _ in range(size)]
        self.idle: queue.LifoQueue[Session] = queue.LifoQueue()
        for session in self.sessions:
            self.idle.put(session)

    @contextmanager
    def borrowed(self) -> Iterator[Session]:
        session = self.idle.get()
        try:
            yield session
        finally:
            self.idle.put(session)


class PostgresCatalog(Catalog):
    is_shared = True
    locks: SharedLocks

    def __init__(self, url: str) -> None:
        super().__init__(READERS)
        self._writing = Session(url)
        self.writer = Writer(self._commit, self.wake_listeners, MAX_BATCH, self.writer_priority)
        self.locks = SharedLocks(url)
        self._readers, self._frequent = _Pool(url, READERS), _Pool(url, FREQUENT_WRITERS)
        self._frequent_threads = ThreadPoolExecutor(FREQUENT_WRITERS, "catalog-frequent")
        self._rights, self._rights_thread = Session(url), ThreadPoolExecutor(1, "catalog-rights")
        self._rights_queries = Batcher(self._ask_for_rights, MAX_WAITING_WRITES)
        self._sessions = [self._writing, self._rights, *self._readers.sessions, *self._frequent.sessions]
        self._notes: list[Work[None]] = []
        self._noting: asyncio.Task[None] | None = None
        self._finishing = ThreadPoolExecutor(READERS, "catalog-finish")
        self._rights_version = self._newest_event = -1
        self._waiting_since: dict[Any, float] = {}

    def _read_now(self, work: Work[T]) -> T:
        session = self._readers.idle.get()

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
            self._readers.idle.put(session)

    def locked_among(self, tx: Transaction, keys: Iterable[Hashable]) -> set[Hashable]:
        return self.locks.held_among(tx, keys)

    def require_unlocked(self, tx: Transaction, key: Hashable) -> None:
        self.locks.require_free(tx, key)

    def may_delete_files(self, tx: Transaction) -> bool:
        return bool(tx.value(TRY_DELETION_LOCK))

    async def write_frequent(self, work: Work[T], *, count: int = 1) -> T:
        with suppress(NeedsLock):
            return await when_ready(partial(self._submit_frequent, count=count), work)
        return await self.write(work, count=count)

    def _submit_frequent(self, work: Work[T], count: int) -> "asyncio.Future[T]":
        write = Write(work, asyncio.get_running_loop().create_future(), count)

        def commit() -> None:
            try:
                with self._frequent.borrowed() as session:
                    if not any(self._try_frequent(session, write) for _ in range(ATTEMPTS)):
                        raise NeedsLock
            except Exception as failure:
                write.error, write.succeeded = failure, None
            on_loop([write], self.writer.answer, [write])

        self._frequent_threads.submit(commit)
        return write.done

    def _try_frequent(self, session: Session, write: Write) -> bool:
        """Tries a write optimistically, and returns False if it lost a race as a whole."""

        def plan() -> OptimisticTransaction:
            tx = OptimisticTransaction(session)
            try:
                write.run(tx)
                if not tx.has_read:  # Only by using a connection is it known to be alive.
                    session.send("SELECT 1")
            except Exception:
                tx.undo(everything=True)
                raise
            return tx

        tx = session.attempt(plan)
        # If the connection is lost here, nobody knows whether it took effect, so it is not tried again.
        with session.explained():
            applied = tx.apply()
        self.seconds_locked["keys"] += applied.under_keys
        self.seconds_locked["tail"] += applied.under_tail
        tx.undo(everything=WHOLE in tx.lost)
        return WHOLE not in tx.lost

    def write_unawaited(self, work: Work[None]) -> None:
        if len(self._notes) < MAX_WAITING_WRITES:
            self._notes.append(work)
        if not self._noting or self._noting.done():
            self._noting = asyncio.create_task(self._write_notes())

    async def _write_notes(self) -> None:
        def write_all(tx: Transaction, notes: list[Work[None]]) -> None:
            for number, note in enumerate(notes, 1):
                with tx.part(number):
                    note(tx)

        while self._notes:
            await asyncio.sleep(PATIENCE_SECONDS)
            notes, self._notes = self._notes, []
            with logged_failure("noting reads"):
                await self.write_frequent(partial(write_all, notes=notes), count=len(notes))

    def _commit(self, batch: list[Write]) -> None:
        self.writer.end_priority()  # This thread mostly waits for the network.
        # A batch that was too slow for the database the first time is given longer.
        patience, started = iter([ABANDONED_SECONDS, PATIENT_SECONDS]), time.monotonic()
        try:
            self._writing.attempt(lambda: self._writing.connection)  # Only an open connection gets two tries.
            self._writing.attempt(lambda: self._run_all(batch, next(patience)))
            # If the connection is lost here, nobody knows whether it took effect, so it is not tried again.
            with self._writing.explained():
                self._writing.send("COMMIT")
            self.seconds_locked["all"] += time.monotonic() - started
        except Exception as failure:
            is_undone = isinstance(failure.__cause__ or failure, psycopg.Error) and not isinstance(
                failure, Outage
            )
            for write in batch:
                if is_undone and len(batch) > 1:  # Alone, only the write at fault fails.
                    self._commit([write])
                else:
                    write.error, write.succeeded = failure, None

    def _run_all(self, batch: list[Write], patience: int) -> None:
        session = self._writing
        session.unsent = [
            ("BEGIN", ()),
            (f"SET LOCAL {IDLE_TRANSACTIONS} = '{patience}s'", ()),
            (TAKE_WRITE_LOCK, ()),
        ]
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
        """Looks for a change of rights. Requests share the next query that starts after they arrive."""
        await self._rights_queries.submit(None)

    async def _ask_for_rights(self, waiting: list[None]) -> list[None]:
        version = await asyncio.get_running_loop().run_in_executor(
            self._rights_thread, self._rights.value, "SELECT rights_version FROM instance"
        )
        if version != self._rights_version:
            self._rights_version = version
            self.wake_listeners([RIGHTS])
        return waiting

    def try_lock(self, job: str) -> AbstractAsyncContextManager[bool]:
        return self.locks.if_free(job)

    async def probe(self) -> float:
        """Checks that the database takes writes, and returns the seconds until the next probe.

        It also keeps this server's locks alive, and tells its listeners of other servers' events.
        """

        def look(tx: Transaction) -> tuple[int, set[str] | None]:
            is_read_only, waiting, newest = tx.together(
                lambda: (tx.value(_IS_READ_ONLY), tx.rows(_WAITING_FOR_STANDBY), events.newest(tx))
            )
            now = time.monotonic()
            self._waiting_since = {each: self._waiting_since.get(each, now) for each in waiting}
            if is_read_only or now - min(self._waiting_since.values(), default=now) > SILENT_SECONDS:
                obstacle = (
                    "it is read-only, as a standby is"
                    if is_read_only
                    else "its commits wait for a synchronous standby"
                )
                self.locks.session.close()
                raise _TakesNoWrites(obstacle)
            if newest == known or known < 0:
                return newest, None if known < 0 else set()
            return newest, events.topics_since(tx, known)

        known, self._newest_event = self._newest_event, -1  # After a failure, every listener is woken.
        try:
            async with asyncio.timeout(SILENT_SECONDS):
                self._newest_event, topics = await self.locks.query(look)
        except (TimeoutError, _TakesNoWrites) as cause:
            for session in (self.locks.session, *self._sessions):  # Their successors may find another host.
                session.cut()
            raise Outage(AWAY) from cause if isinstance(cause, _TakesNoWrites) else None
        self.wake_listeners(topics)
        return PROBE_SECONDS

    async def empty_log(self) -> bool:
        """Does nothing: dead rows and the write-ahead log are the database's own to wipe."""
        return False

    async def shrink(self) -> None:
        """Does nothing: that is the job of the database's autovacuum."""

    def close(self) -> None:
        self.writer.close()
        self.threads.close()
        for threads in (self._finishing, self._frequent_threads, self._rights_thread):
            threads.shutdown()
        self.locks.close()
        for session in self._sessions:
            session.close()
