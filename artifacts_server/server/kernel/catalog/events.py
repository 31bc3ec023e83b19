"""The log of what happened, in the order of its transactions."""

import json
from collections.abc import Sequence
from itertools import takewhile
from typing import Any, NamedTuple

import msgspec

from artifacts_server.server.kernel.catalog.repos import Selection, like
from artifacts_server.server.kernel.catalog.transaction import Transaction, marks

ANY_EVENT = "events"


class Event(NamedTuple):
    seq: int
    namespace: str
    repo_id: str | None
    """The repo's id, or None for a token whose repo is a pattern or does not exist yet."""
    repo_name: str
    type: str
    at: int
    token_id: str
    details: dict[str, Any]


_SELECT = f"SELECT {', '.join(Event._fields)} FROM events"
_INTO = f"events ({', '.join(Event._fields[1:])})"


def topic(selection: Selection) -> str:
    """Returns the topic that is notified when the selection may have a new event."""
    return selection.repo_id or f"{selection.namespace.lower()}/"


def add(tx: Transaction, new: Sequence[Event]) -> None:
    with tx.in_order():
        tx.insert_all(_INTO, [(*event[1:-1], _encoded(event.details)) for event in new])
    for place in {(event.namespace, event.repo_id) for event in new}:
        tx.notify(*_topics(*place))


def add_unless_deleted(tx: Transaction, event: Event) -> None:
    """Adds an event under its repo's present name, unless the repo has been deleted."""
    found = "SELECT namespace, id, name, column2, column3, column4, column5 FROM given"
    with tx.in_order():
        tx.run_given(
            [(event.repo_id, *event[4:-1], _encoded(event.details))],
            f"INSERT INTO {_INTO} {found} CROSS JOIN repos ON id = column1 WHERE TRUE",
        )
    tx.notify(*_topics(event.namespace, event.repo_id))


def _encoded(details: dict[str, Any]) -> str:
    try:
        return msgspec.json.encode(details).decode()
    except UnicodeEncodeError:  # Only Python's own encoder escapes a lone surrogate.
        return json.dumps(details)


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
    covered, values = _covered(selection)
    order = "seq < ? ORDER BY seq DESC" if descending else "seq > ? ORDER BY seq"
    sql = f"{_SELECT} WHERE {covered} AND type IN ({marks(types)}) AND {order} LIMIT ?"
    return [_event(row) for row in tx.rows(sql, *values, *types, beyond, limit)]


def count(tx: Transaction, selection: Selection, types: Sequence[str], after: int, up_to: int) -> int:
    covered, values = _covered(selection)
    sql = f"SELECT count(*) FROM events WHERE {covered} AND type IN ({marks(types)}) AND seq > ? AND seq <= ?"
    return int(tx.value(sql, *values, *types, after, up_to))


def former_tips(tx: Transaction, repo_id: str, since: int, after_seq: int) -> set[str]:
    """Finds the earlier targets of the refs that have moved after `since` and `after_seq`."""
    sql = "SELECT details FROM events WHERE repo_id = ? AND seq > ? AND type = 'pushed' AND at > ?"
    return {json.loads(details)["before"] for (details,) in tx.rows(sql, repo_id, after_seq, since)}


def page_of_deleted_repos(tx: Transaction, selection: Selection, after: int, limit: int) -> list[Event]:
    covered, values = _covered(selection)
    deleted = "repo_id IS NOT NULL AND NOT EXISTS (SELECT 1 FROM repos WHERE id = events.repo_id)"
    sql = f"{_SELECT} WHERE {covered} AND {deleted} AND seq > ? ORDER BY seq LIMIT ?"
    return [_event(row) for row in tx.rows(sql, *values, after, limit)]


def _covered(selection: Selection) -> tuple[str, list[str]]:
    if selection.repo_id:
        return "repo_id = ?", [selection.repo_id]
    return r"namespace = ? AND repo_name LIKE ? ESCAPE '\'", [selection.namespace, like(selection.pattern)]


def _event(row: Any) -> Event:
    return Event._make([*row[:-1], json.loads(row[-1])])


def newest(tx: Transaction) -> int:
    """Returns the number of the newest event, even if that event has been deleted since."""
    in_sqlite = "SELECT seq FROM sqlite_sequence WHERE name = 'events'"
    in_postgres = "SELECT greatest(newest_event, (SELECT max(seq) FROM events)) FROM instance"
    return tx.value(in_sqlite if tx.is_sqlite else in_postgres) or 0


def topics_since(tx: Transaction, seq: int) -> set[str]:
    rows = tx.rows("SELECT DISTINCT namespace, repo_id FROM events WHERE seq > ?", seq)
    return {each for row in rows for each in _topics(*row)}


def expired_up_to(tx: Transaction) -> int:
    return int(tx.value("SELECT seq FROM events_expired"))


def some_expired(tx: Transaction, before: int, limit: int) -> list[int]:
    oldest = tx.rows("SELECT seq, at FROM events ORDER BY seq LIMIT ?", limit)
    return [seq for seq, _ in takewhile(lambda row: row[1] < before, oldest)]


def expire_up_to(tx: Transaction, seq: int) -> None:
    tx.run("DELETE FROM events WHERE seq <= ?", seq)
    tx.run("UPDATE events_expired SET seq = ?", seq)


def remove_history(tx: Transaction, repo_id: str, up_to: int) -> int:
    """Removes a repo's events that name commits, and returns how many there were."""
    sql = "DELETE FROM events WHERE repo_id = ? AND type IN ('pushed', 'run.recorded') AND seq <= ?"
    return tx.change(sql, repo_id, up_to)


def save_texts(tx: Transaction, changed: Sequence[Event]) -> None:
    rows = [(event.repo_name, json.dumps(event.details), event.seq) for event in changed]
    tx.run_many("UPDATE events SET repo_name = ?, details = ? WHERE seq = ?", rows)


def remove_of_namespace(tx: Transaction, namespace: str) -> None:
    tx.run("DELETE FROM events WHERE namespace = ?", namespace)
