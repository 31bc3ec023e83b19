"""The full-text index of runs. It trails the `runs` table, and a fork's rows share their origin's text."""

from collections.abc import Mapping
from typing import NamedTuple

from artifacts_server.storage.catalog.database import Transaction


class Unindexed(NamedTuple):
    seq: int
    repo_id: str
    sha: str
    wanted: bool
    """False when the text is there already, or the repo is gone."""


def newest_run(tx: Transaction) -> int:
    return tx.value("SELECT max(seq) FROM runs") or 0


def progress(tx: Transaction) -> int:
    return int(tx.value("SELECT seq FROM run_texts_progress"))


def unindexed(tx: Transaction, limit: int) -> list[Unindexed]:
    rows = tx.rows(
        "SELECT seq, repo_id, sha, EXISTS (SELECT 1 FROM repos WHERE id = repo_id) "
        "AND (origin IS NULL OR NOT EXISTS (SELECT 1 FROM run_texts WHERE rowid = origin)) "
        "FROM runs WHERE seq > ? ORDER BY seq LIMIT ?",
        *(progress(tx), limit),
    )
    return [Unindexed(*row) for row in rows]


def add(tx: Transaction, texts: Mapping[int, str], up_to: int) -> None:
    """A run that was removed in the meantime gets no text."""
    for seq, text in texts.items():
        if text_id := tx.value("SELECT coalesce(origin, seq) FROM runs WHERE seq = ?", seq):
            tx.run("INSERT OR REPLACE INTO run_texts (rowid, text) VALUES (?, ?)", text_id, text)
    tx.run("UPDATE run_texts_progress SET seq = ?", up_to)
