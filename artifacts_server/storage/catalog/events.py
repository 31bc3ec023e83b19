"""The log of what happened, in the order of its transactions."""

import json
from collections.abc import Sequence
from itertools import takewhile
from typing import Any, NamedTuple

from artifacts_server.storage.catalog.repos import Selection, like
from artifacts_server.storage.catalog.transaction import Transaction, marks

ANY_EVENT = "events"


class Event(NamedTuple):
    seq: int
    namespace: str
    repo_id: str | None
    """None for a token whose repo is a pattern, or does not exist yet."""
    repo_name: str
    type: str
    at: int
    token_id: str
    details: dict[str, Any]


def topic(selection: Selection) -> str:
    """What `Catalog.listening` hears when the selection may have a new event."""
    return selection.repo_id or f"{selection.namespace.lower()}/"


def add(tx: Transaction, event: Event) -> None:
    sql = f"INSERT INTO events ({', '.join(Event._fields[1:])}) VALUES (?, ?, ?, ?, ?, ?, ?)"
    tx.run(sql, *event[1:-1], json.dumps(event.details))
    tx.notify(*_topics(event.namespace, event.repo_id))


def _topics(namespace: str, repo_id: str | None) -> tuple[str, ...]:
    return ANY_EVENT, f"{namespace.lower()}/", repo_id or ANY_EVENT


def page(
    tx: Transaction,
    selection: Selection,
    types: Sequence[str],
    beyond: int,
    limit: int,
    descending: bool = False,
) -> list[Event]:
    if selection.repo_id:
        covered, values = "repo_id = ?", [selection.repo_id]
    else:
        covered = r"namespace = ? AND repo_name LIKE ? ESCAPE '\'"
        values = [selection.namespace, like(selection.pattern)]
    order = "seq < ? ORDER BY seq DESC" if descending else "seq > ? ORDER BY seq"
    rows = tx.rows(
        f"SELECT {', '.join(Event._fields)} FROM events "
        f"WHERE {covered} AND type IN ({marks(types)}) AND {order} LIMIT ?",
        *(*values, *types, beyond, limit),
    )
    return [Event._make([*row[:-1], json.loads(row[-1])]) for row in rows]


def newest(tx: Transaction) -> int:
    """Even if it has been deleted since."""
    in_sqlite = "SELECT seq FROM sqlite_sequence WHERE name = 'events'"
    in_postgres = "SELECT greatest(newest_event, (SELECT max(seq) FROM events)) FROM instance"
    return tx.value(in_sqlite if tx.is_sqlite else in_postgres) or 0


def topics_since(tx: Transaction, seq: int) -> set[str]:
    rows = tx.rows("SELECT DISTINCT namespace, repo_id FROM events WHERE seq > ?", seq)
    return {each for row in rows for each in _topics(*row)}


def expired_up_to(tx: Transaction) -> int:
    return int(tx.value("SELECT seq FROM events_expired"))


def remove_some_expired(tx: Transaction, before: int, limit: int) -> bool:
    """True while there may be more."""
    oldest = tx.rows("SELECT seq, at FROM events ORDER BY seq LIMIT ?", limit)
    expired = list(takewhile(lambda row: row[1] < before, oldest))
    if expired:
        tx.run("DELETE FROM events WHERE seq <= ?", expired[-1][0])
        tx.run("UPDATE events_expired SET seq = ?", expired[-1][0])
    return len(expired) == limit


def remove_history(tx: Transaction, repo_id: str) -> None:
    """The events that name commits."""
    tx.run("DELETE FROM events WHERE repo_id = ? AND type IN ('pushed', 'run.recorded')", repo_id)


def remove_holding(tx: Transaction, repo_id: str, spellings: Sequence[bytes]) -> None:
    sql = "DELETE FROM events WHERE repo_id = ? AND instr(details, ?) > 0"
    tx.run_many(sql, [(repo_id, spelling.decode()) for spelling in spellings])


def remove_of_namespace(tx: Transaction, namespace: str) -> None:
    tx.run("DELETE FROM events WHERE namespace = ?", namespace)
