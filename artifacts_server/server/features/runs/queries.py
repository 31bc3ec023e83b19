"""Answering questions about many runs: a page of them, or their sums."""

import re
import statistics
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeVar

import msgspec

from artifacts_server.common.fairness import Slots
from artifacts_server.errors import InvalidInput
from artifacts_server.server.features.runs import history
from artifacts_server.server.features.runs.details import Tagging
from artifacts_server.server.features.runs.sql import run_lists, run_stats
from artifacts_server.server.features.runs.sql.run_lists import END, Position, RunFilter
from artifacts_server.server.features.runs.sql.run_stats import PERIOD_MS, Group
from artifacts_server.server.features.runs.sql.run_tags import Kind, Tag
from artifacts_server.server.features.runs.sql.runs import Run
from artifacts_server.server.features.text_search import search_terms
from artifacts_server.server.features.text_search.text_index import TextIndex
from artifacts_server.server.kernel import cursors
from artifacts_server.server.kernel.auth import credentials
from artifacts_server.server.kernel.auth.access import Address
from artifacts_server.server.kernel.auth.grants import Grant
from artifacts_server.server.kernel.catalog import repos
from artifacts_server.server.kernel.catalog.database import Catalog, Work
from artifacts_server.server.kernel.catalog.repos import Selection
from artifacts_server.server.kernel.catalog.transaction import Transaction
from artifacts_server.wire import name_rules
from artifacts_server.wire.base import Page, from_epoch_ms
from artifacts_server.wire.run_queries import ListRuns, ReadStats, RunFilters, StatsRow
from artifacts_server.wire.runs import RunSummary

MAX_GROUPS = 100_000
STILL_READING = "The server is still reading the details of some runs, so this answer leaves those out"

T = TypeVar("T")
Tell = Callable[[str], None]

_TAG_FILTERS: tuple[Kind, ...] = ("session", "model", "called", "failed_in", "error")
_PERIOD_FORMATS = {"hour": "%Y-%m-%dT%H:00Z", "day": "%Y-%m-%d"}


class Sums(NamedTuple):
    """The figures that a page shows of some runs."""

    runs: int
    failed: int
    failed_calls: int
    with_failed_calls: int
    right: int
    wrong: int
    input_tokens: int
    output_tokens: int
    estimated: int
    unpriced: int
    cost_usd: float | None
    median_ms: float | None

    @classmethod
    def from_groups(cls, groups: Sequence[Group]) -> "Sums":
        costs = [group.cost_usd for group in groups if group.cost_usd is not None]
        durations = ",".join(group.durations_us for group in groups if group.durations_us)
        added = (sum([getattr(group, name) for group in groups]) for name in cls._fields[:-2])
        return cls._make([*added, sum(costs) if costs else None, median_and_p95_ms(durations)[0]])


class RunQueries:
    def __init__(self, catalog: Catalog, texts: TextIndex, tagging: Tagging) -> None:
        self._catalog, self._texts, self._tagging = catalog, texts, tagging
        # Each keeps a reader for long, and other requests need the rest.
        self._summing = Slots(running=2, waiting=64, what="requests for stats")

    async def selected(self, grant: Grant, namespace: str, repo: str | None) -> Selection:
        """Selects one repo by its name, or all that the grant covers for None or "*"."""
        if repo in (None, "*"):
            return grant.selection(namespace)
        found = await Address(grant, namespace, name_rules.check_repo(repo or "", "/repo")).read(
            self._catalog
        )
        return Selection(found.namespace, repo_id=found.id)

    async def prepared(
        self,
        grant: Grant,
        selection: Selection,
        query: RunFilters,
        tell: Tell,
        *,
        needs_details: bool = False,
    ) -> RunFilter:
        """Makes the query's filter, and waits until the indexes that it needs hold every acknowledged run."""
        only = _filter_of(query, tell)
        if (only.tags or needs_details) and not await self._tagging.catch_up(selection):
            tell(STILL_READING)
        if only.terms:
            await self._texts.catch_up(selection)
            await self._catalog.read(lambda tx: _tell_of_huge_runs(tx, selection, only, tell))
        if only.tags or only.terms or needs_details:  # The namespace may have changed hands during the wait.
            await self._catalog.read(lambda tx: credentials.confirmed(tx, grant))
        return only

    async def page(self, grant: Grant, selection: Selection, query: ListRuns, tell: Tell) -> Page[RunSummary]:
        before = position_of(query.cursor)
        only = await self.prepared(grant, selection, query, tell)

        def read(tx: Transaction) -> Page[RunSummary]:
            rows = run_lists.page(tx, selection, only, before, query.limit + 1)
            items, cursor = rows[: query.limit], cursor_at(rows[-2]) if len(rows) > query.limit else None
            return Page(self._tagging.completed(tx, items), query.limit, cursor).map(history.summary)

        return await self._catalog.read(read)

    async def stats(self, grant: Grant, namespace: str, query: ReadStats, tell: Tell) -> list[StatsRow]:
        selection, by = await self.selected(grant, namespace, query.repo), query.by or []
        only = await self.prepared(grant, selection, query, tell, needs_details=True)
        only = only._replace(once_among=grant.selection(namespace), with_rollbacks=bool(only.status))

        def read(tx: Transaction) -> list[StatsRow]:
            rows = [_row(group, by) for group in _by_session_and_repo(tx, selection, only, by)]
            rows.sort(key=lambda row: [(part is None, part or "") for part in (*row.key, row.repo)])
            return sorted(rows, key=lambda row: -row.runs) if "error" in by else rows

        if await self._catalog.read(partial(_is_one_fork, selection=selection)):
            tell(
                "The repo is a fork. A run that it inherited counts for the oldest repo that the token covers"
            )
        return await self.read_in_slot(read)

    async def read_in_slot(self, work: Work[T]) -> T:
        """Runs a read that may pass over all of a namespace's runs, in one of the few slots for those."""
        async with self._summing.slot():
            return await self._catalog.read(work)


