"""Doing the same work for several requests, one step at a time.

A whole request is more code than a processor's caches hold. A step that runs for many requests in a row is
fetched only once.
"""

import asyncio
from collections.abc import Generator
from typing import Any, TypeVar

T = TypeVar("T")
Steps = Generator[None, None, T]
"""Work that yields between its steps, and returns its result."""

# More would gain nothing, and keep the event loop longer.
GROUP_SIZE = 16

_Group = list[tuple[Steps[Any], "asyncio.Future[Any]"]]


def finish(steps: Steps[T]) -> T:
    """Runs them alone."""
    try:
        while True:
            next(steps)
    except StopIteration as end:
        result: T = end.value
        return result


class Lockstep:
    def __init__(self) -> None:
        self._open: _Group = []

    def run(self, steps: Steps[T]) -> "asyncio.Future[T]":
        """On the loop's next turn, with the work that has arrived by then. Each step must be short."""
        loop = asyncio.get_running_loop()
        if len(self._open) in (0, GROUP_SIZE):
            self._open = []
            loop.call_soon(self._work_through, self._open)
        self._open.append((steps, done := loop.create_future()))
        return done

    def _work_through(self, group: _Group) -> None:
        if group is self._open:
            self._open = []
        group = [(steps, done) for steps, done in group if not done.cancelled()]
        while group:
            unfinished = []
            for steps, done in group:
                try:
                    next(steps)
                except StopIteration as end:
                    done.set_result(end.value)
                except Exception as failure:
                    done.set_exception(failure)
                else:
                    unfinished.append((steps, done))
            group = unfinished
