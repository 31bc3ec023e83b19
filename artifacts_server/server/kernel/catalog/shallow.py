"""The commits at which a shallow import's history is cut: their parents are not in the repo."""

from collections.abc import Iterable

from artifacts_server.server.kernel.catalog.transaction import Transaction


def roots(tx: Transaction, repo_id: str) -> list[str]:
    return [
        sha for (sha,) in tx.rows("SELECT sha FROM shallow_roots WHERE repo_id = ? ORDER BY sha", repo_id)
    ]


def replace(tx: Transaction, repo_id: str, shas: Iterable[str]) -> None:
    tx.run("DELETE FROM shallow_roots WHERE repo_id = ?", repo_id)
    tx.run_many("INSERT INTO shallow_roots VALUES (?, ?)", [(repo_id, sha) for sha in set(shas)])
