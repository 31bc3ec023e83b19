"""What a purge leaves in the catalog: the runs that may not come back, and the erasing still to do."""

import hashlib
from collections.abc import Iterable, Mapping

from artifacts_server.server.kernel.catalog.transaction import Transaction
from artifacts_server.server.kernel.write.screening import UndoesPurge

NONE_KEPT = ""


def _digest(execution_id: str) -> bytes:
    """Hashes an execution id, since the id itself may hold the purged text."""
    return hashlib.sha256(execution_id.encode()).digest()[:16]


def add_runs(tx: Transaction, repo_id: str, purged: Iterable[tuple[str, str]]) -> None:
    """Notes purged runs, each given as an execution id and the commit that the purge left of it."""
    tx.run_many(
        "INSERT INTO purged_runs VALUES (?, ?, ?) ON CONFLICT DO NOTHING",
        [(repo_id, _digest(execution_id), kept_sha) for execution_id, kept_sha in purged],
    )


def kept_commits(tx: Transaction, executions: Iterable[tuple[str, str]]) -> dict[tuple[str, str], set[str]]:
    """Finds the commits that a purge left of each purged execution, by repo id and execution id."""
    by_digest = {(repo_id, _digest(execution_id)): execution_id for repo_id, execution_id in executions}
    kept: dict[tuple[str, str], set[str]] = {}
    for repo_id, digest, sha in tx.rows_given(
        [*by_digest],
        "SELECT repo_id, execution_digest, kept_sha FROM given "
        "CROSS JOIN purged_runs ON repo_id = column1 AND execution_digest = column2 WHERE TRUE",
    ):
        kept.setdefault((repo_id, by_digest[repo_id, digest]), set()).add(sha)
    return kept


def follow_rewrite(tx: Transaction, repo_id: str, renamed: Mapping[str, str]) -> None:
    """Points the kept commits at their ids after a rewrite."""
    rows = tx.rows("SELECT execution_digest, kept_sha FROM purged_runs WHERE repo_id = ?", repo_id)
    remove_runs(tx, repo_id)
    tx.run_many(
        "INSERT INTO purged_runs VALUES (?, ?, ?) ON CONFLICT DO NOTHING",
        [(repo_id, digest, renamed.get(sha, sha)) for digest, sha in rows],
    )


def copy_runs(tx: Transaction, source_id: str, fork_id: str) -> None:
    sql = "INSERT INTO purged_runs SELECT ?, execution_digest, kept_sha FROM purged_runs WHERE repo_id = ?"
    tx.run(sql, fork_id, source_id)


def remove_runs(tx: Transaction, repo_id: str) -> None:
    tx.run("DELETE FROM purged_runs WHERE repo_id = ?", repo_id)


def add_erasure(tx: Transaction, repo_id: str, generation: int) -> None:
    tx.run("INSERT INTO erasures VALUES (?, ?) ON CONFLICT DO NOTHING", repo_id, generation)


def erasures(tx: Transaction) -> list[tuple[str, int]]:
    return tx.rows("SELECT repo_id, generation FROM erasures")


def remove_erasures(tx: Transaction, done: Iterable[tuple[str, int]]) -> None:
    tx.run_many("DELETE FROM erasures WHERE repo_id = ? AND generation = ?", done)


def refusal(execution_id: str, advice: str = "") -> UndoesPurge:
    """Makes the error for a purged run that is sent again.

    The answer is the same whatever the content, or it would confirm a guess of what was purged.
    """
    return UndoesPurge(
        f"execution {execution_id} was removed or changed by a purge, and cannot be recorded again", advice
    )
