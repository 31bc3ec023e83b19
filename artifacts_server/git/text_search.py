"""Finding a text in every object that a repo stores, reachable or not."""

from collections.abc import Sequence
from contextlib import aclosing
from pathlib import Path

from artifacts_server.git.program import Git


async def objects_holding(git: Git, repo: Path, spellings: Sequence[bytes]) -> set[str]:
    found: set[str] = set()
    overlap = max(map(len, spellings)) - 1
    oid, left, unread = "", 0, b""
    output = git.stream(repo, "cat-file", "--batch-all-objects", "--unordered", "--buffer", "--batch")
    async with aclosing(output):
        async for block in output:
            data, position = unread + block, 0
            while True:
                if not left:
                    if (end := data.find(b"\n", position)) < 0:
                        break
                    name, _, size = data[position:end].split(b" ")
                    oid, left, position = name.decode(), int(size) + 1, end + 1
                stop = min(len(data), position + left - 1)
                if any(data.find(spelling, position, stop) >= 0 for spelling in spellings):
                    found.add(oid)
                if position + left > len(data):
                    # The end is read again with the next block, since the text may lie across the two.
                    passed = max(0, len(data) - position - overlap)
                    position, left = position + passed, left - passed
                    break
                position, left = position + left, 0
            unread = data[position:]
    return found
