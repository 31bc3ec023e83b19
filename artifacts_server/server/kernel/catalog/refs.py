"""The rows of refs."""

from collections.abc import Iterable, Mapping

from artifacts_server.server.kernel.catalog.transaction import Transaction
from artifacts_server.server.kernel.git.objects import ZERO_ID
from artifacts_server.server.kernel.git.refs import MAX_NAME_BYTES, Ref, RefUpdate


def target(tx: Transaction, repo_id: str, name: bytes) -> str:
    """Returns a ref's target, or `ZERO_ID` if the ref does not exist."""
    return tx.value("SELECT target FROM refs WHERE repo_id = ? AND name = ?", repo_id, name) or ZERO_ID


def get(tx: Transaction, repo_id: str, name: bytes) -> Ref | None:
    row = tx.row("SELECT name, target, peeled FROM refs WHERE repo_id = ? AND name = ?", repo_id, name)
    return Ref(*row) if row else None


def under(tx: Transaction, repo_id: str, prefix: bytes = b"refs/", limit: int = 1 << 62) -> list[Ref]:
    """Lists the refs under `prefix` by name. It must end in a slash, and "0" is the next character."""
    sql = "SELECT name, target, peeled FROM refs WHERE repo_id = ? AND name >= ? AND name < ? ORDER BY name"
    return [Ref(*row) for row in tx.rows(f"{sql} LIMIT ?", repo_id, prefix, prefix[:-1] + b"0", limit)]


def page(tx: Transaction, repo_id: str, prefix: bytes, after: bytes, limit: int) -> list[Ref]:
    """Lists a page of refs in name order. Unlike in `under`, the prefix may end anywhere."""
    sql = (
        "SELECT name, target, peeled FROM refs WHERE repo_id = ? AND name >= ? AND name < ? AND name > ? "
        "ORDER BY name LIMIT ?"
    )
    return [
        Ref(*row) for row in tx.rows(sql, repo_id, prefix, prefix + b"\xff" * MAX_NAME_BYTES, after, limit)
    ]


def count(tx: Transaction, repo_id: str) -> int:
    return int(tx.value("SELECT count(*) FROM refs WHERE repo_id = ?", repo_id))


def names(tx: Transaction, repo_id: str) -> list[bytes]:
    return [name for (name,) in tx.rows("SELECT name FROM refs WHERE repo_id = ? ORDER BY name", repo_id)]


def in_ranges(tx: Transaction, ranges: Iterable[tuple[str, bytes, bytes]]) -> list[tuple[str, bytes, str]]:
    """Finds the repo id, name and target of each ref in some ranges.

    A range is a repo's id, the first name and the name after the last.
    """
    return tx.rows_given(
        [*ranges],
        "SELECT repo_id, name, target FROM given "
        "CROSS JOIN refs ON repo_id = column1 AND name >= column2 AND name < column3 WHERE TRUE",
    )


def save(tx: Transaction, moved: Mapping[tuple[str, bytes], RefUpdate]) -> None:
    """Stores updates, keyed by repo id and name. Only the commit point calls this, after comparing them."""
    tx.run_given(
        [key for key, update in moved.items() if update.deletes],
        "DELETE FROM refs WHERE (repo_id, name) IN (SELECT column1, column2 FROM given)",
    )
    tx.insert_all(
        "refs",
        [(*key, update.new, update.peeled) for key, update in moved.items() if not update.deletes],
        "ON CONFLICT (repo_id, name) DO UPDATE SET target = excluded.target, peeled = excluded.peeled",
    )


def remove_all(tx: Transaction, repo_id: str) -> None:
    tx.run("DELETE FROM refs WHERE repo_id = ?", repo_id)
