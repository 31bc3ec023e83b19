"""Replacing all of a repo's run rows, as a rewrite or a repair does."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from artifacts_server.server.features.runs.sql.runs import KEPT_BY_COPIES, Details
from artifacts_server.server.kernel import names
from artifacts_server.server.kernel.catalog import pending_removals
from artifacts_server.server.kernel.catalog.transaction import ROWS_AT_ONCE, Transaction, marks


class Carried(NamedTuple):
    """A run as a rewrite of its repo leaves it."""

    seq: int
    sha: str
    origin: int | None
    """The row whose indexed text it shares. With None, it is indexed and its details are read anew."""
    execution_id: str
    intent: str
    connectors: str
    digest: bytes | None
    branch: str | None


def of_repo(tx: Transaction, repo_id: str) -> Iterator[Carried]:
    """Yields a repo's rows, oldest first, and reads them a page at a time."""
    columns = "seq, sha, coalesce(origin, seq), execution_id, intent, connectors, digest, branch"
    sql, after = f"SELECT {columns} FROM runs WHERE repo_id = ? AND seq > ? ORDER BY seq LIMIT ?", 0
    while rows := tx.rows(sql, repo_id, after, ROWS_AT_ONCE):
        yield from map(Carried._make, rows)
        after = rows[-1][0]


def discard_all(tx: Transaction, repo_id: str, discard_id: str) -> None:
    """Moves a repo's rows to `discard_id`, to be removed later."""
    tx.run(f"UPDATE{tx.or_fail} runs SET repo_id = ? WHERE repo_id = ?", discard_id, repo_id)


def add(tx: Transaction, repo_id: str, kept: Iterable[Carried]) -> None:
    """Gives a repo new rows in place of discarded ones, in this order."""
    same = f"namespace, {KEPT_BY_COPIES}"
    sql = (
        f"INSERT INTO runs (repo_id, {', '.join(Carried._fields[1:])}, {same}) "
        f"SELECT {marks(Carried._fields)}, {same} FROM runs WHERE seq = ? ON CONFLICT DO NOTHING"
    )
    rows = ((repo_id, *row[1:], row.seq) for row in kept)
    while some := [*islice(rows, ROWS_AT_ONCE)]:
        tx.run_many(sql, some)
    unread = ", ".join(f"{name} = NULL" for name in Details._fields)
    tx.run(f"UPDATE{tx.or_fail} runs SET {unread} WHERE repo_id = ? AND origin IS NULL", repo_id)


def replace_all(tx: Transaction, repo_id: str, rows: Sequence[Carried]) -> None:
    """Gives a repo these rows, in this order, in place of its own."""
    discard_all(tx, repo_id, pending_removals.add(tx, names.new_id()).repo_id)
    add(tx, repo_id, rows)
