"""What a search compares of each example. It follows from the question and the code."""

from collections.abc import Sequence
from typing import NamedTuple

from artifacts_server.storage.catalog.transaction import Transaction
from artifacts_server.wire.runs import Language


class Features(NamedTuple):
    terms: bytes
    literals: bytes
    program: bytes
    """Empty for a run with no code and no calls."""


class Waiting(NamedTuple):
    example_id: str
    sha: str
    question: str
    language: Language
    code: str


def add(tx: Transaction, new: Sequence[tuple[str, Features]]) -> None:
    tx.insert_all("example_features", [(example_id, *features) for example_id, features in new])


def forget_program(tx: Transaction, example_id: str) -> None:
    tx.run("UPDATE example_features SET program = NULL WHERE example_id = ?", example_id)


def waiting(tx: Transaction, limit: int) -> list[Waiting]:
    """The newest first."""
    rows = tx.rows(
        f"SELECT {', '.join(Waiting._fields)} FROM example_features INDEXED BY example_features_waiting "
        "CROSS JOIN examples ON id = example_id WHERE program IS NULL ORDER BY example_id DESC LIMIT ?",
        limit,
    )
    return [Waiting(*row) for row in rows]


def save(tx: Transaction, made: Sequence[tuple[Waiting, Features]]) -> None:
    """An example that has been rewritten meanwhile goes on waiting."""
    tx.run_many(
        "UPDATE example_features SET terms = ?, literals = ?, program = ? WHERE example_id = ? "
        "AND EXISTS (SELECT 1 FROM examples WHERE id = example_id AND sha = ?)",
        [(*features, source.example_id, source.sha) for source, features in made],
    )
