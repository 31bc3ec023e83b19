"""Holding back the removals that fell due while the server was stopped, or by a jump of the clock.

After a restore or with a wrong clock, whoever runs the server gets the time to save what is about to go.
"""

import asyncio
import logging
import time
from collections.abc import Set
from functools import partial
from typing import NamedTuple

from artifacts_server.common.clock import DAY_MS, now_ms
from artifacts_server.server.features.events import webhooks
from artifacts_server.server.features.runs.sql import runs
from artifacts_server.server.features.traces import trace_pieces
from artifacts_server.server.features.upstreams import upstreams
from artifacts_server.server.kernel.catalog import events, namespaces, repos, tokens
from artifacts_server.server.kernel.catalog.database import Catalog
from artifacts_server.server.kernel.catalog.transaction import Transaction
from artifacts_server.server.kernel.settings import Settings

log = logging.getLogger(__name__)

JUMP_MS = 60_000
NAMES_LOGGED = 20
EXPIRED_TOKENS_KEPT_MS = 7 * DAY_MS


class Held(NamedTuple):
    expired_until: int = 0
    """A repo that expired up to this time stays."""
    retention: Set[tuple[str, float]] = frozenset()
    """The namespaces whose runs stay, each for as long as it keeps this period."""
    history: bool = False
    """Whether old events and tokens stay, with what force-pushes left."""


class Overdue:
    def __init__(self, catalog: Catalog, settings: Settings) -> None:
        self._catalog, self._settings = catalog, settings
        self._surveying = asyncio.Lock()
        self._held, self._until = Held(), 0.0
        self._clock_offset: float | None = None

    async def held(self) -> Held:
        """Says what must not be removed yet. Ask it right before each removal."""
        async with self._surveying:
            offset = (now := now_ms()) - time.monotonic() * 1000
            if self._clock_offset is None or abs(offset - self._clock_offset) > JUMP_MS:
                self._held, told = await self._catalog.read(partial(self._survey, now=now))
                self._until = time.monotonic() + (seconds := self._settings.overdue_seconds)
                for what in told if seconds else ():
                    log.warning(
                        "overdue, and removed in %g s (ARTIFACTS_OVERDUE_SECONDS) unless the clock or their "
                        "limits change: %s",
                        *(seconds, what),
                    )
                self._catalog.write_unawaited(partial(_pull_schedules_in, now=now))
            self._clock_offset = offset
        return self._held if time.monotonic() < self._until else Held()

    def _survey(self, tx: Transaction, now: int) -> tuple[Held, list[str]]:
        """Finds what is overdue, and describes it for the log."""
        told, retention = [], set()
        if expired := repos.expired(tx, 0, now, NAMES_LOGGED + 1):
            told.append(f"the expired repos {_listed([f'{each.namespace}/{each.name}' for each in expired])}")
        for name, days in namespaces.with_retention(tx).items():
            if old := runs.repos_with_older(tx, name, now - round(days * DAY_MS), "", NAMES_LOGGED + 1):
                retention.add((name, days))
                told.append(f"runs older than {days:g} days in the namespace {name}, in {_listed(old)}")
        # A sweep is always a little behind, which is no sign of a long stop.
        kept_ms = round(self._settings.event_retention_days * DAY_MS)
        if history := bool(
            events.some_expired(tx, now - kept_ms - DAY_MS, 1)
            or tokens.any_expired(tx, now - EXPIRED_TOKENS_KEPT_MS - DAY_MS)
        ):
            told.append("old events, expired tokens, and the history that force-pushes left")
        return Held(now, retention, history), told


def _listed(names: list[str]) -> str:
    return ", ".join(names[:NAMES_LOGGED]) + (" and more" if len(names) > NAMES_LOGGED else "")


def _pull_schedules_in(tx: Transaction, now: int) -> None:
    """Starts the work that a clock which ran ahead has put off to the far future."""
    upstreams.pull_in(tx, now, DAY_MS)
    webhooks.pull_in(tx, now, 2 * DAY_MS)
    trace_pieces.pull_in(tx, now, DAY_MS)
