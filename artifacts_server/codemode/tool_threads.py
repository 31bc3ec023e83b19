"""Threads for sync tools. Unlike an executor's, one that hangs does not keep the process from ending."""

import asyncio
import queue
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

MAX_THREADS = 64

_jobs: queue.SimpleQueue[tuple[Callable[[], Any], Future[Any]]] = queue.SimpleQueue()
_idle = threading.Semaphore(0)
_room = threading.Semaphore(MAX_THREADS)


async def run(work: Callable[[], Any]) -> Any:
    done: Future[Any] = Future()
    _jobs.put((work, done))
    if not _idle.acquire(blocking=False) and _room.acquire(blocking=False):
        threading.Thread(target=_serve, name="tool", daemon=True).start()
    return await asyncio.wrap_future(done)


def _serve() -> None:
    while True:
        work, done = _jobs.get()
        if done.set_running_or_notify_cancel():
            try:
                done.set_result(work())
            except Exception as failure:
                # No asyncio future can carry a StopIteration.
                done.set_exception(
                    RuntimeError(repr(failure)) if isinstance(failure, StopIteration) else failure
                )
            except BaseException as failure:
                done.set_exception(RuntimeError(repr(failure)))
        _idle.release()