def cursor_at(run: Run) -> str:
    return cursors.at("runs", (run.listed_at, str(run.seq)))


def position_of(cursor: str | None) -> Position | None:
    if not (position := cursors.position(cursor, "runs")):
        return None
    if not re.fullmatch(r"[0-9]{1,18}", position[1]):
        raise cursors.invalid()
    return min(int(position[0]), END), int(position[1])


def grouped(
    tx: Transaction,
    selection: Selection,
    only: RunFilter,
    by: Sequence[str | int],
    *,
    with_sessions: bool = True,
) -> list[Group]:
    groups = run_stats.groups(tx, selection, only, by, MAX_GROUPS + 1, with_sessions=with_sessions)
    if len(groups) > MAX_GROUPS:
        raise InvalidInput(
            f"Invalid by: it makes more than the limit of {MAX_GROUPS:,} groups, so add a filter",
            pointer="/by",
        )
    return groups


def _by_session_and_repo(
    tx: Transaction, selection: Selection, only: RunFilter, by: list[str]
) -> list[Group]:
    """Groups the runs, and keeps apart the sessions of one name in different repos."""
    return grouped(tx, selection, only, [*by, "session_repo"] if "session" in by else by)


def _is_one_fork(tx: Transaction, selection: Selection) -> bool:
    return bool(selection.repo_id and (repo := repos.by_id(tx, selection.repo_id)) and repo.family)


def _filter_of(query: RunFilters, tell: Tell) -> RunFilter:
    since, until = query.since or 0, END if query.until is None else query.until
    if query.since is not None and since > until:
        raise InvalidInput("Invalid since: it is later than until", pointer="/since")
    terms = search_terms.of_query(query.search or "")
    if (query.search or "").strip() and not terms:
        tell("The search has no letter or digit, and so finds nothing")
        until = since
    tags: list[Tag] = [(kind, value) for kind in _TAG_FILTERS if (value := getattr(query, kind))]
    tags += [("label", label) for label in query.label]
    return RunFilter(
        status=query.status,
        connector=query.connector,
        verdict=query.verdict,
        terms=terms,
        tags=tags,
        since=since,
        until=until,
    )


def _tell_of_huge_runs(tx: Transaction, selection: Selection, only: RunFilter, tell: Tell) -> None:
    if cut := run_lists.page(tx, selection, only._replace(terms=[search_terms.INCOMPLETE]), None, 1):
        tell(
            f"Some runs are too large to be searched whole, such as {cut[0].repo_name}@{cut[0].sha[:12]}: "
            f"the limit is {search_terms.MAX_TERMS:,} different words a run, "
            f"and {search_terms.INDEXED_BYTES_PER_FILE >> 20} MiB a file"
        )


def median_and_p95_ms(durations_us: str | None) -> tuple[float | None, float | None]:
    """Gives the median of durations, and their 95th percentile by nearest rank."""
    if not (durations := sorted(msgspec.json.decode(f"[{durations_us or ''}]"))):
        return None, None
    return statistics.median(durations) / 1000, durations[-(-len(durations) * 95 // 100) - 1] / 1000


def _row(group: Group, by: Sequence[str]) -> StatsRow:
    p50, p95 = median_and_p95_ms(group.durations_us)
    fields: dict[str, Any] = group._asdict() | {
        "key": [*map(key_text, by, group.key)],
        "repo": group.key[-1] if "session" in by else None,
        "cost_usd": group.cost_usd and round(group.cost_usd, 10),
    }
    return StatsRow(**fields, p50_ms=p50, p95_ms=p95)


def key_text(name: str, value: Any) -> Any:
    return (
        from_epoch_ms(value * PERIOD_MS[name]).strftime(_PERIOD_FORMATS[name]) if name in PERIOD_MS else value
    )
