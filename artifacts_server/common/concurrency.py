"""Concurrency helpers for work that must survive a client's leaving."""

import asyncio
import logging
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Hashable, Iterator
from contextlib import (
    AbstractContextManager,
    ExitStack,
    asynccontextmanager,
    contextmanager,
    nullcontext,
    suppress,
)
from typing import Any, ParamSpec, TypeVar

from artifacts_server.common.fairness import CALLER, too_long
from artifacts_server.errors import Outage, Refusal

P = ParamSpec("P")
T = TypeVar("T")

log = logging.getLogger(__name__)


async def uninterrupted(work: Awaitable[T]) -> T:
    """Delays a cancellation until `work` ends, so the caller's locks and files outlive it."""
    future = asyncio.ensure_future(work)
    try:
        return await asyncio.shield(future)
    except asyncio.CancelledError:
        while not future.done():
            with suppress(asyncio.CancelledError):
                await asyncio.wait([future])
        if not future.cancelled():
            future.exception()  # Marks it as seen: the caller is no longer there to be told.
        raise


async def in_thread(function: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
    """Calls a function in a thread, and delays a cancellation until it returns."""
    call = asyncio.get_running_loop().run_in_executor(None, lambda: function(*args, **kwargs))
    return await uninterrupted(call)


@asynccontextmanager
async def opened_in_thread(opening: Callable[[], AbstractContextManager[T]]) -> AsyncIterator[T]:
    """Enters and exits a context in a thread. It exits even if the caller is cancelled while it enters."""
    stack = ExitStack()
    try:
        yield await in_thread(lambda: stack.enter_context(opening()))
    finally:
        await in_thread(stack.close)


async def cancelled(*tasks: "asyncio.Task[Any]") -> None:
    """Cancels tasks, and waits until they have cleaned up."""
    for task in tasks:
        task.cancel()
    await uninterrupted(asyncio.gather(*tasks, return_exceptions=True))


@contextmanager
def logged_failure(job: str) -> Iterator[None]:
    """Logs a job's failure and swallows it, which keeps a background loop alive."""
    try:
        yield
    except Outage:
        pass
    except (Refusal, OSError) as cause:
        log.warning("%s failed: %s", job, cause)
    except Exception:
        log.exception("%s failed", job)


@asynccontextmanager
async def waiting_for_a_lock() -> AsyncIterator[None]:
    """Refuses the request if the wait inside outlasts its caller's patience."""
    try:
        async with asyncio.timeout(patience := CALLER.get().patience):
            yield
    except TimeoutError:
        raise too_long("other work on the same repo", patience) from None


class KeyedLocks:
    """One lock per key, kept only while somebody holds or awaits it."""

    def __init__(self) -> None:
        self._locks: dict[Hashable, asyncio.Lock] = {}
        self._users: Counter[Hashable] = Counter()

    def __contains__(self, key: Hashable) -> bool:
        return key in self._locks

    @asynccontextmanager
    async def hold(self, key: Hashable) -> AsyncIterator[None]:
        lock = self._locks.setdefault(key, asyncio.Lock())
        self._users[key] += 1
        try:
            async with waiting_for_a_lock() if self._users[key] > 1 else nullcontext():
                await lock.acquire()
            try:
                yield
            finally:
                lock.release()
        finally:
            self._users[key] -= 1
            if not self._users[key]:
                del self._users[key], self._locks[key]
