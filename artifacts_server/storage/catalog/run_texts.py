"""The full-text index of runs. It trails the `runs` table, and a fork's rows share their origin's text."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from artifacts_server.storage.catalog.transaction import Transaction

MERGED_PAGES = 500
_SQLITE_ADD = "INSERT OR REPLACE INTO run_texts (rowid, terms) VALUES (?, ?)"
_POSTGRES_ADD = "INSERT INTO run_texts VALUES (?, string_to_array(?, ' ')) ON CONFLICT DO NOTHING"


class Unindexed(NamedTuple):
    seq: int
    repo_id: str
    sha: str
    pushed: bool
    """And so not redacted."""
    wanted: bool
    """False when the text is there already, or the repo is gone."""


def newest_run(tx: Transaction) -> int:
    return tx.value("SELECT max(seq) FROM runs") or 0


def progress(tx: Transaction) -> int:
    return int(tx.value("SELECT seq FROM run_texts_progress"))


def backlog(tx: Transaction) -> int:
    return max(0, newest_run(tx) - progress(tx))


def unindexed(tx: Transaction, limit: int) -> list[Unindexed]:
    rows = tx.rows(
        "SELECT seq, repo_id, sha, digest IS NULL, EXISTS (SELECT 1 FROM repos WHERE id = repo_id) "
        "AND (origin IS NULL OR NOT EXISTS (SELECT 1 FROM run_texts WHERE rowid = origin)) "
        "FROM runs WHERE seq > ? ORDER BY seq LIMIT ?",
        *(progress(tx), limit),
    )
    return [Unindexed(*row) for row in rows]


def add(tx: Transaction, texts: Mapping[int, str], up_to: int) -> None:
    """Each text is a run's terms, with spaces between. A run that was removed meanwhile gets none."""
    live = tx.rows(
        "SELECT seq, coalesce(origin, seq) FROM runs WHERE seq > ? AND seq <= ?", progress(tx), up_to
    )
    rows = [(text_id, texts[seq]) for seq, text_id in live if seq in texts]
    tx.run_many(_SQLITE_ADD if tx.is_sqlite else _POSTGRES_ADD, rows)
    tx.run("UPDATE run_texts_progress SET seq = ? WHERE seq < ?", up_to, up_to)


def holding(tx: Transaction, terms: Sequence[str]) -> tuple[str, str]:
    """A query for the ids of the texts that hold all the terms, and its one value."""
    if tx.is_sqlite:
        return "SELECT rowid FROM run_texts WHERE run_texts MATCH ?", " ".join(f'"{term}"' for term in terms)
    return "SELECT rowid FROM run_texts WHERE terms @> string_to_array(?, ' ')", " ".join(terms)


def merge_some(tx: Transaction, first: bool) -> bool:
    """A step of merging the whole index into one segment. True while there is more to do."""
    if not tx.is_sqlite:
        return False
    before = tx.value("SELECT total_changes()")
    tx.run(
        "INSERT INTO run_texts (run_texts, rank) VALUES ('merge', ?)",
        -MERGED_PAGES if first else MERGED_PAGES,
    )
    return bool(tx.value("SELECT total_changes()") - before > 1)
