"""Holding back the removals that fell due while the server was stopped, or by a jump of the clock.

After a restore or with a wrong clock, whoever runs the server gets the time to save what is about to go.
"""

import asyncio
import logging
import time
from collections.abc import Hashable, Sequence, Set
from functools import partial
from typing import NamedTuple

from artifacts_server.common.clock import DAY_MS, now_ms
from artifacts_server.server.kernel.catalog import events, repos, tokens
from artifacts_server.server.kernel.catalog.database import Catalog
from artifacts_server.server.kernel.catalog.transaction import Transaction
from artifacts_server.server.kernel.hooks import Hooks, defined
from artifacts_server.server.kernel.settings import Settings

log = logging.getLogger(__name__)

JUMP_MS = 60_000
NAMES_LOGGED = 20
EXPIRED_TOKENS_KEPT_MS = 7 * DAY_MS


class Held(NamedTuple):
    """The removals that are being held back."""

    expired_until: int = 0
    """The time up to which expired repos stay."""
    of_features: Set[Hashable] = frozenset()
    """The keys that the features' `overdue` hooks gave."""
    history: bool = False
    """Whether old events and tokens stay, with what force-pushes left."""


class Overdue:
    def __init__(self, catalog: Catalog, settings: Settings, features: Sequence[Hooks]) -> None:
        self._catalog, self._settings, self._features = catalog, settings, features
        self._surveying = asyncio.Lock()
        self._held, self._until = Held(), 0.0
        self._clock_offset: float | None = None

    async def held(self) -> Held:
        """Says what must not be removed yet. Ask it right before each removal."""
        async with self._surveying:
            offset = (now := now_ms()) - time.monotonic() * 1000
            if self._clock_offset is None or abs(offset - self._clock_offset) > JUMP_MS:
                self._held, descriptions = await self._catalog.read(partial(self._survey, now=now))
                self._until = time.monotonic() + (seconds := self._settings.overdue_seconds)
                for what in descriptions if seconds else ():
                    log.warning(
                        "overdue, and removed in %g s (ARTIFACTS_OVERDUE_SECONDS) unless the clock or their "
                        "limits change: %s",
                        seconds,
                        what,
                    )
                self._catalog.write_unawaited(partial(self._pull_schedules_in, now=now))
            self._clock_offset = offset
        return self._held if time.monotonic() < self._until else Held()

    def _survey(self, tx: Transaction, now: int) -> tuple[Held, list[str]]:
        """Finds what is overdue, and describes it for the log."""
        descriptions, held = [], set[Hashable]()
        if expired := repos.expired(tx, 0, now, NAMES_LOGGED + 1):
            descriptions.append(
                f"the expired repos {name_some([f'{each.namespace}/{each.name}' for each in expired])}"
            )
        for hook in defined(each.overdue for each in self._features):
            held.update(found := hook(tx, now))
            descriptions += found.values()
        # A sweep is always a little behind, which is no sign of a long stop.
        kept_ms = round(self._settings.event_retention_days * DAY_MS)
        if history := bool(
            events.some_expired(tx, now - kept_ms - DAY_MS, 1)
            or tokens.any_expired(tx, now - EXPIRED_TOKENS_KEPT_MS - DAY_MS)
        ):
            descriptions.append("old events, expired tokens, and the history that force-pushes left")
        return Held(now, held, history), descriptions

    def _pull_schedules_in(self, tx: Transaction, now: int) -> None:
        for hook in defined(each.clock_set for each in self._features):
            hook(tx, now)

    @property
    def seconds_held(self) -> float | None:
        """Says when a job that was held back should look again."""
        return left if (left := self._until - time.monotonic()) > 0 else None


def name_some(names: list[str]) -> str:
    return ", ".join(names[:NAMES_LOGGED]) + (" and more" if len(names) > NAMES_LOGGED else "")
