from typing import NamedTuple

from artifacts_server.storage.catalog.transaction import Transaction


class Namespace(NamedTuple):
    name: str
    jurisdiction: str
    repo_count: int
    created_at: int
    updated_at: int


_SELECT = f"SELECT {', '.join(Namespace._fields)} FROM namespaces"


def get(tx: Transaction, name: str) -> Namespace | None:
    row = tx.row(f"{_SELECT} WHERE name = ?", name)
    return Namespace(*row) if row else None


def is_still(tx: Transaction, earlier: Namespace) -> bool:
    """False if it has been deleted since, even if another has its name."""
    now = get(tx, earlier.name)
    return now is not None and now.created_at == earlier.created_at


def page(tx: Transaction, after: str, offset: int, limit: int) -> list[Namespace]:
    rows = tx.rows(f"{_SELECT} WHERE name > ? ORDER BY name LIMIT ? OFFSET ?", after, limit, offset)
    return [Namespace(*row) for row in rows]


def count(tx: Transaction) -> int:
    return int(tx.value("SELECT count(*) FROM namespaces"))


def count_all_repos(tx: Transaction) -> int:
    return int(tx.value("SELECT sum(repo_count) FROM namespaces") or 0)


def add(tx: Transaction, namespace: Namespace) -> None:
    tx.run("INSERT INTO namespaces VALUES (?, ?, ?, ?, ?)", *namespace)


def count_repos(tx: Transaction, name: str, change: int, now: int) -> None:
    tx.run(
        "UPDATE namespaces SET repo_count = repo_count + ?, updated_at = ? WHERE name = ?", change, now, name
    )


def remove(tx: Transaction, name: str) -> None:
    tx.run("DELETE FROM namespaces WHERE name = ?", name)
