"""The one place that launches `git`."""

import asyncio
import os
import re
import resource
import shutil
import signal
import subprocess
import sys
from asyncio.subprocess import PIPE, Process
from collections.abc import AsyncGenerator, AsyncIterator, Hashable, Mapping
from contextlib import asynccontextmanager, nullcontext, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import IO

from artifacts_server.common.concurrency import KeyedLocks, uninterrupted
from artifacts_server.common.fairness import Slots
from artifacts_server.errors import CannotStart

OLDEST_VERSION = (2, 32)
WAITING_PER_PROCESS = 16
BLOCK_BYTES = 256 << 10
_STDERR_BYTES = 4096
_RESERVATION: ContextVar[list[Hashable]] = ContextVar("reservation")

_CONFIG = {
    # Run ids are fetched as commit ids, and a partial clone asks for single blobs.
    "uploadpack.allowAnySHA1InWant": "true",
    "uploadpack.allowFilter": "true",
    # Proxies cut a reply that stays silent.
    "uploadpack.keepAlive": "5",
    # Git's defaults map whole packs and would let memory grow with the repo.
    "core.packedGitWindowSize": "16m",
    "core.packedGitLimit": "64m",
    "core.deltaBaseCacheLimit": "32m",
    "core.bigFileThreshold": "16m",
    "pack.windowMemory": "32m",
    "pack.deltaCacheSize": "32m",
    # The pack store syncs what it keeps, and knows only .pack and .idx files.
    "core.fsync": "none",
    "pack.writeReverseIndex": "false",
    "gc.auto": "0",
}

_ENVIRONMENT = {
    "GIT_DIR": ".",
    "GIT_CONFIG_NOSYSTEM": "1",
    "GIT_CONFIG_GLOBAL": str(Path(__file__).with_name("global.gitconfig")),
    "GIT_ATTR_NOSYSTEM": "1",
    "GIT_TERMINAL_PROMPT": "0",
    # A pushed refs/replace/ ref must not change what the server believes about history.
    "GIT_NO_REPLACE_OBJECTS": "1",
    # Some messages are matched as text.
    "LC_ALL": "C",
}


class GitFailed(Exception):
    def __init__(self, status: int, stderr: bytes) -> None:
        lines = stderr.decode("utf-8", "replace").splitlines()
        super().__init__(
            "; ".join(re.sub(r"^(fatal|error): ", "", line) for line in lines) or f"exit {status}"
        )
        self.status = status


class Git:
    """The runner of git in bare repos: a bounded number at once, each killed when its caller leaves."""

    def __init__(self, processes: int) -> None:
        self._program, self.version = _find_program()
        self.started = 0
        self._processes = Slots(processes, processes * WAITING_PER_PROCESS, "git operations")
        self._reservation_locks = KeyedLocks()

    @asynccontextmanager
    async def reserved(self, key: Hashable) -> AsyncIterator[None]:
        """Holds a slot for all the git that is run inside. Callers with the same key go one at a time."""
        async with self._reservation_locks.hold(key), self._processes.slot():
            _RESERVATION.set(reservation := [key])
            try:
                yield
            finally:
                reservation.clear()

    async def run(
        self,
        repo: Path,
        *arguments: str | bytes,
        stdin: bytes | IO[bytes] = b"",
        env: Mapping[str, str] = {},
        config: Mapping[str, str] = {},
    ) -> bytes:
        output = self.stream(repo, *arguments, stdin=stdin, env=env, config=config)
        return b"".join([block async for block in output])

    async def stream(
        self,
        repo: Path,
        *arguments: str | bytes,
        stdin: bytes | IO[bytes] = b"",
        env: Mapping[str, str] = {},
        config: Mapping[str, str] = {},
        memory: int | None = None,
    ) -> AsyncGenerator[bytes, None]:
        """Yields standard output, then raises `GitFailed` if git failed. Close it to stop early."""
        async with nullcontext() if _RESERVATION.get(None) else self._processes.slot():
            self.started += 1
            process = await asyncio.create_subprocess_exec(
                self._program,
                *arguments,
                cwd=repo,
                env=_environment({**_CONFIG, **config}) | dict(env),
                stdin=PIPE if isinstance(stdin, bytes) else stdin,
                stdout=PIPE,
                stderr=PIPE,
                start_new_session=True,
                limit=BLOCK_BYTES,
            )
            assert process.stdout and process.stderr
            if memory and sys.platform == "linux":
                with suppress(ProcessLookupError):
                    resource.prlimit(process.pid, resource.RLIMIT_DATA, (memory, memory))
            if process.stdin and isinstance(stdin, bytes):
                process.stdin.write(stdin)
                process.stdin.close()
            stderr = asyncio.create_task(_tail(process.stderr))
            try:
                while block := await process.stdout.read(BLOCK_BYTES):
                    yield block
                if status := await process.wait():
                    raise GitFailed(status, await stderr)
            finally:
                await uninterrupted(_end(process, stderr))


def _environment(config: Mapping[str, str]) -> dict[str, str]:
    """Builds git's environment. The config goes there, where the machine's other users cannot read it."""
    environment = {**_ENVIRONMENT, "PATH": os.environ.get("PATH", os.defpath)}
    environment["GIT_CONFIG_COUNT"] = str(len(config))
    for number, (key, value) in enumerate(config.items()):
        environment[f"GIT_CONFIG_KEY_{number}"] = key
        environment[f"GIT_CONFIG_VALUE_{number}"] = value
    return environment


async def _tail(stream: asyncio.StreamReader) -> bytes:
    tail = b""
    while block := await stream.read(BLOCK_BYTES):
        tail = (tail + block)[-_STDERR_BYTES:]
    return tail


async def _end(process: Process, stderr: "asyncio.Task[bytes]") -> None:
    if process.returncode is None:
        # The whole group is killed, since upload-pack has a pack-objects of its own.
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)
    assert process.stdout
    await _tail(process.stdout)
    await stderr
    await process.wait()


def _find_program() -> tuple[str, tuple[int, ...]]:
    needed = "git {}.{} or newer".format(*OLDEST_VERSION)
    program = shutil.which("git")
    if not program:
        raise CannotStart(f"{needed} is needed, and there is no git on PATH")
    version = subprocess.run([program, "version"], capture_output=True, text=True).stdout.strip()
    if (numbers := tuple(map(int, re.findall(r"\d+", version)[:2]))) < OLDEST_VERSION:
        raise CannotStart(f"{needed} is needed, and {program} reports '{version}'")
    return program, numbers
