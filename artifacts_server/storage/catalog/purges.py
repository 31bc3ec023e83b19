"""What a purge leaves in the catalog: the runs that may not come back, and the erasing still to do."""

import hashlib
from collections.abc import Iterable, Mapping

from artifacts_server.storage.catalog.transaction import Transaction

NONE_KEPT = ""


def _digest(execution_id: str) -> bytes:
    """The id itself may hold the purged text."""
    return hashlib.sha256(execution_id.encode()).digest()[:16]


def add_runs(tx: Transaction, repo_id: str, purged: Iterable[tuple[str, str]]) -> None:
    """Each is an execution id, and the commit that the purge left of it."""
    tx.run_many(
        "INSERT INTO purged_runs VALUES (?, ?, ?) ON CONFLICT DO NOTHING",
        [(repo_id, _digest(execution_id), kept_sha) for execution_id, kept_sha in purged],
    )


def bars(tx: Transaction, repo_id: str, execution_id: str, sha: str | None = None) -> bool:
    """Whether that execution was purged, unless `sha` is a commit that the purge left of it."""
    sql = "SELECT kept_sha FROM purged_runs WHERE repo_id = ? AND execution_digest = ?"
    kept = tx.rows(sql, repo_id, _digest(execution_id))
    return bool(kept) and (sha,) not in kept


def follow_rewrite(tx: Transaction, repo_id: str, renamed: Mapping[str, str]) -> None:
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
