"""A buffer on the disk for what a slow client has yet to take, so that git can finish at its own pace."""

import asyncio
import os
import shutil
import tempfile
import time
from collections import deque
from collections.abc import AsyncGenerator
from contextlib import ExitStack, aclosing, suppress
from pathlib import Path
from typing import IO

from artifacts_server.common.concurrency import cancelled, in_thread
from artifacts_server.common.fairness import Slots

TOTAL_BYTES = 16 << 30
# Writes need the disk more than downloads do.
LEAST_FREE_BYTES = 1 << 30
# Once git has waited this long in all for a client, that client is slow.
PATIENCE_SECONDS = 0.25

Blocks = AsyncGenerator[bytes, None]


class Spool:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._room = Slots(TOTAL_BYTES, 0, "downloads")

    async def ahead(self, source: Blocks) -> Blocks:
        """Reads `source` ahead of the client. With no room on the disk, it goes at the client's pace."""
        backlog = _Backlog(self._folder, self._room)
        filling = asyncio.create_task(backlog.fill(source))
        try:
            while (block := await backlog.take()) is not None:
                yield block
            await filling
        finally:
            try:
                await cancelled(filling)
            finally:
                await backlog.close()


class _Backlog:
    def __init__(self, folder: Path, room: Slots) -> None:
        self._folder, self._room = folder, room
        self._blocks: deque[bytes | slice | None] = deque()
        """The waiting blocks, each in memory or as a slice of the file. None marks the end."""
        self._added, self._emptied = asyncio.Event(), asyncio.Event()
        self._file: IO[bytes] | None = None
        self._held = ExitStack()

    async def fill(self, source: Blocks) -> None:
        patience = PATIENCE_SECONDS
        try:
            async with aclosing(source):
                async for block in source:
                    if self._blocks and patience > 0:
                        started = time.monotonic()
                        with suppress(TimeoutError):
                            async with asyncio.timeout(patience):
                                await self._emptied.wait()
                        patience -= time.monotonic() - started
                    if not (place := await self._stored(block) if self._blocks else None) and self._blocks:
                        await self._emptied.wait()
                    self._add(place or block)
        finally:
            self._add(None)

    def _add(self, block: bytes | slice | None) -> None:
        self._blocks.append(block)
        self._emptied.clear()
        self._added.set()

    async def _stored(self, block: bytes) -> slice | None:
        if not (release := self._room.take_now(len(block))):
            return None
        self._held.callback(release)
        return await in_thread(self._append, block)

    def _append(self, block: bytes) -> slice | None:
        with suppress(OSError):
            if shutil.disk_usage(self._folder).free > LEAST_FREE_BYTES:
                self._file = self._file or tempfile.TemporaryFile(dir=self._folder, buffering=0)  # noqa: SIM115
                start = self._file.tell()
                return slice(start, start + len(block)) if self._file.write(block) == len(block) else None
        return None

    async def take(self) -> bytes | None:
        await self._added.wait()
        block = self._blocks.popleft()
        if not self._blocks:
            self._added.clear()
            self._emptied.set()
        if not isinstance(block, slice):
            return block
        assert self._file
        return await in_thread(os.pread, self._file.fileno(), block.stop - block.start, block.start)

    async def close(self) -> None:
        self._held.close()
        if self._file:
            await in_thread(self._file.close)
