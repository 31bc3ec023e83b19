"""Sharing the GIL: threads for CPU-bound work, their pacing, and the loop's giving way to the writer.

One busy thread slows every other request, however many threads are free. So while others are at work too, a
caller's time share of these threads is a third.
"""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Hashable
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress
from typing import ParamSpec, TypeVar

from cachetools import LRUCache

from artifacts_server.common.fairness import BACKGROUND, CALLER, Caller, Slots

P = ParamSpec("P")
T = TypeVar("T")

# A turn of the writer that lasts longer is waiting for something, and requests must not wait with it.
LONGEST_TURN_SECONDS = 0.01
MAX_WAITING = 4096
REMEMBERED_CALLERS = 10_000
# A caller counts as at work for this long after a request.
ACTIVE_SECONDS = 2
SHARE_OF_TIME = 1 / 3
# A caller that has been idle may use its share of this at once.
BURST_SECONDS = 0.1
LONGEST_REST_SECONDS = 2


class WriterPriority:
    """Lets the event loop stand back while the writer runs its statements, which is the writer's turn.

    Each statement releases the GIL. With the loop hard at work too, the two threads pass the GIL from core to
    core so often that they get about a fifth less done than by running one after the other.
    """

    def __init__(self) -> None:
        self._under_way: set[object] = set()
        self._deadline = 0.0
        self._over = asyncio.Event()
        self._alarm: asyncio.TimerHandle | None = None
        """The timer that ends the wait. It is set only while requests wait, and the loop is worth waking."""

    def begin(self) -> Callable[[], None]:
        """Begins a turn, on the loop. Any thread may call the result to end it, and more than once."""
        loop = asyncio.get_running_loop()

        def end() -> None:
            if end in self._under_way:
                self._under_way.discard(end)
                if self._alarm and not self._under_way:
                    with suppress(RuntimeError):  # The loop has ended.
                        loop.call_soon_threadsafe(self._wake)

        self._under_way.add(end)
        self._deadline = time.monotonic() + LONGEST_TURN_SECONDS
        return end

    async def give_way(self) -> None:
        """Waits until the turns under way have ended, or have lasted too long."""
        if self._under_way and (left := self._deadline - time.monotonic()) > 0:
            if not self._alarm:
                self._over.clear()
                self._alarm = asyncio.get_running_loop().call_later(left, self._wake)
            if self._under_way:  # A turn that ended before the alarm was set wakes nobody.
                await self._over.wait()

    def _wake(self) -> None:
        if self._alarm:
            self._alarm.cancel()
        self._alarm = None
        self._over.set()


class Pacing:
    """Keeps each caller to its time share while others are at work, by making it rest."""

    def __init__(self) -> None:
        self._latest: dict[str | None, tuple[str, float, float]] = {}
        """Among namespaces, and among the tokens of each: who came last, when, and when anyone else did."""
        self._rested_at: LRUCache[Hashable, float] = LRUCache(REMEMBERED_CALLERS)

    def note(self, caller: Caller) -> None:
        """Records that a caller is at work now."""
        now = time.monotonic()
        if len(self._latest) > REMEMBERED_CALLERS:  # Those who are at work are soon noted again.
            self._latest.clear()
        for group, member in ((None, caller.namespace), (caller.namespace, caller.token_id)):
            last, then, other = self._latest.get(group, (member, 0, -ACTIVE_SECONDS))
            self._latest[group] = (member, now, other if last == member else then)

    def _is_another_active(self, group: str | None, member: str, now: float) -> bool:
        last, then, other = self._latest.get(group, (member, 0, -ACTIVE_SECONDS))
        return now - (other if last == member else then) < ACTIVE_SECONDS

    def _contended_keys(self, caller: Caller) -> list[Hashable]:
        """Lists the caller's namespace if another is at work, and its token if a sibling token is."""
        now = time.monotonic()
        places = (
            (caller.namespace, None, caller.namespace),
            (caller.token, caller.namespace, caller.token_id),
        )
        return [key for key, group, member in places if self._is_another_active(group, member, now)]

    def is_alone(self) -> bool:
        return not self._contended_keys(CALLER.get())

    def charge(self, caller: Caller, started: float, cpu_seconds: float) -> None:
        """Counts a job's CPU time against its caller's time share, if others are at work."""
        latest = time.monotonic() + LONGEST_REST_SECONDS
        for key in self._contended_keys(caller):
            since = max(self._rested_at.get(key, 0), started - BURST_SECONDS)
            self._rested_at[key] = min(since + cpu_seconds / SHARE_OF_TIME, latest)

    def rest(self, caller: Caller) -> float:
        """Returns the seconds until the caller may begin more work."""
        return (
            max(self._rested_at.get(caller.namespace, 0), self._rested_at.get(caller.token, 0))
            - time.monotonic()
        )

    @asynccontextmanager
    async def paced_step(self) -> AsyncIterator[None]:
        """Paces one step of a long job on the writer, since all callers wait for the writer."""
        caller, started = CALLER.get(), time.monotonic()
        yield
        self.charge(caller, started, time.monotonic() - started)
        await asyncio.sleep(self.rest(caller))


class Threads:
    """A pool of threads whose slots and CPU time are shared fairly between callers."""

    def __init__(self, count: int, what: str, pacing: Pacing) -> None:
        self.executor = ThreadPoolExecutor(count, what)
        self._slots, self._pacing = Slots(count, MAX_WAITING, what, pacing.rest), pacing

    async def run(self, work: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """Runs `work` in a thread. If the caller leaves, the work goes on, and keeps its slot."""
        caller, loop, cpu_seconds = CALLER.get(), asyncio.get_running_loop(), 0.0
        release = await self._slots.take()

        def timed() -> T:
            nonlocal cpu_seconds
            before = time.thread_time()
            try:
                return work(*args, **kwargs)
            finally:
                cpu_seconds = time.thread_time() - before

        def finish() -> None:
            if caller is not BACKGROUND:
                self._pacing.charge(caller, started, cpu_seconds)
            release()

        def finish_later(_: object) -> None:
            with suppress(RuntimeError):  # The loop has ended.
                loop.call_soon_threadsafe(finish)

        started, job = time.monotonic(), self.executor.submit(timed)
        try:
            return await asyncio.wrap_future(job)
        finally:
            if job.done():
                finish()
            else:
                job.add_done_callback(finish_later)

    def close(self) -> None:
        self.executor.shutdown()
