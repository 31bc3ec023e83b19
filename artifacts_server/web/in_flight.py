"""Counting requests, so that a stopping server can wait for them.

aiohttp's own shutdown stops reading from its connections, which would cut off a push in mid-upload.
"""

import asyncio
from contextlib import suppress

from aiohttp import web
from aiohttp.typedefs import Handler


class InFlight:
    def __init__(self) -> None:
        self._count = 0
        self._stopping = False
        self._idle = asyncio.Event()

    @web.middleware
    async def track(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        self._count += 1
        try:
            response = await handler(request)
            # aiohttp drops a connection after an unreadable body, and the client should know it.
            if self._stopping or request.content.exception():
                response.force_close()
            return response
        finally:
            self._count -= 1
            if self._stopping and not self._count:
                self._idle.set()

    async def finish(self, seconds: float) -> None:
        self._stopping = True
        with suppress(TimeoutError):
            if self._count:
                await asyncio.wait_for(self._idle.wait(), seconds)
