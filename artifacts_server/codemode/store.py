"""The host's own SQLite file: executions, so that a paused one outlives a restart, and snippets."""

import asyncio
import fcntl
import hashlib
import json
import sqlite3
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from artifacts_server.codemode.values import AgentError
from artifacts_server.common.concurrency import logged_failure

T = TypeVar("T")
Record = dict[str, Any]
"""An execution record, as the server takes it."""

FORMAT = 2
ENDED_KEPT = 1000

_SCHEMA = f"""
    BEGIN IMMEDIATE;
    CREATE TABLE IF NOT EXISTS executions (
        id TEXT PRIMARY KEY,
        repo TEXT NOT NULL,
        status TEXT NOT NULL,
        updated_at INTEGER NOT NULL,
        in_outbox INTEGER NOT NULL,
        record TEXT NOT NULL
    );
    CREATE INDEX IF NOT EXISTS executions_by_repo ON executions (repo, in_outbox, id);
    CREATE INDEX IF NOT EXISTS executions_unsettled ON executions (id) WHERE NOT in_outbox;
    CREATE TABLE IF NOT EXISTS calls (
        execution_id TEXT NOT NULL REFERENCES executions ON DELETE CASCADE,
        seq INTEGER NOT NULL,
        entry TEXT NOT NULL,
        PRIMARY KEY (execution_id, seq)
    );
    CREATE TABLE IF NOT EXISTS snippets (
        repo TEXT NOT NULL,
        name TEXT NOT NULL,
        snippet TEXT NOT NULL,
        PRIMARY KEY (repo, name)
    );
    CREATE TABLE IF NOT EXISTS daily_runs (
        repo TEXT PRIMARY KEY,
        day INTEGER NOT NULL,
        runs INTEGER NOT NULL
    );
    PRAGMA user_version = {FORMAT};
    COMMIT;
"""


class Unsettled(NamedTuple):
    """An execution that is running, paused, or ended and not yet in the outbox."""

    id: str
    repo: str
    status: str
    updated_at: int


