"""Locks that hold across a cluster. They are the database's, so those of a server that dies are freed."""

import asyncio
import hashlib
import random
from collections.abc import AsyncIterator, Hashable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress
from typing import TypeVar

from artifacts_server.common.concurrency import KeyedLocks, waiting_for_a_lock
from artifacts_server.errors import Unavailable
from artifacts_server.server.kernel.catalog.database import Work
from artifacts_server.server.kernel.catalog.transaction import Transaction
from artifacts_server.server.kernel.storage.cluster.sessions import (
    ABANDONED_SECONDS,
    PostgresTransaction,
    Session,
)

T = TypeVar("T")
FIRST_PAUSE_SECONDS = 0.002
LONGEST_PAUSE_SECONDS = 0.1
# `take_turn` answers that the caller has nothing, is next in line, or has the lock.
_OUTSIDE, _NEXT, _HOLDING = 0, 1, 2


def _number(key: Hashable) -> int:
    """Gives a key's lock number, which is even. The odd one after it is the lock on being next in line."""
    return int.from_bytes(hashlib.sha256(repr(key).encode()).digest()[:7]) * 2


class SharedLocks(KeyedLocks):
    """A server's locks in the database. They share one connection, which therefore polls and never waits."""

    def __init__(self, url: str) -> None:
        super().__init__()
        self.session = Session(url, f"SET idle_session_timeout = '{ABANDONED_SECONDS}s'")
        self._thread = ThreadPoolExecutor(1, "catalog-locks")

    async def query(self, work: Work[T]) -> T:
        """Runs `work` on the locks' connection, outside any transaction."""
        return await asyncio.get_running_loop().run_in_executor(
            self._thread, self.session.attempt, lambda: work(PostgresTransaction(self.session))
        )

    @asynccontextmanager
    async def hold(self, key: Hashable) -> AsyncIterator[None]:
        async with super().hold(key), self._requested(key) as request:
            async with waiting_for_a_lock():
                for pause in _pauses():
                    if await request.advance():
                        break
                    await asyncio.sleep(pause)
            yield

    @asynccontextmanager
    async def if_free(self, key: Hashable) -> AsyncIterator[bool]:
        async with self._requested(key) as request:
            yield await request.advance()

    @staticmethod
    def require_free(tx: Transaction, key: Hashable) -> None:
        tx.guard([(_number(key),)], "NOT is_free(column1)")

    @staticmethod
    def held_among(tx: Transaction, keys: Iterable[Hashable]) -> set[Hashable]:
        by_number = {_number(key): key for key in keys}
        held = tx.rows_given([*zip(by_number)], "SELECT column1 FROM given WHERE NOT is_free(column1)")
        return {by_number[number] for (number,) in held}

    @asynccontextmanager
    async def _requested(self, key: Hashable) -> AsyncIterator["_LockRequest"]:
        request = _LockRequest(self, _number(key))
        try:
            yield request
        finally:
            # The one thread does this after any step under way, and before the key is asked for again.
            self._thread.submit(self._leave, request)

    def _leave(self, request: "_LockRequest") -> None:
        if request.state != _OUTSIDE and self.session.is_open:
            with suppress(Unavailable), self.session.explained():
                self.session.send("SELECT pg_advisory_unlock(?)", request.number + (request.state == _NEXT))

    def close(self) -> None:
        self._thread.shutdown()
        self.session.close()


class _LockRequest:
    """One caller's progress towards a lock."""

    def __init__(self, locks: SharedLocks, number: int) -> None:
        self._locks, self.number, self.state = locks, number, _OUTSIDE

    async def advance(self) -> bool:
        """Tries once to move up the line, and says whether it now holds the lock."""

        def step(tx: Transaction) -> None:
            self.state = tx.value("SELECT take_turn(?, ?)", self.number, self.state == _NEXT)

        await self._locks.query(step)
        return self.state == _HOLDING


def _pauses() -> Iterator[float]:
    pause = FIRST_PAUSE_SECONDS
    while True:
        yield pause * random.uniform(0.5, 1)
        pause = min(pause * 1.3, LONGEST_PAUSE_SECONDS)
