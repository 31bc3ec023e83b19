"""The outbox's SQLite file. Several threads and processes may share it."""

import sqlite3
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from artifacts_server.client.failures import ArtifactsError

FORMAT = 1
DELIVERED_KEPT = 10_000

State = Literal["pending", "delivered", "set_aside"]

_SCHEMA = f"""
    BEGIN IMMEDIATE;
    CREATE TABLE IF NOT EXISTS outbox (
        seq INTEGER PRIMARY KEY AUTOINCREMENT,
        repo TEXT NOT NULL COLLATE NOCASE,
        execution_id TEXT NOT NULL,
        status TEXT NOT NULL,
        intent TEXT NOT NULL,
        created_at INTEGER NOT NULL,
        state TEXT NOT NULL DEFAULT 'pending',
        sha TEXT,
        error TEXT,
        digest BLOB NOT NULL,
        content BLOB,
        UNIQUE (repo, digest)
    );
    CREATE INDEX IF NOT EXISTS outbox_by_state ON outbox (state, repo, seq);
    CREATE INDEX IF NOT EXISTS outbox_by_repo ON outbox (repo, seq);
    PRAGMA user_version = {FORMAT};
    COMMIT;
"""


@dataclass(frozen=True)
class OutboxEntry:
    seq: int
    repo: str
    execution_id: str
    status: str
    intent: str
    created_at: int
    state: State
    sha: str | None
    error: str | None
    """Why it was set aside, or why the last try to deliver it failed."""


class OutboxFile:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._lock = threading.Lock()
        with self._explained():
            # Runs wait here unredacted.
            path.parent.mkdir(parents=True, exist_ok=True)
            if not path.exists():
                path.touch(mode=0o600)
            self._db = sqlite3.connect(path, timeout=30, isolation_level=None, check_same_thread=False)
            try:
                self._prepare()
            except BaseException:
                self._db.close()
                raise

    def _prepare(self) -> None:
        [(version,)] = self._db.execute("PRAGMA user_version")
        if version > FORMAT:
            raise ArtifactsError(
                f"the outbox {self._path} is in a newer format ({version}); upgrade artifacts-server"
            )
        for pragma in ("journal_mode = WAL", "synchronous = FULL", "fullfsync = ON", "secure_delete = ON"):
            self._db.execute(f"PRAGMA {pragma}")
        if version < FORMAT:
            self._db.executescript(_SCHEMA)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError) as problem:
            raise ArtifactsError(f"cannot use the outbox {self._path}: {problem}") from problem

    def _query(self, sql: str, *values: object) -> list[Any]:
        with self._lock, self._explained():
            return self._db.execute(sql, values).fetchall()

    def _change(self, sql: str, *values: object) -> int:
        with self._lock, self._explained():
            return self._db.execute(sql, values).rowcount

    def add(
        self,
        repo: str,
        execution_id: str,
        status: str,
        intent: str,
        created_at: int,
        digest: bytes,
        content: bytes,
    ) -> None:
        columns = "repo, execution_id, status, intent, created_at, digest, content"
        sql = f"INSERT INTO outbox ({columns}) VALUES (?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO NOTHING"
        self._change(sql, repo, execution_id, status, intent, created_at, digest, content)

    def heads(self) -> list[tuple[int, str]]:
        """Each repo's oldest pending run, oldest first."""
        return self._query(
            "SELECT min(seq), repo FROM outbox WHERE state = 'pending' GROUP BY repo ORDER BY 1"
        )

    def content(self, seq: int) -> bytes | None:
        rows = self._query("SELECT content FROM outbox WHERE seq = ? AND state = 'pending'", seq)
        return rows[0][0] if rows else None

    def entries(self, state: State | None, repo: str | None, last: int | None) -> list[OutboxEntry]:
        columns = ", ".join(OutboxEntry.__dataclass_fields__)
        only = {column: value for column, value in (("state", state), ("repo", repo)) if value}
        where = " AND ".join(f"{column} = ?" for column in only) or "TRUE"
        sql = f"SELECT {columns} FROM outbox WHERE {where} ORDER BY seq DESC LIMIT ?"
        return [OutboxEntry(*row) for row in reversed(self._query(sql, *only.values(), last or -1))]

    def mark_delivered(self, seq: int, sha: str) -> None:
        self._change(
            "UPDATE outbox SET state = 'delivered', sha = ?, error = NULL, content = NULL WHERE seq = ?",
            sha,
            seq,
        )
        if seq % 1000 == 0:
            self._change("DELETE FROM outbox WHERE state = 'delivered' AND seq <= ?", seq - DELIVERED_KEPT)

    def mark_failed(self, seq: int, error: str, state: State) -> None:
        self._change(
            "UPDATE outbox SET state = ?, error = ? WHERE seq = ? AND state = 'pending'", state, error, seq
        )

    def requeue(self, seq: int | None) -> int:
        sql = "UPDATE outbox SET state = 'pending', error = NULL WHERE state = 'set_aside'"
        return self._change(f"{sql} AND seq = coalesce(?, seq)", seq)

    def close(self) -> None:
        with self._lock:
            self._db.close()
