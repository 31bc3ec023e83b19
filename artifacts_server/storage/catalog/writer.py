"""The one thread that writes the catalog. Writes that arrive together share a transaction, and so a sync."""

import asyncio
import queue
import sqlite3
import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TypeVar

from artifacts_server.errors import Unavailable
from artifacts_server.storage.catalog.transaction import Transaction

T = TypeVar("T")

MAX_WAITING_WRITES = 4096
MAX_BATCH = 256
LONGEST_TURN_SECONDS = 0.01
PATIENCE_SECONDS = 0.02


@dataclass
class _Write:
    work: Callable[[Transaction], Any]
    done: "asyncio.Future[Any]"
    result: Any = None
    error: Exception | None = None
    succeeded: Transaction | None = None


class Writer:
    def __init__(self, connection: sqlite3.Connection, notify: Callable[[Iterable[str]], None]) -> None:
        self._connection = connection
        # Writers wait for each checkpoint, and a rarer one copies the busiest pages only once.
        connection.execute("PRAGMA wal_autocheckpoint = 10000")
        connection.execute("PRAGMA cache_size = -24000")
        self._notify = notify
        self._waiting: list[_Write] = []
        self._active = False
        self._turn_over = asyncio.Event()
        self._turn_over.set()
        self._batches: queue.SimpleQueue[list[_Write]] = queue.SimpleQueue()
        self.writes = self.commits = 0
        self._thread = threading.Thread(target=self._write_until_closed, name="catalog-write", daemon=True)
        self._thread.start()

    def submit(self, work: Callable[[Transaction], T], *, urgent: bool = True) -> "asyncio.Future[T]":
        """One that is not urgent waits a moment, for others to share its sync."""
        if len(self._waiting) >= MAX_WAITING_WRITES:
            raise Unavailable("the server is busy: too many writes are waiting")
        loop = asyncio.get_running_loop()
        done: asyncio.Future[T] = loop.create_future()
        self._waiting.append(_Write(work, done))
        if urgent:
            self._activate()
        elif len(self._waiting) == 1:
            loop.call_later(PATIENCE_SECONDS, self._activate)
        return done

    def _activate(self) -> None:
        if not self._active:
            self._active = True
            asyncio.get_running_loop().call_soon(self._hand_over)

    async def give_way(self) -> None:
        """Wait while the writer runs its statements, though not for its sync.

        Each statement lets go of Python's lock. With the event loop hard at work too, the two threads pass
        it from core to core so often that they get a fifth less done than by taking turns.
        """
        await self._turn_over.wait()

    def close(self) -> None:
        if self._waiting:
            self._batches.put(self._waiting)
        self._batches.put([])
        self._thread.join()
        self._connection.close()

    def _hand_over(self) -> None:
        batch, self._waiting = self._waiting[:MAX_BATCH], self._waiting[MAX_BATCH:]
        self._active = bool(batch)
        if batch:
            self._turn_over.clear()
            self._turn_limit = asyncio.get_running_loop().call_later(
                LONGEST_TURN_SECONDS, self._turn_over.set
            )
            self._batches.put(batch)

    def _write_until_closed(self) -> None:
        while batch := self._batches.get():
            self._commit(batch)
            _on_loop(batch, self._answer, batch)

    def _commit(self, batch: list[_Write], *, guarded: bool = False) -> None:
        """Writers that arrive together share one transaction, and so one fsync."""
        try:
            self._connection.execute("BEGIN IMMEDIATE")
            if all(self._attempt(write, guarded) for write in batch):
                _on_loop(batch, self._turn_over.set)
                self._connection.execute("COMMIT")
                return
            self._connection.rollback()
            if len(batch) > 1:
                self._commit(batch, guarded=True)
        except sqlite3.Error as failure:
            self._connection.rollback()
            if len(batch) == 1:
                batch[0].error, batch[0].succeeded = _explain(failure), None
                return
            # SQLite gave up the whole transaction. Alone, only the write at fault fails.
            for write in batch:
                self._commit([write])

    def _attempt(self, write: _Write, guarded: bool) -> bool:
        """False if it failed halfway. Savepoints would prevent that, but copy every page that is touched."""
        tx, changes = Transaction(self._connection), self._connection.total_changes
        if guarded:
            self._connection.execute("SAVEPOINT write")
        try:
            write.result, write.error, write.succeeded = write.work(tx), None, tx
        except Exception as failure:
            if not self._connection.in_transaction:
                raise sqlite3.OperationalError(str(failure)) from failure
            write.error, write.succeeded = _explain(failure), None
            if not guarded:
                return self._connection.total_changes == changes and not isinstance(failure, sqlite3.Error)
            self._connection.execute("ROLLBACK TO write")
        if guarded:
            self._connection.execute("RELEASE write")
        return True

    def _answer(self, batch: list[_Write]) -> None:
        self.writes += len(batch)
        self.commits += 1
        self._turn_limit.cancel()
        self._turn_over.set()
        for write in batch:
            if write.succeeded:
                for callback in write.succeeded.callbacks:
                    callback()
                self._notify(write.succeeded.topics)
            if write.done.cancelled():
                continue
            if write.error:
                write.done.set_exception(write.error)
            else:
                write.done.set_result(write.result)
        self._active = False
        if not all(write.done.cancelled() for write in self._waiting):
            self._activate()
        elif self._waiting:
            asyncio.get_running_loop().call_later(PATIENCE_SECONDS, self._activate)


def _on_loop(batch: list[_Write], callback: Callable[..., None], *arguments: object) -> None:
    with suppress(RuntimeError):  # The loop has ended, and nobody waits for these.
        batch[0].done.get_loop().call_soon_threadsafe(callback, *arguments)


def _explain(failure: Exception) -> Exception:
    if "disk is full" in str(failure) and isinstance(failure, sqlite3.Error):
        return Unavailable("the server's disk is full")
    if isinstance(failure, sqlite3.OperationalError):
        return Unavailable(f"the catalog could not be written: {failure}")
    return failure
