"""The runs that filters cannot find yet, since they were pushed, copied or stored by an earlier release."""

from collections.abc import Sequence

from artifacts_server.server.features.runs.sql import run_tags
from artifacts_server.server.features.runs.sql.run_tags import Tagged
from artifacts_server.server.features.runs.sql.runs import COLUMNS, WITH_REPOS, Details, Run
from artifacts_server.server.kernel.catalog.repos import Selection
from artifacts_server.server.kernel.catalog.transaction import Transaction


def any_in(tx: Transaction, namespace: str) -> bool:
    return bool(
        tx.row(
            "SELECT 1 FROM runs INDEXED BY runs_untagged WHERE namespace = ? AND NOT is_tagged LIMIT 1",
            namespace,
        )
    )


def count(tx: Transaction) -> int:
    return int(tx.value("SELECT count(*) FROM runs INDEXED BY runs_untagged WHERE NOT is_tagged"))


def next_namespace(tx: Transaction, after: str) -> str | None:
    where = "NOT is_tagged AND namespace > ? ORDER BY namespace"
    found: str | None = tx.value(
        f"SELECT namespace FROM runs INDEXED BY runs_untagged WHERE {where} LIMIT 1", after
    )
    return found


def page(tx: Transaction, selection: Selection, before: int, limit: int) -> list[Run]:
    """Lists a page of untagged runs, newest first, since those are asked about most."""
    covered, values = selection.condition("repos.id")
    tables = WITH_REPOS.replace("runs", "runs INDEXED BY runs_untagged", 1)
    where = f"runs.namespace = ? AND NOT is_tagged AND seq < ? AND {covered}"
    sql = f"SELECT {COLUMNS} {tables} WHERE {where} ORDER BY seq DESC LIMIT ?"
    return [*map(Run.from_row, tx.rows(sql, selection.namespace, before, *values, limit))]


def tag(tx: Transaction, completed: Sequence[Run]) -> None:
    """Saves runs' details and tags. It passes over a row that was tagged, rewritten or removed meanwhile."""
    tx.lock(*(run.repo_id for run in completed))
    by_seq = {run.seq: run for run in completed}
    rows = tx.rows_given(
        [*zip(by_seq)],
        f"SELECT repo_id, {run_tags.COLUMNS} FROM given CROSS JOIN runs ON seq = column1 WHERE NOT is_tagged",
    )
    waiting = [(Tagged(*row), run) for repo_id, *row in rows if (run := by_seq[row[0]]).repo_id == repo_id]
    assignments = ", ".join(f"{name} = ?" for name in ("duration_us", *Details._fields))
    tx.run_many(
        f"UPDATE runs SET is_tagged = TRUE, {assignments} WHERE seq = ?",
        [(run.duration_us, *(run.details or Details()), run.seq) for _, run in waiting],
    )
    run_tags.add(tx, [Tagged(*row[:6], *(run.details or Details()).tagged()) for row, run in waiting])
