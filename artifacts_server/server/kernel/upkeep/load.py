"""Whether requests have lately kept the process busy, so that optional work should wait."""

import asyncio
import time

TICK_SECONDS = 0.2
BUSY_CPU_SHARE = 0.5
BUSY_REQUESTS = 10


class Load:
    def __init__(self) -> None:
        self.requests = 0
        self.is_busy = False

    async def watch(self) -> None:
        """CPU time alone would not tell requests from the deferred work itself."""
        while True:
            cpu, requests = time.process_time(), self.requests
            await asyncio.sleep(TICK_SECONDS)
            is_hot = time.process_time() - cpu > TICK_SECONDS * BUSY_CPU_SHARE
            self.is_busy = is_hot and self.requests - requests >= BUSY_REQUESTS

    async def quiet(self, at_most_seconds: float) -> None:
        """Waits until the server is not busy."""
        deadline = time.monotonic() + at_most_seconds
        while self.is_busy and time.monotonic() < deadline:
            await asyncio.sleep(TICK_SECONDS)
