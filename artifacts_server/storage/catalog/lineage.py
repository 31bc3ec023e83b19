"""Which runs were shown which. A parent is a repo's id and the start of a commit id."""

from artifacts_server.storage.catalog import runs
from artifacts_server.storage.catalog.database import Transaction
from artifacts_server.storage.catalog.runs import Run

SHORTEST_PREFIX = 7


def add(tx: Transaction, run_seq: int, parent_repo_id: str, parent_prefix: str) -> None:
    tx.run(
        "INSERT INTO lineage VALUES (?, ?, ?) ON CONFLICT DO NOTHING", parent_repo_id, parent_prefix, run_seq
    )


def children(tx: Transaction, repo_id: str, sha: str) -> list[Run]:
    rows = tx.rows(
        f"{runs.SELECT} WHERE runs.seq IN (SELECT run_seq FROM lineage WHERE parent_repo_id = ? "
        "AND parent_prefix BETWEEN ? AND ? AND parent_prefix = substr(?, 1, length(parent_prefix))) "
        "ORDER BY runs.seq",
        *(repo_id, sha[:SHORTEST_PREFIX], sha, sha),
    )
    return [Run(*row) for row in rows]
