"""The drive's methods that give what files hold. Their docstrings are what a model is shown."""

import asyncio
import json
import time
from collections.abc import Iterator
from itertools import groupby, islice
from typing import Annotated, Any

import regex
from pydantic import Field
from typing_extensions import TypedDict

from artifacts_server.codemode.connectors import ToolError
from artifacts_server.codemode.drive import listing, nodes
from artifacts_server.codemode.drive.workspace import Place, Workspace
from artifacts_server.wire.tokens import DEFAULT_LINK_TTL, MAX_LINK_TTL

# As base64, this many bytes fit in the result of one call.
MAX_READ_BYTES = 700_000
MAX_MATCHES = 1000
MAX_MATCH_CHARACTERS = 500
MATCH_SECONDS = 5
# The library writes a counted repeat out in full, so "(a{9999}){9999}" would fill the memory.
MAX_REPEATS = 100_000
_SNIFFED_BYTES = 8000
# With these, a pattern may match a line alone and not the same line among others, or run on past it.
_SEES_LINE_ENDS = regex.compile(r"\\[AZzsSWD]|\(\?[^:]|\[\^")

Count = Annotated[int, Field(ge=0)]
Seconds = Annotated[int, Field(ge=1, le=MAX_LINK_TTL)]


class Match(TypedDict):
    path: str
    line: int
    text: str


async def readBytes(drive: Workspace, path: str, *, offset: Count = 0, length: Count | None = None) -> bytes:
    place = await drive.place(path)
    left = (node := place.file()).size - offset
    if min(left, left if length is None else length) > MAX_READ_BYTES:
        cause = f"{place.path} has {node.size:,} bytes, and one call reads {MAX_READ_BYTES:,}"
        raise ToolError("TOO_LARGE", f"{cause}: give offset and length")
    return await place.mount.read(node, offset, length)


async def read(drive: Workspace, path: str, *, offset: Count = 0, length: Count | None = None) -> str:
    """A file as UTF-8 text. `offset` and `length` count bytes."""
    data = await readBytes(drive, path, offset=offset, length=length)
    text = data.decode("utf-8-sig", "replace")
    if text.count("\ufffd") > data.count("\ufffd".encode()):
        drive.garbled = path
    return text


async def cat(drive: Workspace, path: str, *, offset: Count = 0, length: Count | None = None) -> str:
    """The same as read."""
    return await read(drive, path, offset=offset, length=length)


async def readJson(drive: Workspace, path: str, *, offset: Count = 0, length: Count | None = None) -> Any:
    try:
        return json.loads(await readBytes(drive, path, offset=offset, length=length))
    except (ValueError, RecursionError) as problem:
        raise ToolError("INVALID_JSON", f"{path}: {problem}") from None


async def grep(
    drive: Workspace,
    pattern: Annotated[str, Field(min_length=1, max_length=1024)],
    path: str = "/",
    *,
    ignoreCase: bool = False,
    fixed: bool = False,
    include: listing.Glob = "*",
    maxMatches: Annotated[int, Field(ge=1, le=MAX_MATCHES)] | None = None,
) -> list[Match]:
    """The lines that match a regular expression, in the text files whose names fit the glob `include`."""
    compiled = await asyncio.to_thread(_compiled, regex.escape(pattern) if fixed else pattern, ignoreCase)
    places = [place async for place in listing.beneath(drive, path) if _is_searched(place, include)]
    matches: list[Match] = []
    for mount, grouped in groupby(places, lambda place: place.mount):
        files = list(grouped)
        contents = mount.read_each([place.existing() for place in files])
        for place in files:
            room = (maxMatches or MAX_MATCHES + 1) - len(matches)
            data = await anext(contents)
            found = await asyncio.to_thread(_matching, compiled, place.path, data, room)
            if any("\ufffd" in each["text"] for each in found) and "\ufffd".encode() not in data:
                drive.garbled = place.path
            matches += found
            if len(matches) == maxMatches:
                return matches
            if len(matches) > MAX_MATCHES:
                raise ToolError("TOO_LARGE", f"more than {MAX_MATCHES:,} lines match: give maxMatches")
    return matches


def _compiled(pattern: str, ignore_case: bool) -> "regex.Pattern[str]":
    repeats = 1
    for count in regex.findall(r"\{\s*(\d+)", pattern):
        if (repeats := repeats * max(1, int(count))) > MAX_REPEATS:
            raise ToolError(
                "TOO_LARGE", f"the pattern's counted repeats multiply to more than {MAX_REPEATS:,}"
            )
    try:
        return regex.compile(pattern, regex.MULTILINE | (regex.IGNORECASE if ignore_case else 0))
    except (regex.error, RecursionError) as problem:
        raise ToolError("INVALID_ARGUMENTS", f"the pattern is not a regular expression: {problem}") from None


def _is_searched(place: Place, include: str) -> bool:
    return place.existing().mode in (nodes.FILE, nodes.EXECUTABLE) and listing.fits(place.path, include)


def _matching(pattern: "regex.Pattern[str]", path: str, data: bytes, limit: int) -> list[Match]:
    if not data or b"\0" in data[:_SNIFFED_BYTES]:
        return []
    text = data.decode("utf-8-sig", "replace").replace("\r\n", "\n").removesuffix("\n")
    deadline = time.monotonic() + MATCH_SECONDS

    def search(within: str, start: int = 0) -> "regex.Match[str] | None":
        return pattern.search(within, start, concurrent=True, timeout=max(0, deadline - time.monotonic()))

    def found() -> Iterator[Match]:
        """Yields the matching lines. Searching the whole text finds the next candidate far sooner."""
        position, number, can_skip = 0, 1, not _SEES_LINE_ENDS.search(pattern.pattern)
        while position <= len(text):
            if can_skip:
                if not (near := search(text, position)):
                    return
                number += text.count("\n", position, near.start())
                position = text.rfind("\n", 0, near.start()) + 1
            end = len(text) if (newline := text.find("\n", position)) < 0 else newline
            if search(line := text[position:end]):
                yield Match(path=path, line=number, text=line[:MAX_MATCH_CHARACTERS])
            position, number = end + 1, number + 1

    try:
        return list(islice(found(), limit))
    except TimeoutError:
        raise ToolError("TIMEOUT", f"the pattern took more than {MATCH_SECONDS} s on {path}") from None


async def url(drive: Workspace, path: str, *, expiresIn: Seconds = DEFAULT_LINK_TTL) -> str:
    """A link from which anybody can GET the file, for so many seconds. It shows changes once they land."""
    (place := await drive.place(path)).file()
    return (await drive.client.create_link(place.mount.repo, "/".join(place.names), ttl=expiresIn)).url


async def uploadUrl(drive: Workspace, path: str, *, expiresIn: Seconds = DEFAULT_LINK_TTL) -> str:
    """A link to which anybody can PUT the file, for so many seconds. Each upload is a commit of its own."""
    (place := await drive.place(path)).require_writable()
    if place.node:
        place.file()
    place.require_valid()
    link = await drive.client.create_link(
        place.mount.repo, "/".join(place.names), method="PUT", ttl=expiresIn
    )
    return link.url
