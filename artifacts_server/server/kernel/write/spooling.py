"""Taking a long body to disk, a block at a time."""

import asyncio
import hashlib
import os
from collections.abc import Sequence
from pathlib import Path
from typing import IO, Protocol

from artifacts_server.common.concurrency import cancelled, in_thread, opened_in_thread
from artifacts_server.errors import TooLarge
from artifacts_server.server.kernel.git.requests import ByteStream

BLOCK_BYTES = 256 << 10


class Blocks(Protocol):
    async def some(self, count: int) -> bytes:
        """Returns what has arrived, up to about `count` bytes, or nothing at the end."""


async def spool(block: bytes, rest: ByteStream, path: Path, limit: int, refusal: TooLarge) -> int:
    """Writes a first block and the rest of a body to a file, and returns its size."""
    size = 0
    async with opened_in_thread(lambda: path.open("wb")) as file:
        while block:
            size += len(block)
            if size > limit:
                raise refusal
            await in_thread(file.write, block)
            block = await rest.read(BLOCK_BYTES)
    return size


async def spool_hashed(body: Blocks, path: Path, limit: int, refusal: TooLarge, held_bytes: int) -> str:
    """Writes a body to a file that is to be kept, and returns its SHA-256.

    Receiving, hashing and writing overlap.
    """
    digest, size = hashlib.sha256(), 0
    working: list[asyncio.Task[None]] = []

    def update(blocks: Sequence[bytes]) -> None:
        for block in blocks:
            digest.update(block)

    async with opened_in_thread(lambda: path.open("wb")) as file:
        try:
            while True:
                blocks, until = [], size + held_bytes // 2
                while size < until and (block := await body.some(BLOCK_BYTES)):
                    blocks.append(block)
                    size += len(block)
                if size > limit:
                    raise refusal
                for task in working:
                    await task
                if not blocks:
                    return digest.hexdigest()
                working = [
                    asyncio.create_task(each)
                    for each in (in_thread(update, blocks), in_thread(_write_through, file, blocks))
                ]
        finally:
            await cancelled(*working)


def _write_through(file: IO[bytes], blocks: Sequence[bytes]) -> None:
    """Writes blocks, and has Linux start on the disk now, which leaves little for the sync at the end."""
    start = file.tell()
    file.writelines(blocks)
    if hasattr(os, "posix_fadvise"):
        os.posix_fadvise(file.fileno(), start, 0, os.POSIX_FADV_DONTNEED)
