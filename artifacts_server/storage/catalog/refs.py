from artifacts_server.git.objects import ZERO_ID
from artifacts_server.git.refs import MAX_NAME_BYTES, Ref, RefUpdate
from artifacts_server.storage.catalog.transaction import Transaction


def target(tx: Transaction, repo_id: str, name: bytes) -> str:
    """`ZERO_ID` when the ref does not exist."""
    return tx.value("SELECT target FROM refs WHERE repo_id = ? AND name = ?", repo_id, name) or ZERO_ID


def get(tx: Transaction, repo_id: str, name: bytes) -> Ref | None:
    row = tx.row("SELECT name, target, peeled FROM refs WHERE repo_id = ? AND name = ?", repo_id, name)
    return Ref(*row) if row else None


def under(tx: Transaction, repo_id: str, prefix: bytes = b"refs/", limit: int = 1 << 62) -> list[Ref]:
    """In name order. `prefix` ends in a slash, and "0" is the character after it."""
    sql = "SELECT name, target, peeled FROM refs WHERE repo_id = ? AND name >= ? AND name < ? ORDER BY name"
    return [Ref(*row) for row in tx.rows(f"{sql} LIMIT ?", repo_id, prefix, prefix[:-1] + b"0", limit)]


def page(tx: Transaction, repo_id: str, prefix: bytes, after: bytes, limit: int) -> list[Ref]:
    """In name order. Unlike in `under`, the prefix may end anywhere."""
    sql = (
        "SELECT name, target, peeled FROM refs WHERE repo_id = ? AND name >= ? AND name < ? AND name > ? "
        "ORDER BY name LIMIT ?"
    )
    return [
        Ref(*row) for row in tx.rows(sql, repo_id, prefix, prefix + b"\xff" * MAX_NAME_BYTES, after, limit)
    ]


def copy(tx: Transaction, source_id: str, fork_id: str, only: bytes | None) -> None:
    sql = "INSERT INTO refs SELECT ?, name, target, peeled FROM refs WHERE repo_id = ?"
    if only:
        tx.run(f"{sql} AND name = ?", fork_id, source_id, only)
    else:
        tx.run(sql, fork_id, source_id)


def clashing(tx: Transaction, repo_id: str, name: bytes) -> bytes | None:
    """Git cannot hold both `a/b` and `a/b/c`, because clients keep refs as files."""
    parts = name.split(b"/")
    for length in range(3, len(parts)):
        if target(tx, repo_id, folder := b"/".join(parts[:length])) != ZERO_ID:
            return folder
    return next((ref.name for ref in under(tx, repo_id, name + b"/", limit=1)), None)


def swap(tx: Transaction, repo_id: str, update: RefUpdate) -> bool:
    """False, with nothing changed, unless the ref is where `update` expects it."""
    name, old, new, peeled = update
    if update.creates and update.deletes:
        return target(tx, repo_id, name) == ZERO_ID
    if update.creates:
        return bool(
            tx.change(
                "INSERT INTO refs VALUES (?, ?, ?, ?) ON CONFLICT DO NOTHING", repo_id, name, new, peeled
            )
        )
    where = "repo_id = ? AND name = ? AND target = ?"
    if update.deletes:
        return bool(tx.change(f"DELETE FROM refs WHERE {where}", repo_id, name, old))
    return bool(
        tx.change(f"UPDATE refs SET target = ?, peeled = ? WHERE {where}", new, peeled, repo_id, name, old)
    )


def remove_all(tx: Transaction, repo_id: str) -> None:
    tx.run("DELETE FROM refs WHERE repo_id = ?", repo_id)
