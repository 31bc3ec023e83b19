"""The outbox's SQLite file. Several threads and processes may share it."""

import sqlite3
import threading
from collections import OrderedDict
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal, NamedTuple, cast

from artifacts_server.client.requests import ArtifactsError

FORMAT = 2
DELIVERED_KEPT = 10_000

State = Literal["pending", "delivered", "set_aside"]
Kind = Literal["run", "run_verdict", "session_verdict"]

_FIRST_FORMAT = """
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
    CREATE INDEX IF NOT EXISTS outbox_by_repo ON outbox (repo, seq)
"""
_SECOND_FORMAT = """
    ALTER TABLE outbox ADD kind TEXT NOT NULL DEFAULT 'run';
    UPDATE outbox SET intent = '' WHERE state = 'delivered'
"""


@dataclass(frozen=True)
class OutboxEntry:
    """A run or a verdict in the outbox, and how far its delivery has got."""

    seq: int
    repo: str
    execution_id: str
    status: str
    intent: str
    """The run's subject. Delivery wipes it from the file, so only the delivering process still knows it."""
    created_at: int
    state: State
    sha: str | None
    error: str | None
    """Why it was set aside, or why the last try to deliver it failed."""
    kind: Kind = "run"
    """Whether it is a run or a verdict. A verdict's `execution_id` names its run or session."""


class Waiting(NamedTuple):
    """A pending entry. `name` is an execution id, or the session of a session's verdict."""

    seq: int
    kind: Kind
    name: str
    content: bytes


class OutboxFile:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._lock = threading.Lock()
        self._delivered_intents: OrderedDict[int, str] = OrderedDict()
        with self._explained():
            # Runs wait here unredacted, so only the owner may read the file.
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
            self._migrate()

    def _migrate(self) -> None:
        with self._db:
            self._db.execute("BEGIN IMMEDIATE")
            [(version,)] = self._db.execute("PRAGMA user_version")  # Another process may have come first.
            for statement in ";".join([_FIRST_FORMAT, _SECOND_FORMAT][version:]).split(";"):
                self._db.execute(statement)
            self._db.execute(f"PRAGMA user_version = {FORMAT}")
        self._wipe_log()

    def _wipe_log(self) -> None:
        """Empties the write-ahead log, which still holds what has been deleted."""
        self._db.execute("PRAGMA wal_checkpoint(TRUNCATE)")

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
        kind: Kind = "run",
    ) -> int | None:
        """Adds an entry and returns its `seq`, or None if the file has it already."""
        columns = "repo, execution_id, status, intent, created_at, digest, content, kind"
        sql = f"INSERT INTO outbox ({columns}) VALUES (?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO NOTHING"
        with self._lock, self._explained():
            added = self._db.execute(
                sql, (repo, execution_id, status, intent, created_at, digest, content, kind)
            )
            return added.lastrowid if added.rowcount else None

    def waiting_repos(self) -> list[str]:
        """Lists the repos with pending entries, in one step of the index each, however many runs wait."""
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

    def oldest_pending(self, repo: str, most_runs: int, most_bytes: int) -> list[Waiting]:
        """Returns a repo's next runs, or its next verdict. The first entry is given whatever its size."""
        sql = (
            "SELECT seq, kind, execution_id, content FROM outbox "
            "WHERE state = 'pending' AND repo = ? ORDER BY seq LIMIT ?"
        )
        found: list[Waiting] = []
        with self._lock, self._explained(), closing(self._db.execute(sql, (repo, most_runs))) as rows:
            for each in map(Waiting._make, rows):
                most_bytes -= len(each.content)
                if found and (most_bytes < 0 or {each.kind, found[0].kind} != {"run"}):
                    break
                found.append(each)
        return found

    def state_of(self, seq: int) -> State:
        [(state,)] = self._query("SELECT state FROM outbox WHERE seq = ?", seq) or [("delivered",)]
        return cast(State, state)

    def replace_content(self, seq: int, content: bytes) -> None:
        self._change("UPDATE outbox SET content = ? WHERE seq = ? AND state = 'pending'", content, seq)

    def entries(self, state: State | None, repo: str | None, last: int | None) -> list[OutboxEntry]:
        columns = ", ".join(OutboxEntry.__dataclass_fields__)
        only = {column: value for column, value in (("state", state), ("repo", repo)) if value}
        where = " AND ".join(f"{column} = ?" for column in only) or "TRUE"
        sql = f"SELECT {columns} FROM outbox WHERE {where} ORDER BY seq DESC LIMIT ?"
        found = (OutboxEntry(*row) for row in reversed(self._query(sql, *only.values(), last or -1)))
        return [replace(each, intent=self._delivered_intents.get(each.seq, each.intent)) for each in found]

    def mark_delivered(self, commits: Mapping[int, str | None]) -> None:
        """Notes each entry's commit, and wipes its text from the file."""
        wiped = "error = NULL, content = NULL, intent = ''"
        sql = f"UPDATE outbox SET state = 'delivered', sha = ?, {wiped} WHERE seq = ?"
        with self._lock, self._explained():
            with self._db:
                self._db.execute("BEGIN IMMEDIATE")
                self._remember_intents([*commits])
                self._db.executemany(sql, [(sha, seq) for seq, sha in commits.items()])
                if any(seq % 1000 == 0 for seq in commits):
                    old = max(commits) - DELIVERED_KEPT
                    self._db.execute("DELETE FROM outbox WHERE state = 'delivered' AND seq <= ?", [old])
            self._wipe_log()

    def _remember_intents(self, seqs: list[int]) -> None:
        sql = f"SELECT seq, intent FROM outbox WHERE seq IN ({', '.join('?' * len(seqs))})"
        self._delivered_intents.update(self._db.execute(sql, seqs))
        while len(self._delivered_intents) > DELIVERED_KEPT:
            self._delivered_intents.popitem(last=False)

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
