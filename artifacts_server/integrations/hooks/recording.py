"""Recording what is new in a session's file, after a turn has ended."""

import fcntl
import json
import logging
import shutil
import sqlite3
import subprocess
import time
from collections.abc import Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from artifacts_server.client import Outbox
from artifacts_server.integrations.hooks.agents import SESSION_END, Event
from artifacts_server.integrations.hooks.answering import OLDER_BYTES
from artifacts_server.integrations.hooks.connections import Connection, short_digest
from artifacts_server.traces.session_files import formats, turns
from artifacts_server.traces.session_files.turns import HOLDS_TRAILER, Turn

COMMITS_TRAILER = "Git-Commits"
LAG_SECONDS = 3
"""How long an agent may take to write the end of a turn to its file."""
DELIVERY_SECONDS = 10
NOTES_KEPT_SECONDS = 90 * 86_400
REFLOG_ENTRIES = 500
_MAKING_COMMITS = ("commit", "merge", "cherry-pick", "revert", "rebase", "am")


class _Log(logging.Handler):
    def __init__(self, connection: Connection) -> None:
        super().__init__(logging.WARNING)
        self._connection = connection

    def emit(self, record: logging.LogRecord) -> None:
        self._connection.log(record.getMessage())


def record(connection: Connection, given: bytes) -> None:
    logging.getLogger("artifacts_server").addHandler(_Log(connection))
    event, target = json.loads(given), connection.target
    ended = _ended_turns(connection, event)
    # What waits for one server must never go to another.
    store = connection.folder / short_digest(f"{target.url} {target.repo.lower()}")
    outbox = Outbox(store.with_suffix(".outbox"), target.url, connection.token)
    try:
        with (
            store.with_suffix(".lock").open("w") as lock,
            closing(sqlite3.connect(store.with_suffix(".runs"))) as known,
        ):
            fcntl.flock(lock, fcntl.LOCK_EX)
            known.execute("CREATE TABLE IF NOT EXISTS runs (id TEXT PRIMARY KEY, holds TEXT NOT NULL)")

            def recorded(name: str) -> str | None:
                return next(
                    (holds for (holds,) in known.execute("SELECT holds FROM runs WHERE id = ?", [name])), None
                )

            records = [*turns.all_new_records(ended, recorded, target.scope)]
            _note_commits(records, event.get("cwd"))
            for each in records:
                outbox.record(target.repo, each, check=False)
                with known:
                    known.execute(
                        "INSERT OR REPLACE INTO runs VALUES (?, ?)",
                        [each["id"], each.get("trailers", {}).get(HOLDS_TRAILER, "")],
                    )
    finally:
        outbox.close(DELIVERY_SECONDS)
    for notes in connection.sessions.glob("*"):
        if notes.stat().st_mtime < time.time() - NOTES_KEPT_SECONDS:
            shutil.rmtree(notes, ignore_errors=True)


def _read(path: Path, size: int | None = None) -> list[Turn]:
    lines, broken = formats.whole_lines(data := path.read_bytes()[:size])
    if broken:
        with suppress(ValueError):  # Older versions of Gemini CLI write one object.
            lines = [("line 1", json.loads(data))]
    # A line that is still being written is not the end of a session that was killed.
    sessions = formats.read(lines, (), path)
    return sessions.turns if sessions else []


def _ended_turns(connection: Connection, event: Event) -> list[Turn]:
    """Reads the turns that have ended, without those from before the hooks first saw the session."""
    if not (path := Path(event.get("transcript_path") or "")).name or (
        event["hook_event_name"] == SESSION_END and not event["size"]
    ):
        return []
    notes = connection.session(event["session_id"])
    older = int((notes / OLDER_BYTES).read_text() or 0) if (notes / OLDER_BYTES).exists() else None
    if event["hook_event_name"] == SESSION_END:
        # The session may have been resumed since. One in which nothing was asked has nothing new.
        found = [] if older is None else _read(path, event["size"])
        for turn in found:
            turn.is_closed = True
    else:
        deadline = time.monotonic() + LAG_SECONDS
        while not _has_ended(found := _read(path) if path.exists() else []) and time.monotonic() < deadline:
            time.sleep(0.3)
    own = [turn for turn in found if not turn.subagent]
    before = {turn.spans[0].id for turn in _read(path, older)} if older else set()
    first = next((turn for turn in own if turn.spans[0].id not in before), own[-1] if own else None)
    new = [turn for turn in found if first and turn.start >= first.start]
    return [turn for turn in new if turn.subagent or _has_ended([turn])]


def _has_ended(found: Sequence[Turn]) -> bool:
    return any(
        turn.is_closed or turn.is_answered or turn.error
        for turn in [each for each in found if not each.subagent][-1:]
    )


def _note_commits(records: Sequence[dict[str, Any]], folder: str | None) -> None:
    """Names in each run the commits that were made in the agent's folder while it called tools."""
    working = [each for each in records if each["log"] and "createdAt" in each]
    if not (folder and working and shutil.which("git")):
        return
    command = ["git", "-C", folder, "log", "--walk-reflogs", "--no-show-signature", "--date=unix"]
    listed = subprocess.run(
        [*command, f"-{REFLOG_ENTRIES}", "--format=%H %gd %gs"],
        capture_output=True,
        text=True,
        errors="replace",
    )
    for line in reversed(listed.stdout.split("\n")[:-1]):
        sha, entry, action = line.split(" ", 2)
        at = int(entry.rpartition("{")[2].rstrip("}"))
        during = (each for each in working if each["createdAt"] // 1000 <= at <= each["updatedAt"] // 1000)
        is_new = action.startswith(_MAKING_COMMITS) and not any(
            each in action for each in ("Fast-forward", "(start)", "(finish)", "(abort)")
        )
        if is_new and (run := next(during, None)):
            trailers = run.setdefault("trailers", {})
            trailers[COMMITS_TRAILER] = f"{trailers.get(COMMITS_TRAILER, '')} {sha}".lstrip()
