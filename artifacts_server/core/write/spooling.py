"""Taking a long body to disk, a block at a time."""

from pathlib import Path

from artifacts_server.common.concurrency import in_thread, opened_in_thread
from artifacts_server.errors import TooLarge
from artifacts_server.git.push_request import ByteStream

BLOCK_BYTES = 256 << 10


async def spool(block: bytes, rest: ByteStream, path: Path, limit: int, refusal: TooLarge) -> int:
    """Returns its size."""
    size = 0
    async with opened_in_thread(lambda: path.open("wb")) as file:
        while block:
            size += len(block)
            if size > limit:
                raise refusal
            await in_thread(file.write, block)
            block = await rest.read(BLOCK_BYTES)
    return size
