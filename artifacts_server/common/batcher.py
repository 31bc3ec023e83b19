"""Work that is cheaper in batches: one batch is under way, and whatever arrives meanwhile forms the next."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Hashable, Sequence
from typing import Generic, TypeVar

from artifacts_server.errors import Unavailable

T = TypeVar("T")
R = TypeVar("R")

# Callers that leave and try again must not fill the memory while a batch is stuck.
MAX_WAITING = 4096


class Batcher(Generic[T, R]):
    """Each key has a queue of its own. An item whose caller leaves before its turn is dropped."""

    def __init__(
        self,
        work: Callable[[list[T]], Awaitable[Sequence[R | Exception]]],
        room: int,
        size_of: Callable[[T], int] = lambda _: 1,
    ) -> None:
        """`work` gives each item's result or failure. A batch ends with the item that fills its `room`."""
        self._work, self._room, self._size_of = work, room, size_of
        self._queues: dict[Hashable, deque[tuple[T, asyncio.Future[R]]]] = {}
        self._tasks: dict[Hashable, asyncio.Task[None]] = {}

    def submit(self, item: T, key: Hashable = None) -> "asyncio.Future[R]":
        """The first batch begins on the loop's next turn, so that what arrives together shares it."""
        if key not in self._queues:
            self._queues[key] = deque()
            self._tasks[key] = asyncio.create_task(self._work_through(key))
        elif len(self._queues[key]) >= MAX_WAITING:
            raise Unavailable("the server is busy: too many requests are waiting for the catalog")
        done: asyncio.Future[R] = asyncio.get_running_loop().create_future()
        self._queues[key].append((item, done))
        return done

    async def run(self, item: T, key: Hashable) -> R:
        """For keys that are seldom busy. An item whose key is free is worked on at once, by its caller."""
        if key in self._queues:
            return await self.submit(item, key)
        self._queues[key] = deque()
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
                    outcomes = await self._work([item for item, _ in batch])
                except Exception as failure:
                    outcomes = [failure] * len(batch)
                for (_, done), outcome in zip(batch, outcomes, strict=True):
                    if done.cancelled():
                        continue
                    if isinstance(outcome, Exception):
                        done.set_exception(outcome)
                    else:
                        done.set_result(outcome)
        finally:
            del self._queues[key], self._tasks[key]
            for _, done in (*batch, *queue):  # Only when the loop is ending: nobody may be left waiting.
                done.cancel()

    def _take(self, queue: "deque[tuple[T, asyncio.Future[R]]]") -> "list[tuple[T, asyncio.Future[R]]]":
        batch, room = [], self._room
        while queue and room > 0:
            item, done = queue.popleft()
            if not done.cancelled():
                batch.append((item, done))
                room -= self._size_of(item)
        return batch
