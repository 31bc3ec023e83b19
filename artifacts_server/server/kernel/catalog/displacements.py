"""The repos that may hold objects which no ref reaches, and since when."""

from collections.abc import Iterable

from artifacts_server.server.kernel.catalog.transaction import Transaction


def note(tx: Transaction, repo_ids: Iterable[str], now: int) -> None:
    rows = [(repo_id, now, now) for repo_id in repo_ids]
    tx.insert_all("displacements", rows, "ON CONFLICT (repo_id) DO UPDATE SET last_at = excluded.last_at")


def older_than(tx: Transaction, before: int, limit: int) -> list[str]:
    sql = "SELECT repo_id FROM displacements WHERE first_at < ? ORDER BY first_at LIMIT ?"
    return [repo_id for (repo_id,) in tx.rows(sql, before, limit)]


def oldest(tx: Transaction) -> int | None:
    first_at: int | None = tx.value("SELECT min(first_at) FROM displacements")
    return first_at


def settle(tx: Transaction, repo_id: str, before: int) -> None:
    """Forgets a repo whose garbage has been collected, unless it has had more since `before`."""
    tx.run("DELETE FROM displacements WHERE repo_id = ? AND last_at < ?", repo_id, before)


def postpone(tx: Transaction, repo_id: str, first_at: int) -> None:
    tx.run("UPDATE displacements SET first_at = ? WHERE repo_id = ?", first_at, repo_id)


def remove(tx: Transaction, repo_id: str) -> None:
    tx.run("DELETE FROM displacements WHERE repo_id = ?", repo_id)
