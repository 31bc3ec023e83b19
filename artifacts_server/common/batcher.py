"""Work that is cheaper in batches: one batch is under way, and whatever arrives meanwhile forms the next."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Hashable, Sequence
from typing import Generic, NamedTuple, TypeVar

from artifacts_server.common.fairness import CALLER, FairQueue, Shares, too_long
from artifacts_server.errors import Unavailable

T = TypeVar("T")
R = TypeVar("R")

# Callers that leave and try again must not fill the memory while a batch is stuck.
MAX_WAITING = 8192


class _Waiting(NamedTuple, Generic[T, R]):
    item: T
    done: "asyncio.Future[R]"
    since: float


class Batcher(Generic[T, R]):
    """Works on items in batches, with a fair queue for each key. A cancelled caller's item is dropped."""

    def __init__(
        self,
        work: Callable[[list[T]], Awaitable[Sequence[R | Exception]]],
        room: int,
        size_of: Callable[[T], int] = lambda _: 1,
    ) -> None:
        """`work` gives each item's result or failure. A batch ends with the item that fills its `room`."""
        self._work, self._room, self._size_of = work, room, size_of
        self._queues: dict[Hashable, FairQueue[_Waiting[T, R]]] = {}
        self._places = Shares(MAX_WAITING)
        self._tasks: dict[Hashable, asyncio.Task[None]] = {}

    def submit(self, item: T, key: Hashable = None) -> "asyncio.Future[R]":
        """Queues an item. Work begins in the loop's next iteration, so simultaneous items share a batch."""
        if not self._places.fits(caller := CALLER.get()):
            raise Unavailable("the server is busy: too many requests are waiting for the catalog")
        if key not in self._queues:
            self._queues[key] = FairQueue()
            self._tasks[key] = asyncio.create_task(self._work_through(key))
        done: asyncio.Future[R] = asyncio.get_running_loop().create_future()
        self._places.add(caller, 1)
        self._queues[key].add(caller, _Waiting(item, done, time.monotonic()))
        return done

    async def run(self, item: T, key: Hashable) -> R:
        """Works on an item at once if its key is free, and else queues it. This suits seldom busy keys."""
        if key in self._queues:
            return await self.submit(item, key)
        self._queues[key] = FairQueue()
        try:
            [outcome] = await self._work([item])
        finally:
            if self._queues[key]:
                self._tasks[key] = asyncio.create_task(self._work_through(key))
            else:
                del self._queues[key]
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    async def _work_through(self, key: Hashable) -> None:
        queue, batch = self._queues[key], []
        try:
            while batch := self._take(queue):
                try:
                    outcomes = await self._work([each.item for each in batch])
                except Exception as failure:
                    outcomes = [failure] * len(batch)
                for (_, done, _), outcome in zip(batch, outcomes, strict=True):
                    if done.cancelled():
                        continue
                    if isinstance(outcome, Exception):
                        done.set_exception(outcome)
                    else:
                        done.set_result(outcome)
        finally:
            del self._queues[key], self._tasks[key]
            for each in (*batch, *queue):  # Any are left only if the loop is ending, and must not hang.
                each.done.cancel()

    def _take(self, queue: FairQueue[_Waiting[T, R]]) -> list[_Waiting[T, R]]:
        """Takes the next batch from the queue, and makes its first caller the current one."""
        batch: list[_Waiting[T, R]] = []
        room, now = self._room, time.monotonic()
        while room > 0 and (found := queue.pop()):
            caller, waiting = found
            self._places.add(caller, -1)
            if waiting.done.cancelled():
                continue
            if caller.patience and now > waiting.since + caller.patience:
                waiting.done.set_exception(too_long("the catalog", caller.patience))
                continue
            if not batch:
                CALLER.set(caller)
            batch.append(waiting)
            room -= self._size_of(waiting.item)
        return batch
