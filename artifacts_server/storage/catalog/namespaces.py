from collections.abc import Iterable, Mapping
from typing import NamedTuple

from artifacts_server.storage.catalog.transaction import Transaction

DEFAULT_JURISDICTION = "unrestricted"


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


def ensure(tx: Transaction, name: str, now: int, jurisdiction: str = DEFAULT_JURISDICTION) -> Namespace:
    if not (namespace := get(tx, name)):
        tx.insert_all("namespaces", [namespace := Namespace(name, jurisdiction, 0, now, now)])
    return namespace


def spellings(tx: Transaction, names: Iterable[str]) -> dict[str, str]:
    """Of those that exist, by their names in lower case."""
    sql = "SELECT name FROM given CROSS JOIN namespaces ON name = CAST(column1 AS CITEXT) WHERE TRUE"
    return {name.lower(): name for (name,) in tx.rows_given([*zip(names)], sql)}


def count_repos(tx: Transaction, changes: Mapping[str, int], now: int) -> None:
    """A namespace's first repo creates it."""
    tx.insert_all(
        "namespaces",
        [Namespace(name, DEFAULT_JURISDICTION, change, now, now) for name, change in changes.items()],
        "ON CONFLICT (name) DO UPDATE "
        "SET repo_count = namespaces.repo_count + excluded.repo_count, updated_at = excluded.updated_at",
    )


def remove(tx: Transaction, name: str) -> None:
    tx.run("DELETE FROM namespaces WHERE name = ?", name)
