"""The full-text index of runs. It trails the `runs` table, and a fork's rows share their origin's text.

`run_texts` and `run_texts_progress` are derived, and written through an `IndexStore`. On one machine they
are in a file of their own. A cluster's runs commit out of order, so it has the queue `unindexed_runs` in
place of that watermark. `dropped_texts` is the catalog's: the texts that no run has any more.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from artifacts_server.server.kernel.catalog.repos import Selection
from artifacts_server.server.kernel.catalog.transaction import Transaction, marks

_SQLITE_ADD = "INSERT INTO run_texts (rowid, terms) VALUES (?, ?)"
_POSTGRES_ADD = "INSERT INTO run_texts VALUES (?, string_to_array(?, ' '))"
_WITH_REPO = "CROSS JOIN repos ON repos.id = runs.repo_id"
_LACKS_TEXT = "NOT EXISTS (SELECT 1 FROM run_texts WHERE rowid = coalesce(runs.origin, runs.seq))"
_IS_USED = (
    "(EXISTS (SELECT 1 FROM runs WHERE seq = column1) OR EXISTS (SELECT 1 FROM runs WHERE origin = column1))"
)


class Unindexed(NamedTuple):
    seq: int
    text_id: int
    repo_id: str
    sha: str
    pushed: bool
    """Whether the run was pushed, and so is not redacted."""


def backlog_end(tx: Transaction) -> int:
    """Returns a number that no run which waits to be indexed exceeds."""
    return (
        tx.value("SELECT max(seq) FROM runs" if tx.is_sqlite else "SELECT max(run_seq) FROM unindexed_runs")
        or 0
    )


def progress(tx: Transaction) -> int:
    """Returns the `seq` up to which all runs are indexed. A search may have had later ones indexed too."""
    return int(tx.value("SELECT seq FROM run_texts_progress")) if tx.is_sqlite else 0


def backlog(tx: Transaction) -> int:
    if tx.is_sqlite:
        return max(0, backlog_end(tx) - progress(tx))
    return int(tx.value("SELECT max(run_seq) - min(run_seq) + 1 FROM unindexed_runs") or 0)


def unindexed(tx: Transaction, selection: Selection | None, after: int, limit: int) -> list[Unindexed]:
    covered, values = selection.condition("runs.repo_id") if selection else ("TRUE", [])
    source, seq = (
        ("runs", "seq") if tx.is_sqlite else ("unindexed_runs CROSS JOIN runs ON seq = run_seq", "run_seq")
    )
    rows = tx.rows(
        f"SELECT seq, coalesce(origin, seq), repo_id, sha, digest IS NULL FROM {source} {_WITH_REPO} "
        f"WHERE {seq} > ? AND {covered} AND {_LACKS_TEXT} ORDER BY {seq} LIMIT ?",
        max(after, progress(tx)),
        *values,
        limit,
    )
    return [Unindexed(*row) for row in rows]


def still_wanted(tx: Transaction, text_ids: Iterable[int]) -> list[int]:
    """Picks the texts that a run still has, and that are not indexed yet."""
    is_indexed = "EXISTS (SELECT 1 FROM run_texts WHERE rowid = column1)"
    rows = tx.rows_given([*zip(text_ids)], f"SELECT column1 FROM given WHERE {_IS_USED} AND NOT {is_indexed}")
    return [text_id for (text_id,) in rows]


def add(tx: Transaction, texts: Mapping[int, str]) -> None:
    """Indexes texts, each of which is a run's terms with spaces between."""
    tx.run_many(_SQLITE_ADD if tx.is_sqlite else _POSTGRES_ADD, sorted(texts.items()))


def advance(tx: Transaction, seq: int) -> None:
    """Notes that the runs up to `seq` are indexed."""
    if tx.is_sqlite:
        tx.run("UPDATE run_texts_progress SET seq = ? WHERE seq < ?", seq, seq)
    else:  # A run with a lower number may have committed since those were read.
        waits = f"SELECT 1 FROM runs {_WITH_REPO} WHERE seq = run_seq AND {_LACKS_TEXT}"
        tx.run(f"DELETE FROM unindexed_runs WHERE run_seq <= ? AND NOT EXISTS ({waits})", seq)


def holding(tx: Transaction, terms: Sequence[str]) -> tuple[str, str]:
    """Builds a query for the ids of the texts that hold all the terms. Returns it with its one value."""
    if tx.is_sqlite:
        return "SELECT rowid FROM run_texts WHERE run_texts MATCH ?", " ".join(f'"{term}"' for term in terms)
    return "SELECT rowid FROM run_texts WHERE terms @> string_to_array(?, ' ')", " ".join(terms)


def drop_unused(tx: Transaction, text_ids: Iterable[int]) -> None:
    """Queues for removal the texts that no run has. None can come back, since only a run hands one on."""
    sql = f"INSERT INTO dropped_texts SELECT column1 FROM given WHERE NOT {_IS_USED} ON CONFLICT DO NOTHING"
    tx.run_given([*zip(text_ids)], sql)


def dropped(tx: Transaction, limit: int) -> list[int]:
    return [text_id for (text_id,) in tx.rows("SELECT id FROM dropped_texts ORDER BY id LIMIT ?", limit)]


def remove(tx: Transaction, text_ids: Sequence[int]) -> None:
    tx.run_many("DELETE FROM run_texts WHERE rowid = ?", zip(text_ids))


def forget_dropped(tx: Transaction, text_ids: Sequence[int]) -> None:
    tx.run(f"DELETE FROM dropped_texts WHERE id IN ({marks(text_ids)})", *text_ids)
