"""Whether the services that a server depends on answer. One machine has none."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Mapping

from artifacts_server.common.concurrency import logged_failure
from artifacts_server.errors import Outage

log = logging.getLogger(__name__)

Probe = Callable[[], Awaitable[float]]
"""Raises `Outage`, or gives the seconds until it should be called again."""

RETRY_SECONDS = 0.25


class Health:
    def __init__(self, probes: Mapping[str, Probe]) -> None:
        self._probes = probes
        self._outages: dict[str, str] = {}

    @property
    def outage(self) -> str | None:
        return next(iter(self._outages.values()), None)

    async def watch(self) -> None:
        await asyncio.gather(*map(self._watch, self._probes))

    async def _watch(self, service: str) -> None:
        while True:
            pause = RETRY_SECONDS
            with logged_failure(f"probing the {service}"):
                try:
                    pause = await self._probes[service]()
                except Outage as outage:
                    if service not in self._outages:
                        log.warning("%s: %s", outage, outage.__cause__ or "it does not answer in time")
                    self._outages[service] = str(outage)
                else:
                    if self._outages.pop(service, None):
                        log.warning("the %s is back", service)
            await asyncio.sleep(pause)
