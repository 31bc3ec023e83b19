"""Taking a long body to disk, a block at a time."""

import asyncio
from collections.abc import Callable
from pathlib import Path
from typing import IO

from artifacts_server.common.concurrency import cancelled, in_thread, opened_in_thread
from artifacts_server.errors import TooLarge
from artifacts_server.git.push_request import ByteStream

BLOCK_BYTES = 256 << 10


async def spool(
    block: bytes,
    rest: ByteStream,
    path: Path,
    limit: int,
    refusal: TooLarge,
    observe: Callable[[bytes], None] | None = None,
) -> int:
    """Returns its size. `observe` is given each block, on a thread."""

    def write(file: IO[bytes], block: bytes) -> None:
        file.write(block)
        if observe:
            observe(block)

    size = 0
    async with opened_in_thread(lambda: path.open("wb")) as file:
        while block:
            size += len(block)
            if size > limit:
                raise refusal
            writing = asyncio.create_task(in_thread(write, file, block))
            try:
                block = await rest.read(BLOCK_BYTES)
                await writing
            except BaseException:
                await cancelled(writing)
                raise
    return size
