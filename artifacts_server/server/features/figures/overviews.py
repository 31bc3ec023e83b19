"""Giving an overview quickly. That of a large period takes seconds to sum, and so is kept."""

import asyncio
import time
from collections.abc import Hashable
from functools import partial
from typing import NamedTuple

from cachetools import TTLCache

from artifacts_server.common.clock import now_ms
from artifacts_server.common.concurrency import cancelled
from artifacts_server.server.features.figures import overview
from artifacts_server.server.features.figures.overview import Asked, Overview
from artifacts_server.server.features.runs.queries import RunQueries
from artifacts_server.server.features.runs.sql import prices, run_lists
from artifacts_server.server.kernel.catalog import events, namespaces
from artifacts_server.server.kernel.catalog.database import Catalog
from artifacts_server.server.kernel.catalog.repos import Selection
from artifacts_server.server.kernel.catalog.transaction import Transaction

FEW_RUNS = 5000
"""A period with no more runs than this is summed for each visit."""
MANY_RUNS = 50_000
"""No visit waits for the sums of a period with more runs than this."""
QUICK_SECONDS = 1
"""A visit waits for new sums, and is not given older ones, if those took less than this."""
FRESH_MS = 60_000
MOST_KEPT, KEPT_SECONDS = 200, 86_400
_CHANGES = ("pushed", "run.recorded", "run.judged", "forked", "updated", "deleted")


class Summed(NamedTuple):
    overview: Overview | None
    at: int
    seconds: float
    newest_event: int
    is_outdated: bool = False


class Overviews:
    def __init__(self, catalog: Catalog, queries: RunQueries) -> None:
        self._catalog, self._queries = catalog, queries
        self._running: dict[Hashable, asyncio.Task[Summed]] = {}
        self._ended: TTLCache[Hashable, asyncio.Task[Summed]] = TTLCache(MOST_KEPT, KEPT_SECONDS)

    async def close(self) -> None:
        await cancelled(*self._running.values())

    async def get(self, asked: Asked) -> Summed | None:
        """Gives the newest sums at hand, or None while the first are being made."""
        runs, key = await self._catalog.read(partial(_size_and_key, asked=asked))
        if runs <= FEW_RUNS:
            return await self._catalog.read(partial(_sum, asked=asked))
        if (kept := await self._kept(key, asked)) and not kept.is_outdated:
            return kept
        if not (task := self._running.get(key)):
            task = asyncio.create_task(self._queries.read_in_slot(partial(_sum, asked=asked)))
            task.add_done_callback(partial(self._keep, key))
            self._running[key] = task
        if kept.seconds >= QUICK_SECONDS if kept else runs > MANY_RUNS:
            return kept
        await asyncio.wait([task])
        return (kept := await self._kept(key, asked)) and kept._replace(is_outdated=False)

    def _keep(self, key: Hashable, task: "asyncio.Task[Summed]") -> None:
        self._ended[key] = self._running.pop(key)
        if not task.cancelled():
            task.exception()  # The next visit is told of a failure, and nothing else need be.

    async def _kept(self, key: Hashable, asked: Asked) -> Summed | None:
        if not (task := self._ended.get(key)):
            return None
        if task.exception():
            del self._ended[key]
        kept = await self._catalog.read(partial(_checked, summed=task.result(), selection=asked.selection))
        if not kept and self._ended.get(key) is task:
            del self._ended[key]
        return kept


def _size_and_key(tx: Transaction, asked: Asked) -> tuple[int, Hashable]:
    """Counts the period's runs. The key also holds what can change the sums without an event."""
    name, only = asked.selection.namespace, asked.runs()._replace(once_among=None, with_rollbacks=True)
    created_at = (namespace := namespaces.get(tx, name)) and namespace.created_at
    key = asked, created_at, (*prices.own(tx, name).items(),)
    return run_lists.count(tx, asked.selection, only, MANY_RUNS + 1), key


def _sum(tx: Transaction, asked: Asked) -> Summed:
    at, began, newest_event = now_ms(), time.monotonic(), events.newest(tx)
    return Summed(overview.read(tx, asked), at, time.monotonic() - began, newest_event)


def _checked(tx: Transaction, summed: Summed, selection: Selection) -> Summed | None:
    """Notes whether sums are outdated. It drops them if they may hold a text that has been purged since."""
    since = summed.newest_event
    if events.expired_up_to(tx) > since or events.page(
        tx, Selection(selection.namespace), ["rewritten"], since, 1
    ):
        return None
    has_changed = bool(events.page(tx, selection, _CHANGES, since, 1))
    return summed._replace(is_outdated=has_changed or now_ms() - summed.at > FRESH_MS)
