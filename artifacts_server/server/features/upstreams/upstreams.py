"""The remote that a repo syncs with."""

from collections.abc import Iterable
from typing import NamedTuple

from artifacts_server.server.kernel.catalog.transaction import Transaction
from artifacts_server.wire.upstreams import SyncDirection


class Upstream(NamedTuple):
    repo_id: str
    id: str
    """An id that is new each time that the upstream is set, so that a sync under way can tell."""
    namespace: str
    url: str
    sealed_credentials: str | None
    refs: str
    direction: SyncDirection
    every: int | None
    makers: str
    """The id of the token that set it and of each minter above that, since their rows expire first."""
    next_at: int | None
    failures: int = 0
    last_sync: str | None = None
    pushed: str | None = None
    """JSON: for each ref, the newest of the repo's commits that the upstream is known to have."""


_COLUMNS = ", ".join(Upstream._fields)


def of_repos(tx: Transaction, repo_ids: Iterable[str]) -> dict[str, Upstream]:
    sql = f"SELECT {_COLUMNS} FROM given CROSS JOIN upstreams ON repo_id = column1 WHERE TRUE"
    return {row[0]: Upstream(*row) for row in tx.rows_given([*zip(repo_ids)], sql)}


def get(tx: Transaction, repo_id: str) -> Upstream | None:
    return of_repos(tx, [repo_id]).get(repo_id)


def of_namespace(tx: Transaction, namespace: str) -> list[Upstream]:
    return [
        Upstream(*row) for row in tx.rows(f"SELECT {_COLUMNS} FROM upstreams WHERE namespace = ?", namespace)
    ]


def due(tx: Transaction, now: int) -> list[tuple[str, str]]:
    """Lists the ids and namespaces of the repos whose sync is due, longest waiting first."""
    return tx.rows("SELECT repo_id, namespace FROM upstreams WHERE next_at <= ? ORDER BY next_at", now)


def next_after(tx: Transaction, now: int) -> int | None:
    soonest: int | None = tx.value("SELECT min(next_at) FROM upstreams WHERE next_at > ?", now)
    return soonest


def save(tx: Transaction, upstream: Upstream) -> None:
    remove(tx, upstream.repo_id)
    tx.insert_all("upstreams", [upstream])


def remove(tx: Transaction, repo_id: str) -> None:
    tx.run("DELETE FROM upstreams WHERE repo_id = ?", repo_id)


def pull_in(tx: Transaction, now: int, slack_ms: int) -> None:
    """Makes due the syncs that are further off than their schedule allows."""
    tx.run("UPDATE upstreams SET next_at = ? WHERE next_at > every * 1000 + ?", now, now + slack_ms)
