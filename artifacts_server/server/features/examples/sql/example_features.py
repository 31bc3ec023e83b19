"""What a search compares of each example. It follows from the question and the method."""

from collections.abc import Iterable, Mapping, Sequence
from enum import IntEnum
from typing import NamedTuple

import msgspec

from artifacts_server.server.kernel.catalog.transaction import Transaction


class Origin(IntEnum):
    ALONE = 0
    ADVISED = 1
    """Its session was shown examples, and it follows none of them."""
    COPIED = 2


class Attempt(NamedTuple):
    """An example as an attempt at its question. Each text is a short hash, which is 0 if there is none."""

    question: int
    run: int
    witness: int
    author: int
    program: int
    tools: int
    outcomes: tuple[int, int, int]
    """Its answer, its result, and the calls of its last tool."""
    trouble: int
    """How many of its runs and calls failed or were repeated. An empty result counts too."""
    origin: Origin = Origin.ALONE
    source: str | None = None
    """The id of the example from which a copy descends."""
    errors: tuple[int, ...] = ()
    """The kinds of the errors that it got past."""


class Shown(NamedTuple):
    example_id: str | None
    program: bytes | None
    attempt: Attempt | None


class Features(NamedTuple):
    terms: bytes
    literals: bytes
    program: bytes | None = None
    """The program's signature. It is empty for a run with no code and no calls."""
    negated: bytes | None = None
    tools: str | None = None
    """The names that it calls, one to a line. None until the example has been prepared."""
    attempt: bytes | None = None
    """Its method's `Attempt`, in a form that is quick to load."""


_WAITING = (
    "FROM example_features INDEXED BY example_features_waiting WHERE tools IS NULL "
    "AND EXISTS (SELECT 1 FROM examples WHERE id = example_id AND {})"
)


def add(tx: Transaction, new: Sequence[tuple[str, Features]]) -> None:
    tx.insert_all("example_features", [(example_id, *features) for example_id, features in new])


def forget(tx: Transaction, example_id: str) -> None:
    """Clears an example's features after its text has changed, so that they are made again.

    Its attempt stays, since its method has the same, and its confidence must not lapse meanwhile.
    """
    emptied = ", ".join(f"{name} = NULL" for name in Features._fields if name != "attempt")
    tx.run(f"UPDATE example_features SET {emptied} WHERE example_id = ?", example_id)


def waiting(tx: Transaction, limit: int, repo_id: str | None = None) -> list[str]:
    """Lists the examples that have yet to be prepared, the newest first."""
    chosen = _WAITING.format("repo_id = ?" if repo_id else "namespace != ?")
    rows = tx.rows(f"SELECT example_id {chosen} ORDER BY example_id DESC LIMIT ?", repo_id or "", limit)
    return [example_id for (example_id,) in rows]


def waiting_among(tx: Transaction, example_ids: Iterable[str]) -> list[str]:
    tables = "given CROSS JOIN example_features ON example_id = column1"
    rows = tx.rows_given([*zip(example_ids)], f"SELECT example_id FROM {tables} WHERE tools IS NULL")
    return [example_id for (example_id,) in rows]


def save(tx: Transaction, made: Mapping[str, Features]) -> None:
    updated = ", ".join(f"{name} = ?" for name in Features._fields)
    rows = [(*features, example_id) for example_id, features in made.items()]
    tx.run_many(f"UPDATE example_features SET {updated} WHERE example_id = ?", rows)


def decoded(attempt: bytes | None) -> Attempt | None:
    return msgspec.msgpack.decode(attempt, type=Attempt) if attempt else None


def shown_to(tx: Transaction, repo_id: str, shas: Iterable[str]) -> list[Shown]:
    """Lists the examples that these runs were shown. Nothing is known of one that is gone."""
    rows = tx.rows_given(
        [(repo_id, sha) for sha in shas],
        "SELECT DISTINCT examples.id, program, attempt FROM given "
        "CROSS JOIN lineage ON lineage.repo_id = column1 AND lineage.sha = column2 "
        "LEFT JOIN examples ON examples.repo_id = parent_repo_id "
        "AND examples.sha >= parent_prefix AND examples.sha < parent_prefix || 'g' "
        "LEFT JOIN example_features ON example_id = examples.id WHERE TRUE",
    )
    return [Shown(row[0], row[1], decoded(row[2])) for row in sorted(rows, key=lambda row: row[0] or "~")]
