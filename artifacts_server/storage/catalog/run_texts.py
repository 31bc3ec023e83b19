"""The full-text index of runs. It trails the `runs` table, and a fork's rows share their origin's text."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from artifacts_server.storage.catalog.transaction import Transaction

MERGED_PAGES = 500
# One row's words may take 1 MiB there.
_POSTGRES_CHARACTERS = 250_000
_WORD = re.compile(r"[^\W_]+")
_ACCENTS = re.compile(r"[\u0300-\u036f]")
_SQLITE_ADD = "INSERT OR REPLACE INTO run_texts (rowid, text) VALUES (?, ?)"
_POSTGRES_ADD = "INSERT INTO run_texts VALUES (?, strip(to_tsvector('run_words', ?))) ON CONFLICT DO NOTHING"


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
    """A run that was removed in the meantime gets no text."""
    live = tx.rows(
        "SELECT seq, coalesce(origin, seq) FROM runs WHERE seq > ? AND seq <= ?", progress(tx), up_to
    )
    rows = [(text_id, texts[seq]) for seq, text_id in live if seq in texts]
    tx.run_many(_SQLITE_ADD if tx.is_sqlite else _POSTGRES_ADD, rows)
    tx.run("UPDATE run_texts_progress SET seq = ? WHERE seq < ?", up_to, up_to)


def indexable(tx: Transaction, text: str) -> str:
    """PostgreSQL would take `lamps.get` or a path for one word, so it is given SQLite's words."""
    if tx.is_sqlite:
        return text
    unaccented = _ACCENTS.sub("", unicodedata.normalize("NFD", text.lower()))
    return " ".join(dict.fromkeys(_WORD.findall(unicodedata.normalize("NFC", unaccented))))[
        :_POSTGRES_CHARACTERS
    ]


def holding(tx: Transaction, words: Sequence[str]) -> tuple[str, str]:
    """A query for the ids of the texts that hold all the words, and its one value."""
    if tx.is_sqlite:
        quoted = " ".join('"{}"'.format(word.replace('"', '""')) for word in words)
        return "SELECT rowid FROM run_texts WHERE run_texts MATCH ?", quoted
    return "SELECT rowid FROM run_texts WHERE words @@ plainto_tsquery('run_words', ?)", indexable(
        tx, " ".join(words)
    )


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
