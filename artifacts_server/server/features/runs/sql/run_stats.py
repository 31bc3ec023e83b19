"""Sums over runs. The database does the work, since it does not hold the GIL meanwhile."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from artifacts_server.common.clock import DAY_MS
from artifacts_server.server.features.runs.sql import run_lists
from artifacts_server.server.features.runs.sql.run_lists import RunFilter
from artifacts_server.server.kernel.catalog.repos import Selection
from artifacts_server.server.kernel.catalog.transaction import Transaction
from artifacts_server.wire.run_queries import LABEL

PERIOD_MS = {"hour": DAY_MS // 24, "day": DAY_MS}

_COLUMNS = {"repo": "repos.name", "model": "model", "status": "status", "session": "session"}
_COLUMNS["session_repo"] = "CASE WHEN session IS NOT NULL THEN repos.name END"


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
    cost_usd: float
    durations_us: str | None
    """The runs' durations, with commas between."""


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


def groups(
    tx: Transaction, selection: Selection, only: RunFilter, by: Sequence[str | int], limit: int
) -> list[Group]:
    """Sums the runs in groups. A number in `by` is the length of a period, in milliseconds."""
    dialect = _SQLITE if tx.is_sqlite else _POSTGRES
    tables, where, values, _ = run_lists.source(tx, selection, only)
    calls, failed_calls = "calls", "failed_calls"
    if column := "by_method" if "method" in by else "by_connector" if "connector" in by else None:
        tables += f" CROSS JOIN {dialect.each.format(column)}"
        calls, failed_calls = (f"CAST({dialect.item.format(position)} AS BIGINT)" for position in (0, 1))
    verdict, for_verdict = run_lists.counted_verdict(tx, only)
    sums = [
        "count(*)",
        "count(*) FILTER (WHERE status = 'error')",
        *(f"coalesce(sum({each}), 0)" for each in (calls, failed_calls)),
        f"count(*) FILTER (WHERE {failed_calls} > 0)",
        *(f"count(*) FILTER (WHERE {verdict} = '{each}')" for each in ("right", "wrong")),
        *(f"coalesce(sum({each}), 0)" for each in ("input_tokens", "output_tokens", "cost_usd")),
        dialect.durations,
    ]
    keys = [_key(tx, name, dialect, "method" in by) for name in by]
    grouping = f"GROUP BY {', '.join(str(number + 1) for number in range(len(by)))}" if by else ""
    rows = tx.rows(
        f"SELECT {', '.join(keys + sums)} {tables} WHERE {where} {grouping} LIMIT ?",
        *(name.removeprefix(LABEL) for name in by if isinstance(name, str) and name.startswith(LABEL)),
        *for_verdict,
        *for_verdict,
        *values,
        limit,
    )
    return [Group(row[: len(by)], *row[len(by) :]) for row in rows]


def _key(tx: Transaction, name: str | int, dialect: _Dialect, is_by_method: bool) -> str:
    if isinstance(name, int) or name in PERIOD_MS:
        return f"listed_at / {PERIOD_MS.get(str(name), name):d}"
    if name == "connector" and is_by_method:
        return dialect.item.format(2)
    return run_lists.label_value(tx) if name.startswith(LABEL) else _COLUMNS.get(name, "called.key")
