"""Whether requests have lately kept the process busy, so that optional work should wait."""

import asyncio
import time

TICK_SECONDS = 0.2
BUSY_CPU_SHARE = 0.5
BUSY_REQUESTS_PER_SECOND = 50


class Load:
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
        """Counts requests too, since CPU time alone would not tell them from the deferred work itself."""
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
