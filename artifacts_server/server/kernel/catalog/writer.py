"""The one thread that writes the catalog. Writes that arrive together share a transaction, and so a sync."""

import asyncio
import logging
import queue
import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, TypeVar

from artifacts_server.common.concurrency import logged_failure
from artifacts_server.common.threads import WriterPriority
from artifacts_server.errors import Unavailable
from artifacts_server.server.kernel.catalog.transaction import Transaction

T = TypeVar("T")

log = logging.getLogger(__name__)

WRITTEN = "written"
"""The topic of every commit that this process makes."""

MAX_WAITING_WRITES = 4096
PATIENCE_SECONDS = 0.02


@dataclass
class Write:
    work: Callable[[Transaction], Any]
    done: "asyncio.Future[Any]"
    count: int
    """How many callers' writes it makes."""
    result: Any = None
    error: Exception | None = None
    succeeded: Transaction | None = None
    undos: list[Callable[[], None]] = field(default_factory=list)
    """The undo callbacks of its latest attempt."""

    def undo(self) -> None:
        while self.undos:
            self.undos.pop()()

    def run(self, tx: Transaction) -> None:
        """Runs the work, raising only an `Exception` that a future can hold: others would end the thread."""
        self.undo()
        self.undos = tx.undos
        try:
            self.result, self.error, self.succeeded = self.work(tx), None, tx
        except BaseException as failure:
            if isinstance(failure, Exception) and not isinstance(failure, StopIteration):
                raise
            raise RuntimeError(f"a write raised {type(failure).__name__}") from failure


class Writer:
    def __init__(
        self,
        commit: Callable[[list[Write]], None],
        notify: Callable[[Iterable[str]], None],
        max_batch: int,
        turns: WriterPriority,
    ) -> None:
        """Starts the thread. `commit` gives each write of a batch its result or its error."""
        self._commit, self._max_batch = commit, max_batch
        self._notify = notify
        self._waiting: list[Write] = []
        self._active = False
        self._turns = turns
        self.end_priority: Callable[[], None] = lambda: None
        """Lets the event loop go on. The catalog calls it when the rest of a batch is only waiting."""
        self._batches: queue.SimpleQueue[list[Write]] = queue.SimpleQueue()
        self.writes = self.commits = 0
        self._thread = threading.Thread(target=self._write_until_closed, name="catalog-write", daemon=True)
        self._thread.start()

    def submit(
        self, work: Callable[[Transaction], T], *, urgent: bool = True, count: int = 1
    ) -> "asyncio.Future[T]":
        """Queues a write. One that is not urgent waits a moment, for others to share its sync."""
        if len(self._waiting) >= MAX_WAITING_WRITES:
            raise Unavailable("the server is busy: too many writes are waiting")
        loop = asyncio.get_running_loop()
        done: asyncio.Future[T] = loop.create_future()
        self._waiting.append(Write(work, done, count))
        if urgent:
            self._activate()
        elif len(self._waiting) == 1:
            loop.call_later(PATIENCE_SECONDS, self._activate)
        return done

    def _activate(self) -> None:
        if not self._active:
            self._active = True
            asyncio.get_running_loop().call_soon(self._hand_over)

    def close(self) -> None:
        if self._waiting:
            self._batches.put(self._waiting)
        self._batches.put([])
        self._thread.join()

    def _hand_over(self) -> None:
        batch, self._waiting = self._waiting[: self._max_batch], self._waiting[self._max_batch :]
        self._active = bool(batch)
        if batch:
            self.end_priority = self._turns.begin()
            self._batches.put(batch)

    def _write_until_closed(self) -> None:
        while batch := self._batches.get():
            try:
                self._commit(batch)
            except Exception:
                log.exception("a batch of writes failed")
                for write in batch:
                    write.error, write.succeeded = Unavailable("the catalog could not be written"), None
            on_loop(batch, self._answer, batch)

    def _answer(self, batch: list[Write]) -> None:
        self.end_priority()
        self.answer(batch)
        self._active = False
        if not all(write.done.cancelled() for write in self._waiting):
            self._activate()
        elif self._waiting:
            asyncio.get_running_loop().call_later(PATIENCE_SECONDS, self._activate)

    def answer(self, batch: list[Write]) -> None:
        """Runs a committed transaction's callbacks and wakes its callers.

        Any thread may have committed it.
        """
        self.writes += sum(write.count for write in batch)
        self.commits += 1
        if any(write.succeeded for write in batch):
            self._notify([WRITTEN])
        for write in batch:
            if write.succeeded:
                # The write is durable, so its caller and all later writes go on whatever these do.
                for callback in write.succeeded.callbacks:
                    with logged_failure("work after a commit"):
                        callback()
                self._notify(write.succeeded.topics)
            else:
                write.undo()
            if write.done.cancelled():
                continue
            if write.error is not None:
                write.done.set_exception(write.error)
            else:
                write.done.set_result(write.result)


def on_loop(batch: list[Write], callback: Callable[..., None], *arguments: object) -> None:
    """Schedules a callback on the event loop of a batch's callers, from any thread."""
    with suppress(RuntimeError):  # The loop has ended, and nobody waits for these.
        batch[0].done.get_loop().call_soon_threadsafe(callback, *arguments)
