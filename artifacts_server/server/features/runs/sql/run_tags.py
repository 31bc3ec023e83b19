"""The index behind the filters of runs: for each value in a namespace, its runs in the order of a list.

A run's tags follow from its row, so they are found again by computing them. A row that was copied or pushed
has none until `is_tagged` is set.
"""

from collections.abc import Iterable
from functools import lru_cache
from hashlib import blake2b
from typing import Literal, NamedTuple

import msgspec

from artifacts_server.server.kernel.catalog.transaction import ROWS_AT_ONCE, Transaction
from artifacts_server.wire.error_kinds import NO_MESSAGE

Kind = Literal["status", "verdict", "connector", "session", "model", "label", "called", "failed_in", "error"]
Tag = tuple[Kind, str]


class Tagged(NamedTuple):
    """The columns that a run's tags are made of."""

    seq: int
    namespace: str
    listed_at: int
    status: str
    verdict: str | None
    connectors: str
    session: str | None
    model: str | None
    labels: str | None
    by_connector: str | None
    by_method: str | None
    error_kind: str | None


COLUMNS = ", ".join(Tagged._fields)


@lru_cache(1024)
def number(namespace: str, tag: Tag) -> int:
    """Hashes a namespace's tag to the 64-bit key under which it is stored."""
    text = f"{namespace.lower()} {tag[0]} {tag[1]}"
    return int.from_bytes(blake2b(text.encode(), digest_size=8).digest(), signed=True)


def _tags(row: Tagged) -> set[Tag]:
    found: set[Tag] = {("connector", name) for name in row.connectors.split("\n") if name}
    if row.status != "completed":  # Most runs are, so a scan by time finds those as soon.
        found.add(("status", row.status))
    if row.verdict:
        found.add(("verdict", row.verdict))
    if row.session:
        found.add(("session", row.session))
    if row.model:
        found.add(("model", row.model))
    if kind := row.error_kind or (row.status == "error" and NO_MESSAGE):
        found.add(("error", kind))
    if row.labels:
        found.update([("label", f"{key}={value}") for key, value in msgspec.json.decode(row.labels).items()])
    for counts in filter(None, (row.by_connector, row.by_method)):
        for name, (_, failed, *_) in msgspec.json.decode(counts).items():
            found.add(("called", name))
            if failed:
                found.add(("failed_in", name))
    return found


def _entries(rows: Iterable[Tagged]) -> list[tuple[int, int, int]]:
    return [(number(row.namespace, tag), row.listed_at, row.seq) for row in rows for tag in _tags(row)]


def add(tx: Transaction, rows: Iterable[Tagged]) -> None:
    tx.insert_all("run_tags", _entries(rows))


def remove(tx: Transaction, rows: Iterable[Tagged]) -> None:
    sql = "DELETE FROM run_tags WHERE (tag, run_listed_at, run_seq) IN (SELECT * FROM given)"
    tx.run_given(_entries(rows), sql)


def count(tx: Transaction, tag_number: int, since: int, until: int, at_most: int) -> int:
    entries = "SELECT 1 FROM run_tags WHERE tag = ? AND run_listed_at >= ? AND run_listed_at < ? LIMIT ?"
    return int(tx.value(f"SELECT count(*) FROM ({entries}) AS entries", tag_number, since, until, at_most))


def commits_lacking(tx: Transaction, repo_id: str) -> set[str]:
    """Finds the commits of a repo's tagged runs that a filter would miss."""
    lacking, after = set(), 0
    sql = f"SELECT sha, {COLUMNS} FROM runs WHERE repo_id = ? AND seq > ? AND is_tagged ORDER BY seq LIMIT ?"
    is_there = "SELECT 1 FROM run_tags WHERE tag = column1 AND run_listed_at = column2 AND run_seq = column3"
    while rows := tx.rows(sql, repo_id, after, ROWS_AT_ONCE):
        entries, commits = _entries(Tagged(*row[1:]) for row in rows), {seq: sha for sha, seq, *_ in rows}
        missing = tx.rows_given(entries, f"SELECT column3 FROM given WHERE NOT EXISTS ({is_there})")
        lacking |= {commits[seq] for (seq,) in missing}
        after = rows[-1][1]
    return lacking
