"""Comparing groups of sessions with a baseline."""

import re

from artifacts_server.common import intervals
from artifacts_server.common.intervals import Sample
from artifacts_server.errors import InvalidInput
from artifacts_server.server.features.figures import session_sums
from artifacts_server.server.features.figures.session_sums import Measured
from artifacts_server.server.features.runs.queries import Tell, key_text
from artifacts_server.server.features.runs.sql.run_lists import RunFilter
from artifacts_server.server.kernel.catalog.repos import Selection
from artifacts_server.server.kernel.catalog.transaction import Transaction
from artifacts_server.wire.run_queries import Compare, Comparison, Difference

MAX_VALUES = 1000
VALUES_NAMED = 10


def compare(
    tx: Transaction, selection: Selection, only: RunFilter, query: Compare, tell: Tell
) -> list[Comparison]:
    # Sessions that no holdout could have picked may differ in other ways, such as their time.
    by = "drawn_memory" if query.by == "memory" else query.by
    if len(measured := session_sums.measure(tx, selection, only, by, MAX_VALUES + 1)) > MAX_VALUES:
        raise InvalidInput(
            f"Invalid by: it has more than the limit of {MAX_VALUES:,} values, so add a filter", pointer="/by"
        )
    groups = {key_text(query.by, each.key): each for each in measured}
    keys = sorted(groups, key=lambda key: (query.by == "memory" and key == "shown", _in_natural_order(key)))
    if keys and query.baseline is not None and query.baseline not in groups:
        named = ", ".join(keys[:VALUES_NAMED]) + (" and more" if len(keys) > VALUES_NAMED else "")
        raise InvalidInput(
            f"Invalid baseline: no session has it. The values are {named}", pointer="/baseline"
        )
    if len(keys) < 2:
        advice = ". Set a scope's holdout, and search with a session" if query.by == "memory" else ""
        tell(
            f"There is nothing to compare, since the sessions have fewer than two values of "
            f"{query.by}{advice}"
        )
        return []
    if unpriced := sum(each.unpriced for each in measured):
        tell(f"Sessions that the costs leave out, since a model of theirs has no price: {unpriced:,}")
    baseline = keys[0] if query.baseline is None else query.baseline
    return [_row(baseline, groups[baseline], key, groups[key]) for key in keys if key != baseline]


def _in_natural_order(key: str) -> list[str | int]:
    """Sorts "v9" before "v10"."""
    return [int(part) if place % 2 else part for place, part in enumerate(re.split(r"([0-9]{1,18})", key))]


def _row(baseline_key: str, baseline: Measured, key: str, other: Measured) -> Comparison:
    return Comparison(
        key=key,
        sessions=other.sessions,
        baseline_key=baseline_key,
        baseline_sessions=baseline.sessions,
        is_cost_estimated=bool(baseline.estimated or other.estimated),
        **{name: _difference(name, baseline.samples[name], sample) for name, sample in other.samples.items()},
    )


def _difference(name: str, baseline: Sample, other: Sample) -> Difference:
    bounds = (intervals.of_shares if name in session_sums.SHARES else intervals.of_means)(baseline, other)
    return Difference(
        baseline=baseline.mean if baseline.size else None,
        value=other.mean if other.size else None,
        low=bounds[0] if bounds else None,
        high=bounds[1] if bounds else None,
        baseline_sessions=baseline.size,
        sessions=other.size,
    )
