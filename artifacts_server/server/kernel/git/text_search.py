"""Looking through every object that a repo stores, reachable or not."""

import base64
import re
from collections.abc import Callable, Iterator
from contextlib import aclosing, suppress
from pathlib import Path

from artifacts_server.common.concurrency import in_thread
from artifacts_server.common.finding import Finder
from artifacts_server.server.kernel.git.objects import GitObject, Kind, read_tree
from artifacts_server.server.kernel.git.program import Git
from artifacts_server.wire.runs import BINARY_TAG

TAGGED_BYTES = re.compile(
    rb'(%s\\*": ?\\*"\w+\\*",\s*\\*"data\\*": ?\\*")([A-Za-z0-9+/=]*+)' % BINARY_TAG.encode()
)
"""The form in which a run's files hold bytes, which a search reads too."""

_PEOPLE = re.compile(rb"(?m)^(?:author|committer|tagger) (.*>)|^tag (.*)")


def holds(finder: Finder, found: GitObject) -> bool:
    """Says whether the text is in what users wrote into an object, as opposed to git's own ids and words."""
    if found.kind == Kind.TREE:
        return finder.is_in(b"/".join(read_tree(found.body)))
    if found.kind == Kind.BLOB:
        return finder.is_in(found.body) or any(map(finder.is_in, _tagged_bytes(found.body)))
    header, _, message = found.body.partition(b"\n\n")
    return finder.is_in(b"\0".join([*(b"".join(line) for line in _PEOPLE.findall(header)), message]))


def _tagged_bytes(data: bytes) -> Iterator[bytes]:
    for match in TAGGED_BYTES.finditer(data) if BINARY_TAG.encode() in data else ():
        with suppress(ValueError):
            yield base64.b64decode(match[2])


async def objects_where(git: Git, repo: Path, is_wanted: Callable[[GitObject], bool]) -> set[str]:
    found: set[str] = set()
    unread = bytearray()

    def read_whole_objects() -> None:
        position = 0
        while (start := unread.find(b"\n", position) + 1) > 0:
            oid, kind, size = unread[position:start].decode().split()
            if (end := start + int(size)) >= len(unread):
                break
            if is_wanted(GitObject(Kind[kind.upper()], bytes(unread[start:end]))):
                found.add(oid)
            position = end + 1
        del unread[:position]

    output = git.stream(repo, "cat-file", "--batch-all-objects", "--unordered", "--buffer", "--batch")
    async with aclosing(output):
        async for block in output:
            unread += block
            await in_thread(read_whole_objects)
    return found
