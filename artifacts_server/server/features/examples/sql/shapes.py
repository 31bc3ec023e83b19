"""A shape is a question with its literals masked. Examples of the same shape share its one vector."""

from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from typing import NamedTuple

from artifacts_server.server.kernel.catalog.transaction import Transaction, batches, marks

# This uses two ranges, since "!=" would read the whole index.
_OTHER_MODEL = "(model < ? OR model > ?)"


class Shape(NamedTuple):
    text: str
    model: str
    """The model that has embedded it, or an empty string."""


def ensure(tx: Transaction, texts: Set[str]) -> None:
    """Adds the missing shapes. It sorts them, so that two nodes that add the same ones cannot deadlock."""
    tx.run_given(
        [*zip(texts)],
        "INSERT INTO shapes (text, model) SELECT DISTINCT column1, '' FROM given "
        "WHERE NOT EXISTS (SELECT 1 FROM shapes WHERE text = column1) "
        "ORDER BY column1 ON CONFLICT DO NOTHING",
    )


def vectors(tx: Transaction, ids: Sequence[int]) -> Iterator[tuple[int, str, bytes | None]]:
    """Yields each shape's id, the model that embedded it, and its vector."""
    for some in batches(ids):
        yield from tx.rows(f"SELECT id, model, vector FROM shapes WHERE id IN ({marks(some)})", *some)


def by_ids(tx: Transaction, ids: Iterable[int]) -> dict[int, Shape]:
    sql = "SELECT id, text, model FROM given CROSS JOIN shapes ON id = column1 WHERE TRUE"
    return {shape_id: Shape(*shape) for shape_id, *shape in tx.rows_given([*zip(ids)], sql)}


def waiting(tx: Transaction, model: str, limit: int) -> dict[int, str]:
    """Finds shapes that have no vector from this model, as their texts by id."""
    return dict(tx.rows(f"SELECT id, text FROM shapes WHERE {_OTHER_MODEL} LIMIT ?", model, model, limit))


def waiting_in_scope(tx: Transaction, model: str, namespace: str, scope: str, limit: int) -> dict[int, str]:
    return dict(
        tx.rows(
            f"SELECT id, text FROM shapes WHERE {_OTHER_MODEL} AND EXISTS (SELECT 1 FROM examples "
            "INDEXED BY examples_by_shape WHERE shape_id = shapes.id AND namespace = ? AND scope = ?) "
            "LIMIT ?",
            model,
            model,
            namespace,
            scope,
            limit,
        )
    )


def save_vectors(tx: Transaction, model: str, vectors: Mapping[int, bytes]) -> None:
    tx.lock("shapes")
    rows = [(model, vector, shape_id) for shape_id, vector in vectors.items()]
    tx.run_many("UPDATE shapes SET model = ?, vector = ? WHERE id = ?", rows)


def remove_if_unused(tx: Transaction, shape_id: int) -> None:
    unused = "NOT EXISTS (SELECT 1 FROM examples WHERE shape_id = shapes.id)"
    tx.run(f"DELETE FROM shapes WHERE id = ? AND {unused}", shape_id)
