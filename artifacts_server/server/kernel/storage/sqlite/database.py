"""The catalog of one machine."""

import asyncio
import queue
import sqlite3
import threading
from collections.abc import Awaitable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractAsyncContextManager, contextmanager, nullcontext
from functools import cache
from itertools import chain
from pathlib import Path
from typing import Any, TypeVar

from artifacts_server.common import defaults
from artifacts_server.common.batcher import Batcher
from artifacts_server.common.concurrency import KeyedLocks
from artifacts_server.errors import Unavailable
from artifacts_server.server.kernel.catalog.database import Catalog, Work
from artifacts_server.server.kernel.catalog.transaction import Rows, Transaction, marks
from artifacts_server.server.kernel.catalog.writer import Write, Writer
from artifacts_server.server.kernel.storage.work_folder import FULL

T = TypeVar("T")
READERS = 4
MAX_BATCH = 256
BRIEF_READS_AT_ONCE = 32
BUSY_SECONDS = 30
INCREMENTAL = 2
# So few free pages are soon used again.
SPARE_PAGES = 256
PAGES_PER_TRANSACTION = 256


def connect(path: Path) -> sqlite3.Connection:
    connection = sqlite3.connect(
        path, timeout=BUSY_SECONDS, isolation_level=None, check_same_thread=False, cached_statements=512
    )
    # Below FULL, WAL mode can lose a committed transaction to a power cut. macOS needs fullfsync too.
    connection.execute("PRAGMA synchronous = FULL")
    connection.execute("PRAGMA fullfsync = ON")
    # What is purged must not stay behind in a free page.
    connection.execute("PRAGMA secure_delete = ON")
    connection.execute("PRAGMA temp_store = MEMORY")
    connection.execute("PRAGMA journal_size_limit = 67108864")
    return connection


def connect_reader(state: Path) -> sqlite3.Connection:
    """Opens a read-only connection that sees the text index's tables too."""
    reader = connect(defaults.catalog_file(state))
    reader.execute("ATTACH ? AS search", [str(defaults.search_file(state))])
    reader.execute("PRAGMA query_only = ON")
    return reader


@cache
def _first_rows(width: int, count: int) -> str:
    return f"SELECT * FROM (VALUES {', '.join([f'({marks(range(width))})'] * count)}) LIMIT ?"


class SqliteTransaction(Transaction):
    is_sqlite = True
    # A failure undoes the whole write anyway, and this spares SQLite a copy of each page that it changes.
    or_fail = " OR FAIL"

    def __init__(self, connection: sqlite3.Connection) -> None:
        super().__init__()
        self._connection = connection

    def run(self, sql: str, *values: object) -> None:
        self._connection.execute(sql, values)

    def run_many(self, sql: str, rows: Iterable[Sequence[object]]) -> None:
        self._connection.executemany(sql, rows)

    def change(self, sql: str, *values: object) -> int:
        return self._connection.execute(sql, values).rowcount

    def _as_query(self, rows: Rows) -> tuple[str, list[object]]:
        """Makes a query of the rows, padded to a power of two so that few statements need be prepared."""
        width, padded = len(rows[0]), 1 << (len(rows) - 1).bit_length()
        values = [*chain.from_iterable(rows), *[0] * (width * (padded - len(rows))), len(rows)]
        return _first_rows(width, padded), values

    def _insert_numbered(self, key: str, sql: str, values: list[object], count: int) -> Iterable[int]:
        last = self._connection.execute(sql, values).lastrowid or 0
        return range(last - count + 1, last + 1)

    def row(self, sql: str, *values: object) -> Any:
        return self._connection.execute(sql, values).fetchone()

    def rows(self, sql: str, *values: object) -> list[Any]:
        return self._connection.execute(sql, values).fetchall()


