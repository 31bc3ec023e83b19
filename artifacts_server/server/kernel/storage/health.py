"""Whether the services that a server depends on answer. One machine has none."""

import logging
from collections.abc import Awaitable, Callable, Mapping
from functools import partial

from artifacts_server.errors import Outage
from artifacts_server.server.kernel.jobs import Job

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

    def jobs(self) -> list[Job]:
        return [
            Job(f"probing the {service}", partial(self._probe, service), pause=0, woken_by=None)
            for service in self._probes
        ]

    async def _probe(self, service: str) -> float:
        try:
            pause = await self._probes[service]()
        except Outage as outage:
            if service not in self._outages:
                log.warning("%s: %s", outage, outage.__cause__ or "it does not answer in time")
            self._outages[service] = str(outage)
            return RETRY_SECONDS
        if self._outages.pop(service, None):
            log.warning("the %s is back", service)
        return pause
