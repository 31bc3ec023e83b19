"""What retention leaves of a run: enough to know it when it is sent again."""

import hashlib
from collections.abc import Iterable, Mapping

from artifacts_server.server.kernel.catalog.transaction import Transaction

RunKey = tuple[str, str, bytes | None]
"""A repo's id, an execution id and the digest of the record. Another record may use the id again."""


def _digest(execution_id: str, of_record: bytes | None) -> bytes:
    return hashlib.sha256(execution_id.encode() + b" " + (of_record or b"")).digest()[:16]


def add(tx: Transaction, repo_id: str, shas: Iterable[str]) -> None:
    """Leaves a tombstone for each of these runs, which must still have their rows."""
    rows = tx.rows_given(
        [(repo_id, sha) for sha in shas],
        "SELECT execution_id, digest, sha FROM given "
        "CROSS JOIN runs ON repo_id = column1 AND sha = column2 WHERE TRUE",
    )
    tombstones = [(repo_id, _digest(execution_id, digest), sha) for execution_id, digest, sha in rows]
    tx.insert_all("expired_runs", tombstones, "ON CONFLICT DO NOTHING")


def among(tx: Transaction, wanted: Iterable[RunKey]) -> dict[RunKey, str]:
    """Finds the runs that have expired, each with the commit that it had."""
    by_digest = {(key[0], _digest(*key[1:])): key for key in wanted}
    rows = tx.rows_given(
        [*by_digest],
        "SELECT repo_id, run_digest, sha FROM given "
        "CROSS JOIN expired_runs ON repo_id = column1 AND run_digest = column2 WHERE TRUE",
    )
    return {by_digest[repo_id, digest]: sha for repo_id, digest, sha in rows}


def commits(tx: Transaction, repo_id: str) -> set[str]:
    return {sha for (sha,) in tx.rows("SELECT sha FROM expired_runs WHERE repo_id = ?", repo_id)}


def follow_rewrite(tx: Transaction, repo_id: str, renamed: Mapping[str, str]) -> None:
    """Renames the commits of expired runs, since one may still be where a history begins."""
    tx.run_many(
        "UPDATE expired_runs SET sha = ? WHERE repo_id = ? AND sha = ?",
        [(renamed[sha], repo_id, sha) for sha in commits(tx, repo_id) & renamed.keys()],
    )


def copy(
    tx: Transaction, source_id: str, fork_id: str, after: tuple[bytes, str], limit: int
) -> list[tuple[bytes, str]]:
    """Copies a page of tombstones to a fork, and returns their keys in order."""
    where = "repo_id = ? AND (run_digest, sha) > (?, ?) ORDER BY run_digest, sha"
    found = tx.rows(
        f"SELECT run_digest, sha FROM expired_runs WHERE {where} LIMIT ?", source_id, *after, limit
    )
    tx.insert_all("expired_runs", [(fork_id, *key) for key in found])
    return found


def remove_some(tx: Transaction, repo_id: str, limit: int) -> int:
    some = tx.among("SELECT run_digest FROM expired_runs WHERE repo_id = ? LIMIT ?")
    return tx.change(
        f"DELETE FROM expired_runs WHERE repo_id = ? AND run_digest {some}", repo_id, repo_id, limit
    )
