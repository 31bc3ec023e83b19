"""What both kinds of catalog offer: transactions that are kept off the event loop, and news of them."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Hashable, Iterable, Iterator
from contextlib import AbstractAsyncContextManager, contextmanager, suppress
from functools import partial
from typing import TypeVar

from artifacts_server.common.concurrency import KeyedLocks, logged_failure
from artifacts_server.common.threads import Pacing, Threads, WriterPriority
from artifacts_server.errors import Unavailable
from artifacts_server.server.kernel.catalog.transaction import NotReady, Transaction
from artifacts_server.server.kernel.catalog.writer import Writer

KERNEL_TABLES = (
    "namespaces repos former_names vacated_names repo_makers refs shallow_roots packs repo_packs "
    "displacements "
    "lfs_objects released_lfs_files signing_keys tokens ended_sessions issuers events events_expired "
    "purged_texts instance"
).split()


T = TypeVar("T")
Work = Callable[[Transaction], T]
"""The body of a transaction. It may be run again, so it must act only through its transaction."""


class Catalog(ABC):
    is_shared: bool
    """Whether other servers write to it too."""
    writer: Writer
    locks: KeyedLocks
    """Locks by key, such as repos' locks. Each is held by one task of one server."""

    def __init__(self, readers: int) -> None:
        self.writer_priority, self.pacing = WriterPriority(), Pacing()
        self.threads = Threads(readers, "reads", self.pacing)
        """The readers' threads. They also do long work on what was read."""
        self.seconds_locked = {"keys": 0.0, "tail": 0.0, "all": 0.0}
        """How long a node's writes have held each of a cluster's locks."""
        self._listeners: dict[str, set[Callable[[], None]]] = {}

    async def read(self, work: Work[T]) -> T:
        return await when_ready(self._read, work)

    async def read_briefly(self, work: Work[T]) -> T:
        """Runs one of the many small reads of git's protocol. They share a thread, so none may take long."""
        return await when_ready(self._read_briefly, work)

    async def write(self, work: Work[T], *, count: int = 1) -> T:
        """Runs `work` as a write, and returns once it is durable.

        Writes take effect one after another. `count` is the number of writes that the metrics record.
        """
        return await when_ready(partial(self.writer.submit, count=count), work)

    async def write_frequent(self, work: Work[T], *, count: int = 1) -> T:
        """Runs a write that, in a cluster, is optimistic and overlaps with other frequent writes.

        It reads with no lock, and its writes apply only if those reads still give the same. So `work` must
        `lock` a key for whatever it reads or updates that another frequent write may change. It must not
        rely on a counter such as a repo's version or size, and may only add to one.
        """
        return await self.write(work, count=count)

    def may_delete_files(self, tx: Transaction) -> bool:
        """Says whether files may be deleted, which a cluster's backup or check forbids while it runs.

        On one machine, the pack store has the lock for this.
        """
        return True

    def locked_among(self, tx: Transaction, keys: Iterable[Hashable]) -> set[Hashable]:
        """Finds which keys are locked. Ask inside a write, so that a later holder also writes later."""
        return {key for key in keys if key in self.locks}

    def require_unlocked(self, tx: Transaction, key: Hashable) -> None:  # noqa: B027
        """Guards an optimistic transaction that has relied on `locked_among`."""

    def write_unawaited(self, work: Work[None]) -> None:
        """Queues a write, and drops it if the catalog is unavailable.

        `work` must read nothing. It is for a note about a read, which must go on even when nothing can be
        written.
        """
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
        for topic in tuple(self._listeners) if topics is None else topics:
            for wake in tuple(self._listeners.get(topic, ())):
                with logged_failure("waking a listener"):
                    wake()

    def _read(self, work: Work[T]) -> Awaitable[T]:
        return self.threads.run(self._read_now, work)

    @abstractmethod
    def _read_now(self, work: Work[T]) -> T: ...

    def _read_briefly(self, work: Work[T]) -> Awaitable[T]:
        return self._read(work)

    @abstractmethod
    async def refresh_rights(self) -> None:
        """Returns once listeners know of every change to `RIGHTS` that any server has acknowledged."""

    @abstractmethod
    def try_lock(self, job: str) -> AbstractAsyncContextManager[bool]:
        """Takes a job's lock without waiting. It gives False while another server is at that job."""

    @abstractmethod
    async def empty_log(self) -> bool:
        """Empties the log, and says whether what was deleted is now off the disk, with no older reader."""

    @abstractmethod
    async def shrink(self) -> None:
        """Gives the space of deleted rows back to the file system."""

    @abstractmethod
    def close(self) -> None: ...


async def when_ready(run: Callable[[Work[T]], Awaitable[T]], work: Work[T]) -> T:
    """Runs `work`, and after each `NotReady` does the slow preparation and runs it again."""
    while True:
        try:
            return await run(work)
        except NotReady as first:
            await asyncio.to_thread(first.prepare)