class SqliteCatalog(Catalog):
    is_shared = False

    def __init__(self, state: Path, most_log_bytes: int) -> None:
        """Keeps the log within `most_log_bytes`, so that a full disk's reserve has room to empty it."""
        super().__init__(READERS)
        self._writing = connect(defaults.catalog_file(state))
        # Writers wait for each checkpoint, and a rarer one copies the busiest pages only once.
        self._writing.execute(f"PRAGMA wal_autocheckpoint = {min(10_000, most_log_bytes >> 12)}")
        # The size is in KiB. It holds a full batch's pages, and more would only repeat the system's cache.
        self._writing.execute("PRAGMA cache_size = -8000")
        self._writing_lock = threading.Lock()
        self.writer = Writer(self._commit_under_lock, self.wake_listeners, MAX_BATCH, self.writer_priority)
        self.locks = KeyedLocks()
        self._idle_readers: queue.SimpleQueue[sqlite3.Connection] = queue.SimpleQueue()
        for _ in range(READERS + 1):
            self._idle_readers.put(connect_reader(state))
        self._reading_briefly = ThreadPoolExecutor(1, "catalog-brief")
        self._brief_reads = Batcher(self._read_together, BRIEF_READS_AT_ONCE)

    def _read_briefly(self, work: Work[T]) -> Awaitable[T]:
        return self._brief_reads.submit(work)

    async def _read_together(self, works: list[Work[Any]]) -> list[Any]:
        """Runs brief reads as one batch on one thread, so that they do not fight over the GIL."""

        def read_all(tx: Transaction) -> list[Any]:
            outcomes = []
            for work in works:
                try:
                    outcomes.append(work(tx))
                except Exception as failure:
                    outcomes.append(failure)
            return outcomes

        end_priority = self.writer_priority.begin()
        try:
            return await asyncio.get_running_loop().run_in_executor(
                self._reading_briefly, self._read_now, read_all
            )
        finally:
            end_priority()

    def _read_now(self, work: Work[T]) -> T:
        connection = self._idle_readers.get()
        try:
            connection.execute("BEGIN")
            return work(SqliteTransaction(connection))
        finally:
            connection.rollback()
            self._idle_readers.put(connection)

    def _commit_under_lock(self, batch: list[Write]) -> None:
        with self._writing_lock:
            try:
                self._commit(batch)
            finally:
                self._writing.rollback()  # A transaction left open would fail every later batch.

    def _commit(self, batch: list[Write], *, guarded: bool = False) -> None:
        """Commits a batch in one transaction, and so one fsync. `guarded` gives each write a savepoint."""
        try:
            self._writing.execute("BEGIN IMMEDIATE")
            if all(self._attempt(write, guarded) for write in batch):
                self.writer.end_priority()
                self._writing.execute("COMMIT")
                return
            self._writing.rollback()
            if len(batch) > 1:
                self._commit(batch, guarded=True)
        except sqlite3.Error as failure:
            self._writing.rollback()
            if len(batch) == 1:
                batch[0].error, batch[0].succeeded = _explain(failure), None
                return
            # SQLite gave up the whole transaction. Alone, only the write at fault fails.
            for write in batch:
                self._commit([write])

    def _attempt(self, write: Write, guarded: bool) -> bool:
        """Runs one write, and returns False if it failed halfway and the batch must be rolled back.

        Savepoints prevent that, but they copy every page that is touched.
        """
        tx, changes = SqliteTransaction(self._writing), self._writing.total_changes
        if guarded:
            self._writing.execute("SAVEPOINT write")
        try:
            write.run(tx)
        except Exception as failure:
            if not self._writing.in_transaction:
                if isinstance(failure, sqlite3.Error):
                    raise
                raise sqlite3.OperationalError(str(failure)) from failure
            write.error, write.succeeded = _explain(failure), None
            if not guarded:
                return self._writing.total_changes == changes and not isinstance(failure, sqlite3.Error)
            self._writing.execute("ROLLBACK TO write")
        if guarded:
            self._writing.execute("RELEASE write")
        return True

    async def refresh_rights(self) -> None:
        """Does nothing: every write is this process's own, and wakes the listeners itself."""

    def try_lock(self, job: str) -> AbstractAsyncContextManager[bool]:
        return nullcontext(True)

    async def empty_log(self) -> bool:
        """Waits for older readers, and wipes the write-ahead log. False means one stayed, as backups do."""
        return await asyncio.to_thread(lambda: any(self._truncate_log(500) for _ in range(10)))

    def _truncate_log(self, patience_ms: int) -> bool:
        """Tries to empty the write-ahead log, and says whether it did.

        It uses the writer's connection: before 3.51.3, SQLite can lose a write that races a checkpoint.
        """
        with self._writing_lock:
            self._writing.execute(f"PRAGMA busy_timeout = {patience_ms}")  # Writers wait meanwhile.
            try:
                with explained("the catalog"):
                    return not self._writing.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]
            finally:
                self._writing.execute(f"PRAGMA busy_timeout = {BUSY_SECONDS * 1000}")

    async def shrink(self) -> None:
        def spare_pages(tx: Transaction) -> int:
            is_able = tx.value("PRAGMA auto_vacuum") == INCREMENTAL
            return int(tx.value("PRAGMA freelist_count")) if is_able else 0

        def give_back(tx: Transaction) -> None:
            # Python runs this statement for only its first page.
            for _ in range(PAGES_PER_TRANSACTION):
                tx.rows("PRAGMA incremental_vacuum(1)")

        if (spare := await self.read(spare_pages)) > SPARE_PAGES:
            for _ in range(0, spare, PAGES_PER_TRANSACTION):
                await self.write(give_back)
            await asyncio.to_thread(self._truncate_log, 20)

    def close(self) -> None:
        self.threads.close()
        self._reading_briefly.shutdown()
        for _ in range(READERS + 1):
            self._idle_readers.get().close()
        self.writer.close()
        with self._writing_lock:
            self._writing.close()


@contextmanager
def explained(what: str) -> Iterator[None]:
    """Turns SQLite's operational errors into `Unavailable`."""
    try:
        yield
    except sqlite3.Error as failure:
        raise _explain(failure, what) from None


def _explain(failure: Exception, what: str = "the catalog") -> Exception:
    if getattr(failure, "sqlite_errorcode", None) == sqlite3.SQLITE_FULL:
        return Unavailable(FULL)
    if isinstance(failure, sqlite3.OperationalError):
        return Unavailable(f"{what} could not be written: {failure}")
    return failure
