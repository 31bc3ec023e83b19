"""Lets the event loop stand back while a thread runs many short statements.

Each statement lets go of Python's lock. With the loop hard at work too, the two threads pass the lock from
core to core so often that they get about a fifth less done than by taking turns.
"""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress

# A turn that lasts longer is waiting for something, and requests must not wait with it.
LONGEST_TURN_SECONDS = 0.01


class Turns:
    def __init__(self) -> None:
        self._under_way: set[object] = set()
        self._deadline = 0.0
        self._over = asyncio.Event()
        self._alarm: asyncio.TimerHandle | None = None
        """Set while requests wait. Only then is the loop worth waking."""

    def begin(self) -> Callable[[], None]:
        """Called on the loop. Returns what ends the turn, which any thread may call, and more than once."""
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
