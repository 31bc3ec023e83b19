"""Lets the event loop stand back while a thread runs many short statements.

Each statement lets go of Python's lock. With the loop hard at work too, the two threads pass the lock from
core to core so often that they get a quarter less done than by taking turns.
"""

import asyncio
from collections.abc import Callable

# A turn that lasts longer is waiting for something, and requests must not wait with it.
LONGEST_TURN_SECONDS = 0.01


class Turns:
    def __init__(self) -> None:
        self._under_way: set[object] = set()
        self._over = asyncio.Event()

    def begin(self) -> Callable[[], None]:
        """Returns what ends the turn. Both are called on the loop."""

        def end() -> None:
            limit.cancel()
            self._under_way.discard(end)
            if not self._under_way:
                self._over.set()

        limit = asyncio.get_running_loop().call_later(LONGEST_TURN_SECONDS, end)
        self._under_way.add(end)
        self._over.clear()
        return end

    async def give_way(self) -> None:
        if self._under_way:
            await self._over.wait()
