"""A shape is a question with its literals masked. Examples of the same shape share its one vector."""

from collections.abc import Iterable, Iterator, Mapping, Sequence, Set

from artifacts_server.server.kernel.catalog.transaction import Transaction, batches, marks

# Two ranges, where "!=" would read the whole index.
_OTHER_MODEL = "(model < ? OR model > ?)"


def ensure(tx: Transaction, texts: Set[str]) -> None:
    """In one order, or two nodes that bring the same new shapes could wait for each other."""
    tx.run_given(
        [*zip(texts)],
        "INSERT INTO shapes (text, model) SELECT DISTINCT column1, '' FROM given "
        "WHERE NOT EXISTS (SELECT 1 FROM shapes WHERE text = column1) "
        "ORDER BY column1 ON CONFLICT DO NOTHING",
    )


def each(tx: Transaction, ids: Sequence[int]) -> Iterator[tuple[int, str, bytes | None]]:
    """Its id, and its vector after the model that made it."""
    for some in batches(ids):
        yield from tx.rows(f"SELECT id, model, vector FROM shapes WHERE id IN ({marks(some)})", *some)


def texts(tx: Transaction, ids: Iterable[int]) -> dict[int, str]:
    return dict(
        tx.rows_given([*zip(ids)], "SELECT id, text FROM given CROSS JOIN shapes ON id = column1 WHERE TRUE")
    )


def waiting(tx: Transaction, model: str, limit: int) -> dict[int, str]:
    """Those without a vector from this model."""
    return dict(tx.rows(f"SELECT id, text FROM shapes WHERE {_OTHER_MODEL} LIMIT ?", model, model, limit))


def waiting_in_scope(tx: Transaction, model: str, namespace: str, scope: str, limit: int) -> dict[int, str]:
    return dict(
        tx.rows(
            f"SELECT id, text FROM shapes WHERE {_OTHER_MODEL} AND EXISTS (SELECT 1 FROM examples "
            "INDEXED BY examples_by_shape WHERE shape_id = shapes.id AND namespace = ? AND scope = ?) "
            "LIMIT ?",
            *(model, model, namespace, scope, limit),
        )
    )


def save_vectors(tx: Transaction, model: str, vectors: Mapping[int, bytes]) -> None:
    tx.lock("shapes")
    rows = [(model, vector, shape_id) for shape_id, vector in vectors.items()]
    tx.run_many("UPDATE shapes SET model = ?, vector = ? WHERE id = ?", rows)


def remove_if_unused(tx: Transaction, shape_id: int) -> None:
    unused = "NOT EXISTS (SELECT 1 FROM examples WHERE shape_id = shapes.id)"
    tx.run(f"DELETE FROM shapes WHERE id = ? AND {unused}", shape_id)
