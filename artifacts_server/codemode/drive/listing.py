"""The drive's methods that say what is there. Their docstrings are what a model is shown."""

import math
import re
from collections.abc import AsyncIterator
from datetime import UTC, datetime
from fnmatch import fnmatchcase
from functools import lru_cache
from itertools import product
from typing import Annotated, Literal

from pydantic import Field
from typing_extensions import TypedDict

from artifacts_server.codemode.connectors import ToolError
from artifacts_server.codemode.drive import nodes
from artifacts_server.codemode.drive.workspace import Place, Workspace, split
from artifacts_server.wire.base import iso

# This many entries fit in the result of one call.
MAX_ENTRIES = 4000
MAX_ALTERNATIVES = 256
Limit = Annotated[int, Field(ge=1, le=MAX_ENTRIES)]
Glob = Annotated[str, Field(max_length=256)]
EntryType = Literal["file", "folder", "link"]
# The words of `find -type` and of object stores mean the same.
_TYPES = {"f": "file", "d": "folder", "dir": "folder", "directory": "folder"}


class Entry(TypedDict):
    name: str
    path: str
    type: EntryType
    size: int
    modified: str
    etag: str | None


class Usage(TypedDict):
    objects: int
    bytes: int


class MountInfo(TypedDict):
    name: str
    path: str
    description: str | None
    writable: bool
    code: bool


def fits(path: str, glob: str) -> bool:
    """Says whether a path matches a glob. A glob with no slash is matched against the last name alone."""
    return any(
        fnmatchcase(path, f"*/{each}") if "/" in each else fnmatchcase(path.rpartition("/")[2], each)
        for each in _alternatives(glob)
    )


@lru_cache(64)
def _alternatives(glob: str) -> list[str]:
    """Expands the braces of `*.{md,txt}`, and `**/`, which may stand for no folder."""
    pieces = re.split(r"\{([^{}]*,[^{}]*)\}", glob.replace("**/", "{,*/}").lstrip("/"))
    choices = [piece.split(",") if position % 2 else [piece] for position, piece in enumerate(pieces)]
    if math.prod(map(len, choices)) > MAX_ALTERNATIVES:
        raise ToolError("TOO_LARGE", f"the glob has more than {MAX_ALTERNATIVES} alternatives")
    return ["".join(each) for each in product(*choices)]


def _type(place: Place) -> EntryType:
    node = place.existing()
    return "folder" if node.is_folder else "link" if node.mode in (nodes.LINK, nodes.SUBMODULE) else "file"


async def entry(place: Place, *, deep: bool = False) -> Entry:
    node = place.existing()
    return Entry(
        name=place.path.rpartition("/")[2],
        path=place.path,
        type=_type(place),
        size=node.size,
        modified=iso(await place.mount.modified(place.names, node, deep=deep)),
        etag=node.id,
    )


def _outer_folder(name: str, modified: datetime) -> Entry:
    return Entry(name=name, path=f"/{name}", type="folder", size=0, modified=iso(modified), etag=None)


async def beneath(drive: Workspace, path: str, *, deep: bool = True) -> AsyncIterator[Place]:
    """Yields what a folder holds, or the file itself if `path` is a file."""
    for top in await drive.places(path):
        if not top.existing().is_folder or not split(path):
            yield top
        async for names, node in top.mount.walk(top.names, top.existing(), deep=deep):
            yield Place(top.mount, names, node)


async def _collected(found: AsyncIterator[Entry], limit: int | None) -> list[Entry]:
    entries = []
    async for each in found:
        entries.append(each)
        if len(entries) == limit:
            break
        if len(entries) > MAX_ENTRIES:
            raise ToolError(
                "TOO_LARGE", f"there are more than {MAX_ENTRIES:,} entries: give a limit, or filters"
            )
    return entries


async def ls(
    drive: Workspace, path: str = "/", *, recursive: bool = False, limit: Limit | None = None
) -> list[Entry]:
    """A folder's entries, by name. "/" holds the mounts."""

    async def entries() -> AsyncIterator[Entry]:
        if split(path) or recursive:
            async for place in beneath(drive, path, deep=recursive):
                yield await entry(place, deep=recursive)
        else:
            for repo in await drive.repos():
                yield _outer_folder(repo.name, repo.updated_at)

    return await _collected(entries(), limit)


async def stat(drive: Workspace, path: str) -> Entry:
    """A file's etag is its git blob id."""
    return await entry(await drive.place(path)) if split(path) else _outer_folder("", datetime.now(UTC))


async def exists(drive: Workspace, path: str) -> bool:
    try:
        return not split(path) or bool((await drive.place(path)).node)
    except ToolError as refusal:
        if refusal.code != "NOT_FOUND":
            raise
        return False


async def du(drive: Workspace, path: str = "/") -> Usage:
    """How many files there are, at any depth, and their size."""
    sizes = [place.existing().size async for place in beneath(drive, path) if not place.existing().is_folder]
    return Usage(objects=len(sizes), bytes=sum(sizes))


async def mounts(drive: Workspace) -> list[MountInfo]:
    """Each is a repo. Where `code` is false, the operator keeps programs out."""
    may_write = (await drive.client.get_own_token()).scope != "read"
    return [
        MountInfo(
            name=repo.name,
            path=f"/{repo.name}",
            description=repo.description,
            writable=may_write and not repo.read_only,
            code=drive.allows_code(repo.name),
        )
        for repo in await drive.repos()
    ]


async def find(
    drive: Workspace,
    path: str = "/",
    *,
    name: Glob | None = None,
    iname: Glob | None = None,
    type: Literal[EntryType, "f", "d", "dir", "directory"] | None = None,
    minSize: int = 0,
    maxSize: int | None = None,
    modifiedAfter: datetime | None = None,
    modifiedBefore: datetime | None = None,
    limit: Limit | None = None,
) -> list[Entry]:
    """At any depth. `name` and `iname` are globs, such as "*.md"; times are ISO 8601."""
    after, before = (
        time and time.replace(tzinfo=time.tzinfo or UTC) for time in (modifiedAfter, modifiedBefore)
    )

    async def entries() -> AsyncIterator[Entry]:
        async for place in beneath(drive, path):
            size = place.existing().size
            if (
                fits(place.path, name or "*")
                and fits(place.path.lower(), (iname or "*").lower())
                and (not type or _TYPES.get(type, type) == _type(place))
                and minSize <= size <= (size if maxSize is None else maxSize)
            ):
                found = await entry(place, deep=True)
                modified = datetime.fromisoformat(found["modified"])
                if (not after or modified > after) and (not before or modified < before):
                    yield found

    return await _collected(entries(), limit)
