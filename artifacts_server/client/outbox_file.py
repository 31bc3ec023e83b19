"""The outbox's SQLite file. Several threads and processes may share it."""

import sqlite3
import threading
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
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
        self.path = path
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
                f"the outbox {self.path} is in a newer format ({version}); upgrade artifacts-server"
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
            raise ArtifactsError(f"cannot use the outbox {self.path}: {problem}") from problem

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

    def waiting_repos(self) -> list[str]:
        """One step of the index for each, however many runs wait."""
        following = "SELECT min(repo) FROM outbox WHERE state = 'pending' AND repo > {}"
        rows = self._query(
            f"WITH RECURSIVE waiting (name) AS ({following.format('?')} UNION ALL "
            f"SELECT ({following.format('name')}) FROM waiting WHERE name IS NOT NULL) "
            "SELECT name FROM waiting WHERE name IS NOT NULL",
            "",
        )
        return [repo for (repo,) in rows]

    def has_pending(self, repo: str | None) -> bool:
        sql = f"SELECT 1 FROM outbox WHERE state = 'pending' {'AND repo = ?' if repo else ''} LIMIT 1"
        return bool(self._query(sql, *[repo] if repo else []))

    def oldest_pending(self, repo: str, most_runs: int, most_bytes: int) -> dict[int, bytes]:
        """By `seq`. The first is given whatever its size."""
        sql = "SELECT seq, content FROM outbox WHERE state = 'pending' AND repo = ? ORDER BY seq LIMIT ?"
        runs: dict[int, bytes] = {}
        with self._lock, self._explained(), closing(self._db.execute(sql, (repo, most_runs))) as rows:
            for seq, content in rows:
                if (most_bytes := most_bytes - len(content)) < 0 and runs:
                    break
                runs[seq] = content
        return runs

    def entries(self, state: State | None, repo: str | None, last: int | None) -> list[OutboxEntry]:
        columns = ", ".join(OutboxEntry.__dataclass_fields__)
        only = {column: value for column, value in (("state", state), ("repo", repo)) if value}
        where = " AND ".join(f"{column} = ?" for column in only) or "TRUE"
        sql = f"SELECT {columns} FROM outbox WHERE {where} ORDER BY seq DESC LIMIT ?"
        return [OutboxEntry(*row) for row in reversed(self._query(sql, *only.values(), last or -1))]

    def mark_delivered(self, commits: Mapping[int, str]) -> None:
        """Each `seq` with its commit's id, in one transaction and so with one sync."""
        sql = "UPDATE outbox SET state = 'delivered', sha = ?, error = NULL, content = NULL WHERE seq = ?"
        with self._lock, self._explained(), self._db:
            self._db.execute("BEGIN IMMEDIATE")
            self._db.executemany(sql, [(sha, seq) for seq, sha in commits.items()])
            if any(seq % 1000 == 0 for seq in commits):
                old = max(commits) - DELIVERED_KEPT
                self._db.execute("DELETE FROM outbox WHERE state = 'delivered' AND seq <= ?", [old])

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
