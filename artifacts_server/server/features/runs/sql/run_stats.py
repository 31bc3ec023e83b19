"""Sums over runs. The database does the work, since it does not hold the GIL meanwhile."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from artifacts_server.common.clock import DAY_MS
from artifacts_server.server.features.runs.sql import prices, run_lists
from artifacts_server.server.features.runs.sql.run_lists import RunFilter, Source
from artifacts_server.server.kernel.catalog.repos import Selection
from artifacts_server.server.kernel.catalog.transaction import Transaction
from artifacts_server.wire.error_kinds import NO_MESSAGE
from artifacts_server.wire.run_queries import LABEL

PERIOD_MS = {"hour": DAY_MS // 24, "day": DAY_MS}

_COLUMNS = {"repo": "repos.name", "model": "model", "status": "status", "session": "session"}
_COLUMNS["all"] = "0"
_COLUMNS["session_repo"] = "CASE WHEN session IS NOT NULL THEN repos.name END"
_COLUMNS["error"] = f"coalesce(error_kind, '{NO_MESSAGE}')"
_COLUMNS["memory"] = "replace(memory, 'drawn', 'shown')"
_COLUMNS["drawn_memory"] = "replace(nullif(memory, 'shown'), 'drawn', 'shown')"
_SESSION = "runs.repo_id || coalesce(' ' || runs.session, '/' || runs.execution_id)"


class Group(NamedTuple):
    key: Sequence[Any]
    runs: int
    failed: int
    calls: int
    failed_calls: int
    with_failed_calls: int
    """The runs in which such a call failed."""
    right: int
    wrong: int
    input_tokens: int
    output_tokens: int
    cached_tokens: int
    cost_usd: float | None
    estimated: int
    unpriced: int
    durations_us: str | None
    """The runs' durations, with commas between."""
    sessions: int = 0
    sessions_right: int = 0
    sessions_wrong: int = 0


class Grouping(NamedTuple):
    """The runs of a filter, with the SQL of their keys."""

    keys: list[str]
    key_values: list[object]
    source: Source
    has_calls: bool
    """Whether a run has a row for each connector or method that it called."""


class _Dialect(NamedTuple):
    each: str
    """A table with a row for each member of the JSON object in a column."""
    item: str
    """An item of that member, which is an array."""
    durations: str


_SQLITE = _Dialect(
    "json_each({}) AS called",
    "json_extract(called.value, '$[{}]')",
    "group_concat(duration_us)",
)
_POSTGRES = _Dialect(
    "jsonb_each(CAST({} AS jsonb)) AS called",
    "(called.value ->> {})",
    "string_agg(CAST(duration_us AS TEXT), ',')",
)


def grouping(tx: Transaction, selection: Selection, only: RunFilter, by: Sequence[str | int]) -> Grouping:
    """Builds the SQL to group runs by. A number in `by` is the length of a period, in milliseconds."""
    dialect = _SQLITE if tx.is_sqlite else _POSTGRES
    source = run_lists.source(tx, selection, only._replace(has_error="error" in by))
    if column := "by_method" if "method" in by else "by_connector" if "connector" in by else None:
        source = source._replace(tables=f"{source.tables} CROSS JOIN {dialect.each.format(column)}")
    return Grouping(
        [_key(tx, name, dialect, "method" in by) for name in by],
        [name.removeprefix(LABEL) for name in by if isinstance(name, str) and name.startswith(LABEL)],
        source,
        bool(column),
    )


def groups(
    tx: Transaction,
    selection: Selection,
    only: RunFilter,
    by: Sequence[str | int],
    limit: int,
    *,
    with_sessions: bool = True,
    largest_first: bool = False,
    places: Sequence[str | None] | None = None,
) -> list[Group]:
    """Sums the runs in groups. A session counts in each group that has one of its runs.

    With `places`, the last key is its value's place in that list, and all other values share the next place.
    """
    dialect = _SQLITE if tx.is_sqlite else _POSTGRES
    keys, key_values, (tables, where, values, _), has_calls = grouping(tx, selection, only, by)
    if places:
        cases = " ".join(f"WHEN ? THEN {place}" for place in range(len(places)))
        keys[-1] = f"CASE coalesce('=' || {keys[-1]}, '') {cases} ELSE {len(places)} END"
        key_values += ["" if each is None else f"={each}" for each in places]
    calls, failed_calls = "calls", "failed_calls"
    if has_calls:
        calls, failed_calls = (f"CAST({dialect.item.format(position)} AS BIGINT)" for position in (0, 1))
    verdict, for_verdict = run_lists.counted_verdict(tx, only)
    sums = [
        "count(*)",
        "count(*) FILTER (WHERE status = 'error')",
        *(f"coalesce(sum({each}), 0)" for each in (calls, failed_calls)),
        f"count(*) FILTER (WHERE {failed_calls} > 0)",
        *(f"count(*) FILTER (WHERE {verdict} = '{each}')" for each in ("right", "wrong")),
        *(f"coalesce(sum({each}_tokens), 0)" for each in ("input", "output", "cached")),
        prices.COST,
        prices.ESTIMATED,
        prices.UNPRICED,
        dialect.durations,
    ]
    if with_sessions:
        of_session, _ = run_lists.session_verdict(tx, only)
        sums.append(f"count(DISTINCT {_SESSION})")
        sums += [
            f"count(DISTINCT {_SESSION}) FILTER (WHERE {of_session} = '{each}')"
            for each in ("right", "wrong")
        ]
    numbers = f"GROUP BY {', '.join(str(number + 1) for number in range(len(by)))}" if by else ""
    numbers += " ORDER BY count(*) DESC, 1" * largest_first
    rows = tx.rows_with(
        prices.table(tx, selection.namespace),
        f"SELECT {', '.join(keys + sums)} {tables} {prices.JOIN} WHERE {where} {numbers} LIMIT ?",
        *key_values,
        *for_verdict * (4 if with_sessions else 2),
        *values,
        limit,
    )
    return [Group(row[: len(by)], *row[len(by) :]) for row in rows]


def label_keys(tx: Transaction, selection: Selection, only: RunFilter, limit: int) -> list[str]:
    """Lists the keys of the runs' labels, the commonest first."""
    tables, where, values, _ = run_lists.source(tx, selection, only)
    each = (_SQLITE if tx.is_sqlite else _POSTGRES).each.format("labels")
    sql = f"SELECT called.key {tables} CROSS JOIN {each} WHERE {where} GROUP BY 1 ORDER BY count(*) DESC, 1"
    return [key for (key,) in tx.rows(f"{sql} LIMIT ?", *values, limit)]


def _key(tx: Transaction, name: str | int, dialect: _Dialect, is_by_method: bool) -> str:
    if isinstance(name, int) or name in PERIOD_MS:
        return f"listed_at / {PERIOD_MS.get(str(name), name):d}"
    if name == "connector" and is_by_method:
        return dialect.item.format(2)
    return run_lists.label_value(tx) if name.startswith(LABEL) else _COLUMNS.get(name, "called.key")
