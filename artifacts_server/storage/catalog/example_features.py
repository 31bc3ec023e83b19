"""What a search compares of each example. It follows from the question and the code."""

from collections.abc import Sequence
from typing import NamedTuple

from artifacts_server.storage.catalog.transaction import Transaction


class Features(NamedTuple):
    terms: bytes
    literals: bytes
    program: bytes | None
    """Empty for a run with no code and no calls. None until the server has read it in the background."""


def add(tx: Transaction, new: Sequence[tuple[str, Features]]) -> None:
    tx.insert_all("example_features", [(example_id, *features) for example_id, features in new])


def forget_program(tx: Transaction, example_id: str) -> None:
    tx.run("UPDATE example_features SET program = NULL WHERE example_id = ?", example_id)


def waiting(tx: Transaction, limit: int) -> list[str]:
    """The examples' ids, the newest first."""
    rows = tx.rows(
        "SELECT example_id FROM example_features INDEXED BY example_features_waiting "
        "WHERE program IS NULL AND EXISTS (SELECT 1 FROM examples WHERE id = example_id AND namespace != '') "
        "ORDER BY example_id DESC LIMIT ?",
        limit,
    )
    return [example_id for (example_id,) in rows]


def save(tx: Transaction, made: Sequence[tuple[str, str, Features]]) -> None:
    """Each comes with its example's id and commit. One that has been rewritten meanwhile goes on waiting."""
    tx.lock("example features")
    tx.run_many(
        "UPDATE example_features SET terms = ?, literals = ?, program = ? WHERE example_id = ? "
        "AND EXISTS (SELECT 1 FROM examples WHERE id = example_id AND sha = ?)",
        [(*features, example_id, sha) for example_id, sha, features in made],
    )