class Store:
    def __init__(self, folder: Path, *, shared: bool = False) -> None:
        """Takes the host's folder. Only processes of the same server and namespace may have it `shared`."""
        self._folder, self._shared = folder, shared
        self._claimed: set[str] = set()
        self._thread = ThreadPoolExecutor(1, "executions")
        self._resources = ExitStack()

    async def _on_thread(self, work: Callable[[], T]) -> T:
        try:
            return await asyncio.shield(asyncio.wrap_future(self._thread.submit(work)))
        except (sqlite3.Error, OSError) as problem:
            raise AgentError(f"cannot use the agents' folder {self._folder}: {problem}", 503) from None

    async def _rows(self, sql: str, *values: object) -> list[Any]:
        return await self._on_thread(lambda: self._db.execute(sql, values).fetchall())

    def _later(self, sql: str, *values: object) -> None:
        """Queues a write that nobody waits for. If it fails, so will the next write that is awaited."""

        def write() -> None:
            with logged_failure("saving a run's progress"):
                self._db.execute(sql, values)

        self._thread.submit(write)

    async def open(self) -> None:
        await self._on_thread(self._open)

    def _open(self) -> None:
        self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        lock = self._resources.enter_context((self._folder / "lock").open("w"))
        self._claims = self._resources.enter_context((self._folder / "claims").open("w"))
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | (0 if self._shared else fcntl.LOCK_NB))
        except BlockingIOError:
            raise AgentError(f"another agent host is already using {self._folder}", 503) from None
        (file := self._folder / "executions.sqlite").touch(mode=0o600)
        self._db = self._resources.enter_context(
            closing(sqlite3.connect(file, timeout=30, isolation_level=None))
        )
        [(version,)] = self._db.execute("PRAGMA user_version")
        if version > FORMAT:
            raise AgentError(f"{file} is in a newer format ({version}); upgrade artifacts-server", 503)
        for pragma in (
            "journal_mode = WAL",
            "synchronous = NORMAL",
            "foreign_keys = ON",
            "secure_delete = ON",
        ):
            self._db.execute(f"PRAGMA {pragma}")
        if version < FORMAT:
            self._db.executescript(_SCHEMA)
        if self._shared:
            fcntl.flock(lock, fcntl.LOCK_UN)

    @contextmanager
    def claim(self, execution_id: str) -> Iterator[bool]:
        """Holds an execution for the block. Yields False while a task of any live process holds it."""
        byte = int.from_bytes(hashlib.sha256(execution_id.encode()).digest()[:7])
        try:
            fcntl.lockf(self._claims, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, byte)
            is_free = execution_id not in self._claimed
        except (BlockingIOError, PermissionError):
            is_free = False
        if not is_free:
            yield False
            return
        self._claimed.add(execution_id)
        try:
            yield True
        finally:
            self._claimed.remove(execution_id)
            if not self._claims.closed:
                fcntl.lockf(self._claims, fcntl.LOCK_UN, 1, byte)

    async def count_run(self, repo: str, day: int) -> int:
        """Counts one more run, and returns how many the repo has asked for on that day."""
        [(runs,)] = await self._rows(
            "INSERT INTO daily_runs VALUES (?, ?, 1) ON CONFLICT (repo) DO UPDATE "
            "SET runs = CASE WHEN day = excluded.day THEN runs + 1 ELSE 1 END, day = excluded.day "
            "RETURNING runs",
            repo,
            day,
        )
        return int(runs)

    async def close(self) -> None:
        await self._on_thread(self._resources.close)
        self._thread.shutdown(wait=False)

    async def sync(self) -> None:
        """Makes the writes so far survive a power cut. Every write survives a crash of the process."""
        await self._rows("PRAGMA wal_checkpoint(FULL)")

    async def save(self, repo: str, record: Record, *, in_outbox: bool = False) -> None:
        """Stores a record without its calls."""
        await self._rows(
            "INSERT INTO executions VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT (id) DO UPDATE "
            "SET status = excluded.status, updated_at = excluded.updated_at, in_outbox = excluded.in_outbox, "
            "record = excluded.record",
            record["id"],
            repo,
            record["status"],
            record["updatedAt"],
            in_outbox,
            json.dumps({**record, "log": []}),
        )

    async def save_call(self, execution_id: str, entry: dict[str, Any], *, wait: bool = True) -> None:
        write = (
            "INSERT OR REPLACE INTO calls VALUES (?, ?, ?)",
            execution_id,
            entry["seq"],
            json.dumps(entry),
        )
        if wait:
            await self._rows(*write)
        else:
            self._later(*write)

    async def load(self, repo: str, execution_id: str) -> Record:
        rows = await self._rows("SELECT record FROM executions WHERE repo = ? AND id = ?", repo, execution_id)
        if not rows:
            raise AgentError(f"this agent has no execution {execution_id} among its last {ENDED_KEPT:,}", 404)
        calls = await self._rows("SELECT entry FROM calls WHERE execution_id = ? ORDER BY seq", execution_id)
        return {**json.loads(rows[0][0]), "log": [json.loads(entry) for (entry,) in calls]}

    def mark_in_outbox(self, repo: str, execution_id: str) -> None:
        """Notes that an execution is in the outbox, and drops the repo's oldest beyond `ENDED_KEPT`."""
        self._later("UPDATE executions SET in_outbox = TRUE WHERE id = ?", execution_id)
        ended = (
            "SELECT id FROM executions WHERE repo = ? AND in_outbox = TRUE ORDER BY id DESC LIMIT -1 OFFSET ?"
        )
        self._later(f"DELETE FROM executions WHERE id IN ({ended})", repo, ENDED_KEPT)

    async def unsettled(self) -> list[Unsettled]:
        rows = await self._rows(
            "SELECT id, repo, status, updated_at FROM executions WHERE NOT in_outbox ORDER BY id"
        )
        return [Unsettled(*row) for row in rows]

    async def save_snippet(self, repo: str, snippet: dict[str, Any]) -> None:
        await self._rows(
            "INSERT OR REPLACE INTO snippets VALUES (?, ?, ?)", repo, snippet["name"], json.dumps(snippet)
        )
        await self.sync()

    async def snippets(self, repo: str) -> dict[str, dict[str, Any]]:
        rows = await self._rows("SELECT name, snippet FROM snippets WHERE repo = ? ORDER BY name", repo)
        return {name: json.loads(snippet) for name, snippet in rows}
