"""What searches have shown a session, kept until its runs have arrived."""

import json
from collections.abc import Iterable, Sequence
from hashlib import blake2b
from typing import Literal, NamedTuple

from artifacts_server.common.clock import DAY_MS, now_ms
from artifacts_server.server.kernel.catalog.repos import Repo
from artifacts_server.server.kernel.catalog.transaction import Transaction

KEPT_MS = 30 * DAY_MS
MAX_SHOWN = 256
FORGOTTEN_AT_ONCE = 1000

Memory = Literal["shown", "drawn", "withheld"]
"""A session's side. "drawn" is one that was shown examples although a holdout could have picked it."""


class Asker(NamedTuple):
    namespace: str
    repo: str
    session: bytes
    """A digest of the session's name, so that a purge has no text to find here."""

    @classmethod
    def named(cls, namespace: str, repo: str, session: str) -> "Asker":
        digest = blake2b(session.encode(errors="replace"), digest_size=16).digest()
        return cls(namespace.lower(), repo.lower(), digest)


class Recall(NamedTuple):
    memory: Memory
    shown: Sequence[tuple[str, str]]
    """Each example's repo name and commit id, those of the latest search first."""


def of_askers(tx: Transaction, askers: Iterable[Asker]) -> dict[Asker, Recall]:
    rows = tx.rows_given(
        [*{*askers}],
        "SELECT column1, column2, column3, memory, shown FROM given CROSS JOIN recalls "
        "ON namespace = CAST(column1 AS CITEXT) AND repo = CAST(column2 AS CITEXT) "
        "AND session = column3 WHERE TRUE",
    )
    return {Asker(*asker): Recall(memory, [*map(tuple, json.loads(shown))]) for *asker, memory, shown in rows}


def add(tx: Transaction, asker: Asker, new: Recall) -> Memory:
    """Notes a search, and returns the session's side. That stays as its first search left it."""
    tx.lock(repr(asker))
    memory, earlier = of_askers(tx, [asker]).get(asker, (new.memory, ()))
    shown = [] if memory == "withheld" else [*dict.fromkeys([*new.shown, *earlier])][:MAX_SHOWN]
    tx.run(
        "INSERT INTO recalls VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT (namespace, repo, session) "
        "DO UPDATE SET shown = excluded.shown, searched_at = excluded.searched_at",
        *asker,
        memory,
        json.dumps(shown),
        now_ms(),
    )
    return memory


def follow_rename(tx: Transaction, repo: Repo, renamed: Repo) -> None:
    if renamed.name.lower() != repo.name.lower():
        remove_of_repo(tx, renamed)
        sql = "UPDATE recalls SET repo = ? WHERE namespace = ? AND repo = ?"
        tx.run(sql, renamed.name, repo.namespace, repo.name)


def remove_of_repo(tx: Transaction, repo: Repo) -> None:
    tx.run("DELETE FROM recalls WHERE namespace = ? AND repo = ?", repo.namespace, repo.name)


def remove_of_namespace(tx: Transaction, namespace: str) -> None:
    tx.run("DELETE FROM recalls WHERE namespace = ?", namespace)


def any_old(tx: Transaction) -> bool:
    return bool(tx.row("SELECT 1 FROM recalls WHERE searched_at < ? LIMIT 1", now_ms() - KEPT_MS))


def remove_some_old(tx: Transaction) -> None:
    old = "SELECT namespace, repo, session FROM recalls WHERE searched_at < ? LIMIT ?"
    sql = f"DELETE FROM recalls WHERE (namespace, repo, session) IN ({old})"
    tx.run(sql, now_ms() - KEPT_MS, FORGOTTEN_AT_ONCE)
