"""The one runner of background work. An idle server wakes for next to nothing."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from typing import NamedTuple

from artifacts_server.common.clock import now_ms
from artifacts_server.common.concurrency import cancelled, logged_failure
from artifacts_server.errors import Outage
from artifacts_server.server.kernel.catalog.database import Catalog
from artifacts_server.server.kernel.catalog.writer import WRITTEN

TICK_SECONDS = 0.2
BUSY_CPU_SHARE = 0.5
BUSY_REQUESTS_PER_SECOND = 50
FIRST_BACKOFF_SECONDS, LONGEST_BACKOFF_SECONDS = 1, 60
# A node is not woken by the writes of others, and must take up the work of one that has died.
CLUSTER_LOOK_SECONDS = 1
TASK_BACKOFF_SECONDS = 5


class Load:
    """A measure of whether the server is busy, so that background work can hold back."""

    def __init__(self) -> None:
        self.requests = 0
        self._was_busy = False
        self._sample = time.monotonic(), time.process_time(), 0

    def note_request(self) -> None:
        self.requests += 1
        self._measure()

    @property
    def is_busy(self) -> bool:
        self._measure()
        return self._was_busy

    def _measure(self) -> None:
        """Samples CPU time and requests. CPU time alone would take the deferred work itself for load."""
        then, cpu, requests = self._sample
        if (elapsed := time.monotonic() - then) >= TICK_SECONDS:
            is_hot = time.process_time() - cpu > elapsed * BUSY_CPU_SHARE
            self._was_busy = is_hot and self.requests - requests >= elapsed * BUSY_REQUESTS_PER_SECOND
            self._sample = time.monotonic(), time.process_time(), self.requests

    async def quiet(self, at_most_seconds: float) -> None:
        """Waits until the server is not busy."""
        deadline = time.monotonic() + at_most_seconds
        while self.is_busy and time.monotonic() < deadline:
            await asyncio.sleep(TICK_SECONDS)


class Job(NamedTuple):
    name: str
    """Words that complete "... failed" in the log."""
    work: Callable[[], Awaitable[float | None]]
    """Does one round of work. It may return the seconds until it has more to do."""
    pause: float = 1
    """How long it lets work gather after it is woken."""
    every: float = 60
    """How long it sleeps at most."""
    woken_by: str | None = WRITTEN
    """The topic of the catalog that wakes it."""


def seconds_until(time_ms: int | None) -> float | None:
    return None if time_ms is None else (time_ms - now_ms()) / 1000


class Jobs:
    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._jobs: list[_RunningJob] = []
        self._tasks: dict[str, asyncio.Task[None]] = {}

    async def run(self, jobs: Iterable[Job]) -> None:
        """Runs the jobs until it is cancelled."""
        self._jobs = [_RunningJob(job, self._catalog) for job in jobs]
        try:
            async with asyncio.TaskGroup() as group:
                for job in self._jobs:
                    group.create_task(job.keep_running())
        finally:
            await cancelled(*self._tasks.values())

    async def run_until_idle(self) -> None:
        """Runs what is due now, and whatever that makes due, without waiting for any pause."""
        due = [each for each in self._jobs if each.job.woken_by]
        while due or self._tasks:
            for job in due:
                await job.run_once()
            if self._tasks:
                await asyncio.wait(self._tasks.values())
            due = [each for each in self._jobs if each.woken.is_set()]

    def start(self, name: str, work: Callable[[], Awaitable[object]]) -> None:
        """Does some long work beside the job that found it, unless any node is at work under that name."""
        if name not in self._tasks:
            self._tasks[name] = asyncio.create_task(self._run_task(name, work))

    def is_running(self, name: str) -> bool:
        return name in self._tasks

    async def _run_task(self, name: str, work: Callable[[], Awaitable[object]]) -> None:
        rest = TASK_BACKOFF_SECONDS
        try:
            with logged_failure(name):
                async with self._catalog.try_lock(name) as is_ours:
                    if is_ours:
                        await work()
                rest = 0 if is_ours else CLUSTER_LOOK_SECONDS
            await asyncio.sleep(rest)
        finally:
            del self._tasks[name]
        self._catalog.wake_listeners([WRITTEN])


class _RunningJob:
    def __init__(self, job: Job, catalog: Catalog) -> None:
        self.job, self.woken = job, asyncio.Event()
        self._lock, self._backoff = asyncio.Lock(), 0
        misses_writes = catalog.is_shared and job.woken_by == WRITTEN
        self._every = min(job.every, CLUSTER_LOOK_SECONDS) if misses_writes else job.every
        if job.woken_by:
            catalog.listen(job.woken_by, self.woken.set)

    async def keep_running(self) -> None:
        await asyncio.sleep(self.job.pause)
        while True:
            due = await self.run_once()
            # A failure during the work's clean-up takes the place of its cancellation.
            if (task := asyncio.current_task()) and task.cancelling():
                raise asyncio.CancelledError
            await asyncio.sleep(self._backoff)
            with suppress(TimeoutError):
                async with asyncio.timeout(due):
                    await self.woken.wait()
                    await asyncio.sleep(self.job.pause)

    async def run_once(self) -> float:
        """Runs the job, and returns the seconds until it is due again."""
        async with self._lock:
            self.woken.clear()
            with logged_failure(self.job.name):
                try:
                    due, self._backoff = await self.job.work(), 0
                except Outage:  # The work must go on as soon as the database or the bucket is back.
                    return FIRST_BACKOFF_SECONDS
                return self._every if due is None else min(max(due, self.job.pause / 10), self._every)
            self._backoff = min(self._backoff * 2 or FIRST_BACKOFF_SECONDS, LONGEST_BACKOFF_SECONDS)
            return 0
