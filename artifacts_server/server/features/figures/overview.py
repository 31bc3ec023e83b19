"""A namespace's sessions and runs, summed for its page. Each execution counts once, as it does in stats."""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from artifacts_server.common.clock import DAY_MS, now_ms
from artifacts_server.errors import InvalidInput
from artifacts_server.server.features.figures import comparison, session_sums
from artifacts_server.server.features.figures.session_sums import Measured
from artifacts_server.server.features.runs.queries import Sums
from artifacts_server.server.features.runs.sql import run_lists, run_stats
from artifacts_server.server.features.runs.sql.run_lists import END, RunFilter
from artifacts_server.server.features.runs.sql.run_stats import Group
from artifacts_server.server.kernel.catalog.repos import Selection
from artifacts_server.server.kernel.catalog.transaction import Transaction
from artifacts_server.wire.run_queries import LABEL, Compare, Comparison

MAX_STEPS = 60
PLOTTED_SERIES, LISTED_SERIES = 7, 30
FAILING_CALLS = 10
COMMON_ERRORS = 5
OFFERED_LABELS = 200
# Stray dates are looked for among so many of the oldest runs.
SAMPLED_RUNS = 200
MINUTE_MS = 60_000
STEPS = {
    1000: "second",
    10_000: "10 seconds",
    MINUTE_MS: "minute",
    5 * MINUTE_MS: "5 minutes",
    30 * MINUTE_MS: "30 minutes",
    60 * MINUTE_MS: "hour",
    180 * MINUTE_MS: "3 hours",
    DAY_MS // 2: "12 hours",
    DAY_MS: "day",
    7 * DAY_MS: "week",
    30 * DAY_MS: "30 days",
    365 * DAY_MS: "year",
    200 * 365 * DAY_MS: "200 years",
}


class Asked(NamedTuple):
    selection: Selection
    span: int | None
    """The length of a period that ends now, or None for all time."""
    split: str
    baseline: str | None

    def runs(self) -> RunFilter:
        since = now_ms() - self.span if self.span else 0
        return RunFilter(since=since, once_among=self.selection, with_rollbacks=False)


class Compared(NamedTuple):
    rows: list[Comparison]
    remarks: list[str]


class Series(NamedTuple):
    value: str | None
    """The value of the split that its runs share, or None for the runs that lack one."""
    sums: Sums
    by_step: dict[int, Sums]
    """Its sums by step, if it is plotted. A step's number is its start divided by its length."""


class Period(NamedTuple):
    since: int
    until: int
    strays: int
    """How many runs are left out of the plots for being dated long before the others."""

    @property
    def step(self) -> int:
        return next(step for step in STEPS if self.until - self.since <= step * MAX_STEPS)


class Overview(NamedTuple):
    period: Period
    whole: Series
    series: list[Series]
    """The listed series, those with the most runs first."""
    has_more_series: bool
    rest: dict[int, Sums]
    """The sums of all the series that are not plotted, by step."""
    rollbacks: int
    failing: list[tuple[str, Sums]]
    """The methods that failed in the most runs."""
    errors: list[tuple[str, int]]
    """The commonest kinds of error, each with its number of runs."""
    label_splits: list[str]
    sessions: Measured
    by_split: Compared | None
    by_memory: Compared


def read(tx: Transaction, asked: Asked) -> Overview | None:
    """Sums every run of a period, or gives None if it has none."""
    selection, span, split, baseline = asked
    if not (period := _period(tx, selection, only := asked.runs(), span)):
        return None
    only = only._replace(until=period.until)
    grouped = partial(run_stats.groups, tx, selection, with_sessions=False)
    ranked = grouped(only, [split], LISTED_SERIES + 1, largest_first=True)
    plotted = [each.key[0] for each in ranked[:PLOTTED_SERIES]]
    groups = grouped(only, [period.step, split], END, places=plotted) if plotted else []
    # A run is in the group of each connector that it called, or in none, so those groups do not add up.
    whole = grouped(only, [period.step], END) if split == "connector" else groups
    failing = grouped(only._replace(has_failed_calls=True), ["method"], END)
    failing.sort(key=lambda group: (-group.with_failed_calls, group.key))

    def by_step(place: int) -> dict[int, Sums]:
        return _by_step([group for group in groups if group.key[1] == place], period)

    return Overview(
        period=period,
        whole=Series(None, Sums.from_groups(whole), _by_step(whole, period)),
        series=[
            Series(each.key[0], Sums.from_groups([each]), by_step(place) if place < PLOTTED_SERIES else {})
            for place, each in enumerate(ranked[:LISTED_SERIES])
        ],
        has_more_series=len(ranked) > LISTED_SERIES,
        rest={} if split == "connector" else by_step(PLOTTED_SERIES),
        # The period ends with the last run, and its rollback comes later.
        rollbacks=run_lists.count(
            tx, selection, RunFilter("rolled_back", since=only.since, once_among=selection)
        ),
        failing=[
            (group.key[0], Sums.from_groups([group]))
            for group in failing[:FAILING_CALLS]
            if group.failed_calls
        ],
        errors=[
            (each.key[0], each.runs) for each in grouped(only, ["error"], COMMON_ERRORS, largest_first=True)
        ],
        label_splits=[LABEL + key for key in run_stats.label_keys(tx, selection, only, OFFERED_LABELS)],
        sessions=session_sums.measure(tx, selection, only, "all", 1)[0],
        by_split=None
        if split in ("status", "connector")
        else _compared(tx, selection, only, split, baseline),
        by_memory=_compared(tx, selection, only, "memory", None),
    )


def _compared(
    tx: Transaction, selection: Selection, only: RunFilter, by: str, baseline: str | None
) -> Compared:
    remarks: list[str] = []
    try:
        query = Compare.model_construct(by=by, baseline=baseline)
        return Compared(comparison.compare(tx, selection, only, query, remarks.append), remarks)
    except InvalidInput as refusal:
        cause = str(refusal).partition(": ")[2]
        return Compared(
            [], [f"There is no comparison by this {'baseline' if baseline else 'key'}, since {cause}"]
        )


def _period(tx: Transaction, selection: Selection, only: RunFilter, span: int | None) -> Period | None:
    if not (newest := run_lists.times(tx, selection, only, 1)):
        return None
    if span:
        return Period(only.since, max(newest[0], only.since + span) + 1, 0)
    until, oldest = newest[0] + 1, run_lists.times(tx, selection, only, SAMPLED_RUNS, oldest_first=True)
    strays = max(
        (
            place
            for place in range(1, min(len(oldest), len(oldest) // 10 + 2))
            if oldest[place] - oldest[place - 1] > 4 * max(until - oldest[place], DAY_MS)
        ),
        default=0,
    )
    return Period(oldest[strays], until, strays)


def _by_step(groups: Sequence[Group], period: Period) -> dict[int, Sums]:
    gathered = defaultdict(list)
    for group in groups:
        if group.key[0] >= period.since // period.step:
            gathered[group.key[0]].append(group)
    return {step: Sums.from_groups(gathered[step]) for step in sorted(gathered)}
