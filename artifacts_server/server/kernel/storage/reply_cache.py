"""Replies to clones that are asked for again and again, kept as files up to a total size."""

import tempfile
from collections import OrderedDict
from collections.abc import AsyncGenerator, AsyncIterator, Hashable
from contextlib import aclosing, asynccontextmanager, suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple

from artifacts_server.common.concurrency import in_thread

MAX_FILES = 128
REMEMBERED_KEYS = 4096

Blocks = AsyncGenerator[bytes, None]
Key = tuple[str, Hashable]
"""A repo's id, and whatever else decides the reply."""


class Kept(NamedTuple):
    """A cached reply."""

    file: BinaryIO
    """The reply's file. Others read it too, so its position means nothing."""
    size: int


class _Reply:
    """A file with no name, so that it disappears with its last reader, or with the process."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.file: BinaryIO | None = None
        self.size = 0
        self.users = 1

    def append(self, block: bytes) -> None:
        self.file = self.file or tempfile.TemporaryFile(dir=self._folder)  # noqa: SIM115
        self.file.write(block)
        self.file.flush()

    def close(self) -> None:
        if self.file:
            with suppress(OSError):
                self.file.close()

    async def release(self) -> None:
        self.users -= 1
        if not self.users:
            await in_thread(self.close)


class ReplyCache:
    def __init__(self, folder: Path, capacity: int) -> None:
        self._folder = folder
        self._capacity = capacity
        self._asked: OrderedDict[Key, None] = OrderedDict()
        self._kept: OrderedDict[Key, _Reply] = OrderedDict()
        self._filling: set[Key] = set()
        self.size = 0
        self.hits = 0

    @asynccontextmanager
    async def open(self, key: Key) -> AsyncIterator[Kept | None]:
        if not (reply := self._kept.get(key)) or not reply.file:
            yield None
            return
        self._kept.move_to_end(key)
        self.hits += 1
        reply.users += 1
        try:
            yield Kept(reply.file, reply.size)
        finally:
            await reply.release()

    async def keeping(self, key: Key, source: Blocks) -> Blocks:
        """Passes a reply on, and caches it from the second request for it: most are wanted only once."""
        is_wanted = key in self._asked and key not in self._filling and key not in self._kept
        self._asked[key] = None
        self._asked.move_to_end(key)
        if len(self._asked) > REMEMBERED_KEYS:
            self._asked.popitem(last=False)
        async with aclosing(self._fill(key, source) if is_wanted else source) as blocks:
            async for block in blocks:
                yield block

    async def forget(self, repo_id: str) -> None:
        self._filling -= {key for key in self._filling if key[0] == repo_id}
        for reply in [self._kept.pop(key) for key in list(self._kept) if key[0] == repo_id]:
            await self._drop(reply)

    def close(self) -> None:
        for reply in self._kept.values():
            reply.close()

    async def _fill(self, key: Key, source: Blocks) -> Blocks:
        """Passes a reply on while caching it. With no room, in the cache or on the disk, it is not kept."""
        self._filling.add(key)
        reply: _Reply | None = _Reply(self._folder)
        try:
            async with aclosing(source):
                async for block in source:
                    if reply and not await self._append(reply, block):
                        unfinished, reply = reply, None
                        await self._drop(unfinished)
                    yield block
            if reply and key in self._filling and key not in self._kept:
                self._kept[key], reply = reply, None
        finally:
            self._filling.discard(key)
            if reply:
                await self._drop(reply)

    async def _append(self, reply: _Reply, block: bytes) -> bool:
        if reply.size + len(block) > self._capacity // 2:
            return False
        reply.size += len(block)
        self.size += len(block)
        while self._kept and (self.size > self._capacity or len(self._kept) >= MAX_FILES):
            await self._drop(self._kept.popitem(last=False)[1])
        try:
            await in_thread(reply.append, block)
        except OSError:
            return False
        return self.size <= self._capacity

    async def _drop(self, reply: _Reply) -> None:
        self.size -= reply.size
        await reply.release()
