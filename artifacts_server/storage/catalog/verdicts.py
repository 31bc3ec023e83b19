"""A verdict belongs to an execution, so each of its rows in a repo holds the same one."""

from collections.abc import Iterable, Mapping, Sequence

from artifacts_server.storage.catalog import run_lists, run_tags
from artifacts_server.storage.catalog.repos import Selection
from artifacts_server.storage.catalog.run_lists import RunFilter
from artifacts_server.storage.catalog.run_tags import Tagged
from artifacts_server.storage.catalog.runs import Judgement
from artifacts_server.storage.catalog.transaction import Transaction

Execution = tuple[str, str]
"""A repo's id and an execution id."""

_OF_GIVEN = "FROM given CROSS JOIN runs ON repo_id = column1 AND execution_id = column2"
_COLUMNS = ", ".join(Judgement._fields)


def of_executions(tx: Transaction, executions: Iterable[Execution]) -> dict[Execution, Judgement]:
    sql = f"SELECT repo_id, execution_id, {_COLUMNS} {_OF_GIVEN} WHERE verdict IS NOT NULL"
    return {(row[0], row[1]): Judgement(*row[2:]) for row in tx.rows_given([*executions], sql)}


def in_session(tx: Transaction, selection: Selection, session: str, limit: int) -> dict[Execution, str]:
    """Each with one of its commits."""
    chosen = run_lists.source(tx, selection, RunFilter(tags=[("session", session)]))
    rows = tx.rows(f"SELECT repo_id, execution_id, sha {chosen.sql} LIMIT ?", *chosen.values, limit)
    return {(repo_id, execution_id): sha for repo_id, execution_id, sha in rows}


def save(tx: Transaction, judged: Mapping[Execution, Judgement | None]) -> None:
    sql = f"SELECT repo_id, execution_id, {run_tags.COLUMNS} {_OF_GIVEN} WHERE is_tagged"
    rows = [(Tagged(*row[2:]), judged[row[0], row[1]]) for row in tx.rows_given([*judged], sql)]
    run_tags.remove(tx, [row for row, _ in rows])
    run_tags.add(tx, [row._replace(verdict=new.verdict if new else None) for row, new in rows])
    assignments = ", ".join(f"{name} = ?" for name in Judgement._fields)
    tx.run_many(
        f"UPDATE runs SET {assignments} WHERE repo_id = ? AND execution_id = ?",
        [(*(new or [None] * len(Judgement._fields)), *execution) for execution, new in judged.items()],
    )


def spread(tx: Transaction, executions: Sequence[Execution]) -> None:
    """Gives their new rows the verdict that the older ones have."""
    if judged := of_executions(tx, executions):
        save(tx, judged)
