"""The rows of namespaces, with their limits and their counts of use."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from artifacts_server.server.kernel.catalog.transaction import Transaction

DEFAULT_JURISDICTION = "unrestricted"


class Namespace(NamedTuple):
    name: str
    jurisdiction: str
    repo_count: int
    created_at: int
    updated_at: int
    used_bytes: int = 0
    """The sum of its repos' sizes."""
    max_bytes: int | None = None
    max_repos: int | None = None
    writes_per_minute: int | None = None
    keep_runs_days: float | None = None
    purged_at: int = 0
    """A stamp that rises whenever its list of purged texts changes."""


_COLUMNS = ", ".join(Namespace._fields)
_SELECT = f"SELECT {_COLUMNS} FROM namespaces"
_LIMITS = Namespace._fields[Namespace._fields.index("max_bytes") : -1]
_COUNTED = "SELECT coalesce(sum(size + lfs_size), 0) FROM repos WHERE namespace = namespaces.name"
_REPOS = "SELECT count(*) FROM repos WHERE namespace = namespaces.name"
_COUNT_USE = (
    "INSERT INTO namespaces (name, jurisdiction, repo_count, created_at, updated_at, used_bytes) "
    f"SELECT column1, '{DEFAULT_JURISDICTION}', sum(column2), max(column4), max(column4), sum(column3) "
    "FROM given WHERE TRUE GROUP BY column1 "
    "ON CONFLICT (name) DO UPDATE SET repo_count = namespaces.repo_count + excluded.repo_count, "
    "used_bytes = namespaces.used_bytes + excluded.used_bytes, "
    "updated_at = CASE excluded.repo_count WHEN 0 THEN namespaces.updated_at ELSE excluded.updated_at END"
)


def get(tx: Transaction, name: str) -> Namespace | None:
    row = tx.row(f"{_SELECT} WHERE name = ?", name)
    return Namespace(*row) if row else None


def is_still(tx: Transaction, earlier: Namespace) -> bool:
    """Says whether the same namespace still exists. A newer one with its name does not count."""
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


def by_names(tx: Transaction, names: Iterable[str]) -> dict[str, Namespace]:
    """Finds the namespaces that exist, keyed by their names in lower case."""
    sql = f"SELECT {_COLUMNS} FROM given CROSS JOIN namespaces ON name = CAST(column1 AS CITEXT) WHERE TRUE"
    return {row[0].lower(): Namespace(*row) for row in tx.rows_given([*zip(names)], sql)}


def largest(tx: Transaction, limit: int) -> list[Namespace]:
    return [Namespace(*row) for row in tx.rows(f"{_SELECT} ORDER BY used_bytes DESC LIMIT ?", limit)]


def with_retention(tx: Transaction) -> dict[str, float]:
    return dict(tx.rows("SELECT name, keep_runs_days FROM namespaces WHERE keep_runs_days IS NOT NULL"))


def count_use(tx: Transaction, repos: Mapping[str, int], size: Mapping[str, int], now: int) -> None:
    """Adds to what each namespace uses. A namespace's first repo creates it."""
    rows = [(name, repos.get(name, 0), size.get(name, 0), now) for name in {*repos, *size}]
    with tx.in_order():
        tx.run_given(rows, _COUNT_USE)


def miscounted(tx: Transaction) -> list[str]:
    sql = f"SELECT name FROM namespaces WHERE used_bytes != ({_COUNTED}) OR repo_count != ({_REPOS})"
    return [name for (name,) in tx.rows(sql)]


def recount(tx: Transaction, name: str) -> None:
    tx.run(f"UPDATE namespaces SET used_bytes = ({_COUNTED}), repo_count = ({_REPOS}) WHERE name = ?", name)


def save_limits(tx: Transaction, namespace: Namespace) -> None:
    sql = f"UPDATE namespaces SET {', '.join(f'{name} = ?' for name in _LIMITS)} WHERE name = ?"
    tx.run(sql, *(getattr(namespace, name) for name in _LIMITS), namespace.name)


def remove(tx: Transaction, name: str) -> None:
    tx.run("DELETE FROM namespaces WHERE name = ?", name)
