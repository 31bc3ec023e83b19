"""Sums over runs. The database does the work, since it holds no lock of Python's meanwhile."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from artifacts_server.common.clock import DAY_MS
from artifacts_server.storage.catalog import run_lists
from artifacts_server.storage.catalog.repos import Selection
from artifacts_server.storage.catalog.run_lists import RunFilter
from artifacts_server.storage.catalog.runs import NOT_A_REPEAT
from artifacts_server.storage.catalog.transaction import Transaction
from artifacts_server.wire.run_queries import LABEL

PERIOD_MS = {"hour": DAY_MS // 24, "day": DAY_MS}

_COLUMNS = {"repo": "repos.name", "model": "model", "status": "status", "session": "session"}
_SAME_EXECUTION = "same.execution_id = runs.execution_id"
_NOT_A_ROLLBACK = (
    "(status != 'rolled_back' OR NOT EXISTS (SELECT 1 FROM runs AS same WHERE same.repo_id = runs.repo_id "
    f"AND {_SAME_EXECUTION} AND same.status != 'rolled_back'))"
)
# A commit keeps only the second of its time, so that is all that a pushed copy has.
_KIN_HAS_IT = (
    f"EXISTS (SELECT 1 FROM runs AS same WHERE same.repo_id = kin.id AND {_SAME_EXECUTION} "
    "AND same.status = runs.status AND same.at / 1000 = runs.at / 1000)"
)


class Group(NamedTuple):
    key: Sequence[Any]
    runs: int
    failed: int
    calls: int
    failed_calls: int
    right: int
    wrong: int
    input_tokens: int
    output_tokens: int
    cost_usd: float
    durations_us: str | None
    """With commas between."""


class _Dialect(NamedTuple):
    each: str
    """A table with a row for each member of the JSON object in a column."""
    item: str
    """Of that member, which is an array."""
    label: str
    durations: str


_SQLITE = _Dialect(
    "json_each({}) AS called",
    "json_extract(called.value, '$[{}]')",
    "(SELECT value FROM json_each(labels) WHERE key = ?)",
    "group_concat(duration_us)",
)
_POSTGRES = _Dialect(
    "jsonb_each(CAST({} AS jsonb)) AS called",
    "(called.value ->> {})",
    "(CAST(labels AS json) ->> CAST(? AS TEXT))",
    "string_agg(CAST(duration_us AS TEXT), ',')",
)


def groups(
    tx: Transaction, covered: Selection, selection: Selection, only: RunFilter, by: Sequence[str], limit: int
) -> list[Group]:
    """Of `selection`. An execution that several of the `covered` repos hold counts for the oldest of them."""
    dialect = _SQLITE if tx.is_sqlite else _POSTGRES
    sql, values, _ = run_lists.source(tx, selection, only)
    calls, failed_calls = "calls", "failed_calls"
    if column := "by_method" if "method" in by else "by_connector" if "connector" in by else None:
        sql = sql.replace(" WHERE ", f" CROSS JOIN {dialect.each.format(column)} WHERE ", 1)
        calls, failed_calls = (f"CAST({dialect.item.format(position)} AS BIGINT)" for position in (0, 1))
    counted, counted_values = _counted_once(covered, only)
    sums = [
        "count(*)",
        "count(*) FILTER (WHERE status = 'error')",
        *(f"coalesce(sum({each}), 0)" for each in (calls, failed_calls)),
        *(f"count(*) FILTER (WHERE verdict = '{each}')" for each in ("right", "wrong")),
        *(f"coalesce(sum({each}), 0)" for each in ("input_tokens", "output_tokens", "cost_usd")),
        dialect.durations,
    ]
    keys = [_key(name, dialect, "method" in by) for name in by]
    grouping = f"GROUP BY {', '.join(str(number + 1) for number in range(len(by)))}" if by else ""
    rows = tx.rows(
        f"SELECT {', '.join(keys + sums)} {sql} AND {counted} {grouping} LIMIT ?",
        *(name.removeprefix(LABEL) for name in by if name.startswith(LABEL)),
        *(*values, *counted_values, limit),
    )
    return [Group(row[: len(by)], *row[len(by) :]) for row in rows]


def _key(name: str, dialect: _Dialect, is_by_method: bool) -> str:
    if name in PERIOD_MS:
        return f"listed_at / {PERIOD_MS[name]}"
    if name == "connector" and is_by_method:
        return dialect.item.format(2)
    return dialect.label if name.startswith(LABEL) else _COLUMNS.get(name, "called.key")


def _counted_once(covered: Selection, only: RunFilter) -> tuple[str, list[object]]:
    """Each search is made only for the few rows that can need it."""
    is_seen, values = covered.condition("kin.id", "kin")

    def unless_held_by(kin: str) -> str:
        return f"NOT EXISTS (SELECT 1 FROM repos AS kin WHERE {kin} AND {_KIN_HAS_IT} AND {is_seen})"

    elder = "kin.family = repos.family AND (kin.created_at, kin.id) < (repos.created_at, repos.id)"
    conditions = [
        f"(digest IS NOT NULL OR {NOT_A_REPEAT})",  # Only a push can repeat a run.
        f"(repos.family IS NULL OR {unless_held_by('kin.id = repos.family')})",
        f"(repos.family IS NULL OR (origin IS NULL AND repos.generation = 0) OR {unless_held_by(elder)})",
        *([] if only.status else [_NOT_A_ROLLBACK]),
    ]
    return " AND ".join(conditions), values * 2
