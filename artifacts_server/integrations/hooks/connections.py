"""A connected agent's folder: its server, repo and scope, its token, its outbox and its sessions' notes."""

import hashlib
import json
import sys
import time
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from artifacts_server.integrations.hooks.agents import AGENTS, Agent

MAX_LOG_BYTES = 1 << 20


class Target(NamedTuple):
    agent: str
    url: str
    repo: str
    scope: str | None
    """The example scope, or None for an agent that is only recorded."""
    minted_token_id: str | None


def short_digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:16]


class Connection:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.target_file, self.token_file = folder / "connection.json", folder / "token"
        self.log_file, self.sessions = folder / "hooks.log", folder / "sessions"

    @cached_property
    def target(self) -> Target:
        return Target(**json.loads(self.target_file.read_bytes()))

    @property
    def agent(self) -> Agent:
        return AGENTS[self.target.agent]

    @property
    def command(self) -> list[str]:
        """What a hook runs. The flags keep the project that the agent works in off Python's path."""
        return [sys.executable, "-P", "-E", "-m", str(__package__), str(self.folder)]

    def token(self) -> str:
        return self.token_file.read_text(encoding="utf-8-sig").strip()

    def session(self, name: object) -> Path:
        """Gives the folder of a session's notes."""
        (folder := self.sessions / short_digest(str(name))).mkdir(parents=True, exist_ok=True)
        return folder

    def log(self, message: str) -> None:
        with suppress(OSError):
            if self.log_file.exists() and self.log_file.stat().st_size > MAX_LOG_BYTES:
                self.log_file.replace(self.log_file.with_suffix(".old"))
            with self.log_file.open("a", encoding="utf-8", errors="replace") as file:
                print(time.strftime("%Y-%m-%dT%H:%M:%S%z"), message, file=file)
