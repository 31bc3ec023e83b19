"""Which runs were shown which. A parent is a repo's id and the start of a commit id."""

from artifacts_server.storage.catalog import runs
from artifacts_server.storage.catalog.runs import Run
from artifacts_server.storage.catalog.transaction import Transaction

SHORTEST_PREFIX = 7


def add(tx: Transaction, run_seq: int, parent_repo_id: str, parent_prefix: str) -> None:
    tx.run(
        "INSERT INTO lineage VALUES (?, ?, ?) ON CONFLICT DO NOTHING", parent_repo_id, parent_prefix, run_seq
    )


def children(tx: Transaction, repo_id: str, sha: str) -> list[Run]:
    citing = (
        "SELECT run_seq FROM lineage WHERE parent_repo_id = ? "
        "AND parent_prefix BETWEEN ? AND ? AND parent_prefix = substr(?, 1, length(parent_prefix))"
    )
    rows = tx.rows(
        f"{runs.SELECT} WHERE runs.seq {tx.among(citing)} ORDER BY runs.seq",
        *(repo_id, sha[:SHORTEST_PREFIX], sha, sha),
    )
    return [Run(*row) for row in rows]


def parents(tx: Transaction, run_seq: int) -> list[Run]:
    cited = tx.rows("SELECT parent_repo_id, parent_prefix FROM lineage WHERE run_seq = ?", run_seq)
    return [run for repo_id, prefix in cited if (run := runs.by_commit(tx, repo_id, prefix))]


def cited_prefixes(tx: Transaction, repo_id: str) -> list[str]:
    return [
        row[0]
        for row in tx.rows("SELECT DISTINCT parent_prefix FROM lineage WHERE parent_repo_id = ?", repo_id)
    ]


def repoint(tx: Transaction, repo_id: str, prefix: str, sha: str) -> None:
    cited = "FROM lineage WHERE parent_repo_id = ? AND parent_prefix = ?"
    tx.run(
        f"INSERT INTO lineage SELECT ?, ?, run_seq {cited} ON CONFLICT DO NOTHING",
        repo_id,
        sha,
        repo_id,
        prefix,
    )
    tx.run(f"DELETE {cited}", repo_id, prefix)
