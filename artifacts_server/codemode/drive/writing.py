"""The drive's methods that change one file or make a folder. Their docstrings are what a model is shown."""

import json
from typing import Annotated, Any

from pydantic import Field

from artifacts_server.codemode import values
from artifacts_server.codemode.connectors import ToolError
from artifacts_server.codemode.drive import nodes
from artifacts_server.codemode.drive.listing import Entry, entry
from artifacts_server.codemode.drive.workspace import MAX_UNSAVED_BYTES, Place, Workspace


class Edited(Entry):
    replacements: int


def _storable(content: Any) -> Any:
    try:
        return values.storable(content, MAX_UNSAVED_BYTES)
    except values.Unstorable as cause:
        code = "INVALID_ARGUMENTS" if isinstance(cause, values.NotJson) else "TOO_LARGE"
        raise ToolError(code, f"the content {cause}") from None


def _bytes(drive: Workspace, content: Any) -> bytes:
    if isinstance(content, bytes):
        return content
    if not isinstance(content, str):
        content = json.dumps(_storable(content), indent=2, ensure_ascii=False) + "\n"
    if drive.garbled and "\ufffd" in content:
        raise ToolError(
            "NOT_TEXT", f"{drive.garbled} is not UTF-8, so its text has lost bytes: use readBytes, or edit"
        )
    try:
        return bytes(content.encode())
    except UnicodeEncodeError:
        raise ToolError("INVALID_ARGUMENTS", "the text holds half of a surrogate pair") from None


async def _target(drive: Workspace, path: str, if_match: str | None, create_only: bool = False) -> Place:
    (place := await drive.place(path)).require_writable()
    if path.endswith("/"):
        raise ToolError("IS_A_FOLDER", f"{path[:300]} does not name a file")
    etag = place.file().id if place.node else None
    if create_only and etag:
        raise ToolError("ALREADY_EXISTS", f"{place.path} exists")
    if if_match is not None and if_match.strip('"') != etag:
        state = f"its etag is {etag}" if etag else "it does not exist"
        raise ToolError("PRECONDITION_FAILED", f"{place.path} does not match: {state}")
    return place


async def _contents(place: Place) -> bytes:
    if (node := place.file()).size > MAX_UNSAVED_BYTES:
        raise ToolError(
            "TOO_LARGE", f"{place.path} is over the {MAX_UNSAVED_BYTES >> 20} MiB that a run may write"
        )
    return await place.mount.read(node)


async def _save(drive: Workspace, place: Place, data: bytes) -> Entry:
    if place.node and place.node.mode == nodes.LINK:
        raise ToolError("INVALID_PATH", f"{place.path} is a link, which is not followed: remove it first")
    node = nodes.file(data, place.node.mode if place.node else nodes.FILE)
    await drive.change((place, node))
    return await entry(place._replace(node=node))


async def write(
    drive: Workspace, path: str, content: Any, *, ifMatch: str | None = None, createOnly: bool = False
) -> Entry:
    """Text or bytes; any other value is saved as JSON. Missing folders are made. `ifMatch` is an etag."""
    return await _save(drive, await _target(drive, path, ifMatch, createOnly), _bytes(drive, content))


async def append(
    drive: Workspace, path: str, content: Any, *, ifMatch: str | None = None, createOnly: bool = False
) -> Entry:
    """Like write, at the end. A value is added as one line of JSON."""
    place = await _target(drive, path, ifMatch, createOnly)
    before = await _contents(place) if place.node else b""
    if not isinstance(content, str | bytes):
        content = "\n" * (before[-1:] not in b"\n") + values.to_json(_storable(content)) + "\n"
    return await _save(drive, place, before + _bytes(drive, content))


async def edit(
    drive: Workspace,
    path: str,
    old: Annotated[str, Field(min_length=1)],
    new: str,
    *,
    replaceAll: bool = False,
    ifMatch: str | None = None,
) -> Edited:
    """Replaces exact text, which must occur once unless `replaceAll` is set."""
    place = await _target(drive, path, ifMatch)
    data, was, now = await _contents(place), _bytes(drive, old), _bytes(drive, new)
    if 0 < data.count(b"\r\n") == data.count(b"\n"):  # The file keeps its own line endings.
        was, now = (each.replace(b"\r\n", b"\n").replace(b"\n", b"\r\n") for each in (was, now))
    if not (count := data.count(was)):
        raise ToolError("NO_MATCH", f"{place.path} does not hold that text")
    if count > 1 and not replaceAll:
        raise ToolError(
            "AMBIGUOUS_MATCH", f"{place.path} holds it {count} times: give more text, or replaceAll"
        )
    if count * len(now) > MAX_UNSAVED_BYTES:
        raise ToolError("TOO_LARGE", f"a run may write {MAX_UNSAVED_BYTES >> 20} MiB")
    return Edited(**await _save(drive, place, data.replace(was, now)), replacements=count)


async def mkdir(drive: Workspace, path: str, *, recursive: bool = True) -> Entry:
    """With its parents, always. It may exist already."""
    (place := await drive.place(path)).require_writable()
    if place.node and not place.node.is_folder:
        raise ToolError("ALREADY_EXISTS", f"{place.path} is a file")
    if not place.node:
        await drive.change((place, made := nodes.kept_folder()))
        place = place._replace(node=made)
    return await entry(place)
