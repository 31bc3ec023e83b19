"""Child processes that work for the server on another core, and the pickles that they exchange with it."""

import asyncio
import logging
import os
import pickle
import sys
import threading
import time
import traceback
from asyncio.subprocess import PIPE, Process
from collections import deque
from collections.abc import Callable, Hashable, Mapping
from contextlib import suppress
from functools import partial
from itertools import count
from typing import Any, NoReturn

from artifacts_server.common.concurrency import cancelled, logged_failure, uninterrupted
from artifacts_server.common.fairness import Slots
from artifacts_server.errors import Refusal, Unavailable

log = logging.getLogger(__name__)

THREADS = 4
PATIENCE_SECONDS = 0.02
"""How long a step has the process to itself. Threads that share the GIL waste time in passing it on."""
STEPS_SENT, STEPS_WAITING = 32, 4096
LENGTH_BYTES = 8


class ChildEnded(Unavailable):
    pass


class Child:
    """The handle of a child process, which starts when first needed and again after it has ended."""

    def __init__(
        self, what: str, module: str, *setup: object, environment: Mapping[str, str] = os.environ
    ) -> None:
        """`module` must call `serve`. `setup` reaches it through a pipe, and so may hold secrets."""
        self._what, self._module, self._setup, self._environment = what, module, setup, environment
        self._slots, self._numbers = Slots(STEPS_SENT, STEPS_WAITING, f"steps of {what}"), count()
        self._unsent: list[bytes] = []
        self._send: Callable[[bytes], None] = self._unsent.append
        self._asked: dict[int, asyncio.Future[Any]] = {}
        self._running: asyncio.Task[None] | None = None
        self._is_closed = False

    @property
    def is_running(self) -> bool:
        return self._running is not None

    async def ask(self, step: str, *arguments: object, lane: Hashable = None) -> Any:
        """Has the child's worker run its method `step`, and returns the result or raises its refusal.

        The steps of one lane run one after another. A step must be safe to repeat, since it is sent once more
        if the process ends.
        """
        with suppress(ChildEnded):
            return await self._ask(step, arguments, lane)
        return await self._ask(step, arguments, lane)

    async def _ask(self, step: str, arguments: tuple[object, ...], lane: Hashable) -> Any:
        request = pickle.dumps((number := next(self._numbers), lane, step, arguments))
        release = await self._slots.take()
        if self._is_closed:
            release()
            raise Unavailable("the server is stopping")
        self._running = self._running or asyncio.create_task(self._run())
        answered = self._asked[number] = asyncio.get_running_loop().create_future()
        # A step goes on when its caller leaves, and so keeps its slot.
        answered.add_done_callback(lambda _: release())
        self._send(request)
        if isinstance(outcome := await asyncio.shield(answered), Exception):
            raise outcome
        return outcome

    async def _run(self) -> None:
        try:
            with logged_failure(f"running {self._what}"):
                process = await asyncio.create_subprocess_exec(
                    *[sys.executable, "-P", "-m", self._module],
                    # With more arenas, each of its threads would keep the memory of its largest step.
                    env={**self._environment, "MALLOC_ARENA_MAX": "1"},
                    stdin=PIPE,
                    stdout=PIPE,
                    stderr=PIPE,
                    start_new_session=True,
                )
                await self._converse(process)
        finally:
            for answered in self._asked.values():
                answered.set_result(ChildEnded(f"{self._what} has ended"))
            self._unsent.clear()
            self._asked, self._send, self._running = {}, self._unsent.append, None

    async def _converse(self, process: Process) -> None:
        assert process.stdin and process.stdout and process.stderr
        requests, complaint = process.stdin, asyncio.create_task(_last_line(process.stderr))
        self._send = lambda request: None if requests.is_closing() else requests.write(request)
        try:
            self._send(b"".join([pickle.dumps(self._setup), *self._unsent]))
            with suppress(asyncio.IncompleteReadError):
                while True:
                    length = int.from_bytes(await process.stdout.readexactly(LENGTH_BYTES))
                    number, outcome = pickle.loads(await process.stdout.readexactly(length))
                    self._asked.pop(number).set_result(outcome)
            log.warning("%s ended with status %d. %s", self._what, await process.wait(), await complaint)
        finally:
            self._send = self._unsent.append
            with suppress(ProcessLookupError):
                process.kill()
            await cancelled(complaint)
            await uninterrupted(process.communicate(b""))

    async def close(self) -> None:
        self._is_closed = True
        if self._running:
            await cancelled(self._running)


async def _last_line(stream: asyncio.StreamReader) -> str:
    end = b""
    while more := await stream.read(1 << 16):
        end = (end + more)[-1000:]
    return end.decode("utf-8", "replace").strip().rpartition("\n")[2]


def serve(make_worker: Callable[..., object]) -> NoReturn:
    """Runs a child's side: makes the worker from the setup, and answers steps until the server is gone."""
    requests, replies, sys.stdout = sys.stdin.buffer, sys.stdout.buffer, sys.stderr
    worker, lanes, answering = make_worker(*pickle.load(requests)), _Lanes(), threading.Lock()

    def answer(number: int, step: str, arguments: tuple[Any, ...]) -> None:
        try:
            reply = pickle.dumps((number, getattr(worker, step)(*arguments)))
        except Refusal as refusal:
            reply = pickle.dumps((number, refusal))
        except OSError as failure:
            reply = pickle.dumps((number, Unavailable(str(failure))))
        except Exception:
            reply = pickle.dumps((number, RuntimeError(f"a child process failed: {traceback.format_exc()}")))
        with answering:
            replies.write(len(reply).to_bytes(LENGTH_BYTES) + reply)
            replies.flush()

    with suppress(EOFError, pickle.UnpicklingError):
        while True:
            number, lane, step, arguments = pickle.load(requests)
            lanes.add(number if lane is None else lane, partial(answer, number, step, arguments))
    os._exit(0)  # A step that is under way is undone, and done again later.


class _Lanes:
    """Queues of jobs that take turns. A job starts beside others only once those have proved to be long."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._queues: dict[Hashable, deque[Callable[[], None]]] = {}
        self._ready: deque[Hashable] = deque()
        self._started: dict[Hashable, float] = {}
        for _ in range(THREADS):
            threading.Thread(target=self._work).start()

    def add(self, lane: Hashable, job: Callable[[], None]) -> None:
        with self._changed:
            if lane not in self._queues:
                self._ready.append(lane)
                self._changed.notify()
            self._queues.setdefault(lane, deque()).append(job)

    def _seconds_to_wait(self) -> float | None:
        latest = max(self._started.values(), default=-PATIENCE_SECONDS)
        return max(0, latest + PATIENCE_SECONDS - time.monotonic()) if self._ready else None

    def _work(self) -> None:
        while True:
            with self._changed:
                while (seconds := self._seconds_to_wait()) != 0:
                    self._changed.wait(seconds)
                self._started[lane := self._ready.popleft()] = time.monotonic()
                job = self._queues[lane].popleft()
                if self._ready:
                    self._changed.notify()
            job()
            with self._changed:
                del self._started[lane]
                if self._queues[lane]:
                    self._ready.append(lane)
                else:
                    del self._queues[lane]
