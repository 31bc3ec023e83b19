"""A namespace's runs over time, summed for its plots. Each execution counts once, as it does in stats."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import msgspec

from artifacts_server.common.clock import DAY_MS, now_ms
from artifacts_server.server.features.runs import queries
from artifacts_server.server.features.runs.sql import run_lists
from artifacts_server.server.features.runs.sql.run_lists import RunFilter
from artifacts_server.server.features.runs.sql.run_stats import Group
from artifacts_server.server.kernel.catalog.repos import Selection
from artifacts_server.server.kernel.catalog.transaction import Transaction
from artifacts_server.wire.run_queries import LABEL

QUICKLY_SUMMED = 10_000
MAX_STEPS = 60
PLOTTED_SERIES, LISTED_SERIES = 7, 30
FAILING_CALLS = 10
OFFERED_LABELS = 12
# The oldest runs, among which stray dates are looked for, and the newest, whose labels are offered as splits.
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


class Sums(NamedTuple):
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
    sessions: int
    sessions_right: int
    sessions_wrong: int
    cost_usd: float | None
    median_ms: float | None

    @classmethod
    def from_groups(cls, groups: Sequence[Group]) -> "Sums":
        """Adds groups up. Its counts of sessions hold only for a single group."""
        costs = [group.cost_usd for group in groups if group.cost_usd is not None]
        durations = ",".join(group.durations_us for group in groups if group.durations_us)
        added = (sum([getattr(group, name) for group in groups]) for name in cls._fields[:-2])
        return cls._make([*added, sum(costs) if costs else None, queries.median_and_p95_ms(durations)[0]])


class Series(NamedTuple):
    value: str | None
    """The value of the split that its runs share, or None for the runs that lack one."""
    sums: Sums
    by_step: dict[int, Sums]
    """Its sums by step, if it is plotted. A step's number is its start divided by its length."""


class Period(NamedTuple):
    since: int
    until: int
    is_cut: bool
    """Whether it starts later than was asked, since it would hold more than `QUICKLY_SUMMED` runs."""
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
    series_count: int
    rest: dict[int, Sums]
    """The sums of all the series that are not plotted, by step."""
    rollbacks: int
    failing: list[tuple[str, Sums]]
    """The methods that failed in the most runs."""
    label_splits: list[str]


def read(
    tx: Transaction, selection: Selection, span: int | None, split: str, is_whole: bool
) -> Overview | None:
    """Sums the runs of a span that ends now, or of all time if `span` is None. Gives None if it has none."""
    once = RunFilter(once_among=selection, with_rollbacks=False)
    if not (period := _period(tx, selection, once, span, is_whole)):
        return None
    plotted = once._replace(since=period.since, until=period.until)
    only = plotted._replace(since=0) if period.strays else plotted
    without_sessions = partial(queries.grouped, tx, selection, with_sessions=False)
    groups = without_sessions(plotted, [period.step, split])
    # A run is in the group of each connector that it called, or in none.
    whole = without_sessions(plotted, [period.step]) if split == "connector" else groups
    by_value: dict[str | None, list[Group]] = defaultdict(list)
    for group in groups:
        by_value[group.key[1]].append(group)
    ranked = sorted(
        queries.grouped(tx, selection, only, [split]), key=lambda each: (-each.runs, each.key[0] or "")
    )
    failing = without_sessions(only._replace(has_failed_calls=True), ["method"])
    failing.sort(key=lambda group: (-group.with_failed_calls, group.key))
    return Overview(
        period=period,
        whole=Series(None, Sums.from_groups(queries.grouped(tx, selection, only, [])), _by_step(whole)),
        series=[
            Series(
                each.key[0],
                Sums.from_groups([each]),
                _by_step(by_value[each.key[0]]) if place < PLOTTED_SERIES else {},
            )
            for place, each in enumerate(ranked[:LISTED_SERIES])
        ],
        series_count=len(ranked),
        rest=_by_step([group for each in ranked[PLOTTED_SERIES:] for group in by_value[each.key[0]]]),
        rollbacks=run_lists.count(
            tx, selection, RunFilter("rolled_back", since=only.since, until=period.until)
        ),
        failing=[
            (group.key[0], Sums.from_groups([group]))
            for group in failing[:FAILING_CALLS]
            if group.failed_calls
        ],
        label_splits=_label_splits(tx, selection, only),
    )


def _period(
    tx: Transaction, selection: Selection, only: RunFilter, span: int | None, is_whole: bool
) -> Period | None:
    now = now_ms()
    only = only._replace(since=now - span if span else 0)
    if not (newest := run_lists.times(tx, selection, only, 1)):
        return None
    until = max(newest[0], now if span else 0) + 1
    if not is_whole and (beyond := run_lists.times(tx, selection, only, 1, offset=QUICKLY_SUMMED)):
        cut = Period(min(beyond[0] + 1, newest[0]), until, True, 0)
        next_step = cut.since + -cut.since % cut.step
        return cut._replace(since=next_step) if next_step <= newest[0] else cut
    if span:
        return Period(only.since, until, False, 0)
    oldest = run_lists.times(tx, selection, only, SAMPLED_RUNS, oldest_first=True)
    strays = max(
        (
            place
            for place in range(1, min(len(oldest), len(oldest) // 10 + 2))
            if oldest[place] - oldest[place - 1] > 4 * max(until - oldest[place], DAY_MS)
        ),
        default=0,
    )
    return Period(oldest[strays], until, False, strays)


def _by_step(groups: Sequence[Group]) -> dict[int, Sums]:
    gathered = defaultdict(list)
    for group in groups:
        gathered[group.key[0]].append(group)
    return {step: Sums.from_groups(gathered[step]) for step in sorted(gathered)}


def _label_splits(tx: Transaction, selection: Selection, only: RunFilter) -> list[str]:
    """Lists the newest runs' label keys as splits, the commonest first."""
    newest = run_lists.page(tx, selection, only, None, SAMPLED_RUNS)
    labels = (run.details.labels for run in newest if run.details and run.details.labels)
    keys = Counter(key for each in labels for key in msgspec.json.decode(each))
    return [LABEL + key for key, _ in keys.most_common(OFFERED_LABELS)]
