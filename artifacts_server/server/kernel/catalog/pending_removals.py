"""Repos that were deleted, renamed or rewritten, and whose old folder or rows are still to be removed."""

from typing import NamedTuple

from artifacts_server.server.kernel.catalog.transaction import Transaction

TOPIC = "pending removals"


class PendingRemoval(NamedTuple):
    id: int
    repo_id: str
    namespace: str
    name: str


def add(tx: Transaction, repo_id: str, namespace: str = "", name: str = "") -> PendingRemoval:
    """Queues a removal. One with no name is for rows that no repo has, which go as a deleted repo's do."""
    [number] = tx.insert_numbered(
        "id", "vacated_names (repo_id, namespace, name)", [(repo_id, namespace, name)]
    )
    tx.notify(TOPIC)
    return PendingRemoval(number, repo_id, namespace, name)


def every(tx: Transaction) -> list[PendingRemoval]:
    return [PendingRemoval(*row) for row in tx.rows("SELECT id, repo_id, namespace, name FROM vacated_names")]


def remove(tx: Transaction, pending: PendingRemoval) -> None:
    tx.run("DELETE FROM vacated_names WHERE id = ?", pending.id)
