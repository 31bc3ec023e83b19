"""Repos that were deleted, renamed or rewritten, and whose old folder or rows are still to be removed."""

from typing import NamedTuple

from artifacts_server.storage.catalog.transaction import Transaction


class VacatedName(NamedTuple):
    id: int
    repo_id: str
    namespace: str
    name: str


def add(tx: Transaction, repo_id: str, namespace: str = "", name: str = "") -> VacatedName:
    """With no name, it stands for rows that no repo has, to be removed as a deleted repo's are."""
    sql = "INSERT INTO vacated_names (repo_id, namespace, name) VALUES (?, ?, ?)"
    return VacatedName(tx.insert("id", sql, repo_id, namespace, name), repo_id, namespace, name)


def listed(tx: Transaction) -> list[VacatedName]:
    return [VacatedName(*row) for row in tx.rows("SELECT id, repo_id, namespace, name FROM vacated_names")]


def remove(tx: Transaction, vacated: VacatedName) -> None:
    tx.run("DELETE FROM vacated_names WHERE id = ?", vacated.id)
