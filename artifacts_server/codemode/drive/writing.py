"""The drive's methods that change files and folders. Their docstrings are what a model is shown."""

import json
from typing import Annotated, Any

from pydantic import Field
from typing_extensions import TypedDict

from artifacts_server.codemode import values
from artifacts_server.codemode.connectors import ToolError
from artifacts_server.codemode.drive import listing, nodes
from artifacts_server.codemode.drive.listing import Entry, entry
from artifacts_server.codemode.drive.mount import Mount
from artifacts_server.codemode.drive.nodes import Node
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


class Failure(TypedDict):
    path: str
    error: str


class Counts(listing.Usage):
    failures: list[Failure]


async def rm(drive: Workspace, path: str, *, recursive: bool = False) -> Counts:
    """A folder that is not empty needs `recursive`."""
    (place := await drive.place(path)).require_writable()
    node = place.existing()
    if node.is_folder and not recursive and nodes.shown(await place.mount.children(node)):
        raise ToolError("NOT_EMPTY", f"{place.path} is a folder with something in it: give recursive")
    usage = await listing.du(drive, path)
    await drive.change((place, None))
    return Counts(**usage, failures=[])


async def cp(
    drive: Workspace, source: str, target: str, *, recursive: bool = False, overwrite: bool = False
) -> Counts:
    """Into `target` if that is a folder or ends in "/". A folder needs `recursive`, and is merged with one
    that is there: files in the way are then listed in `failures`, unless `overwrite` is set."""
    origin = await drive.place(source)
    if origin.existing().is_folder and not recursive:
        raise ToolError("IS_A_FOLDER", f"{origin.path} is a folder: give recursive")
    return await _Transfer(drive, overwrite, moves=False).run(origin, target)


async def mv(
    drive: Workspace, source: str, target: str, *, recursive: bool = True, overwrite: bool = False
) -> Counts:
    """Like cp, and what was copied is removed. A folder is always moved whole."""
    (origin := await drive.place(source)).require_writable()
    return await _Transfer(drive, overwrite, moves=True).run(origin, target)


class _Transfer:
    """One `cp` or `mv`."""

    def __init__(self, drive: Workspace, overwrite: bool, *, moves: bool) -> None:
        self._drive, self._overwrite, self._moves = drive, overwrite, moves
        self._counts = Counts(objects=0, bytes=0, failures=[])

    async def run(self, origin: Place, target: str) -> Counts:
        origin.existing()
        goal = await self._drive.place(target)
        if target.endswith("/") or (goal.node and goal.node.is_folder):
            goal = await self._drive.place(f"{goal.path}/{origin.path.rpartition('/')[2]}")
        goal.require_writable()
        if goal.path == origin.path:
            return self._counts
        if goal.path.startswith(f"{origin.path}/") or origin.path.startswith(f"{goal.path}/"):
            raise ToolError("INVALID_PATH", f"one of {origin.path} and {goal.path} is inside the other")
        if obstacle := self._obstacle(origin, goal):
            raise obstacle
        left, arrived = await self._merged(origin, goal)
        await self._drive.change((goal, arrived), *[(origin, left)] * self._moves)
        return self._counts

    def _obstacle(self, origin: Place, goal: Place) -> ToolError | None:
        if not goal.node or (goal.node.is_folder and origin.existing().is_folder):
            return None
        if goal.node.is_folder or origin.existing().is_folder:
            return ToolError("ALREADY_EXISTS", f"{goal.path} exists, and only a file can replace a file")
        return None if self._overwrite else ToolError("ALREADY_EXISTS", f"{goal.path} exists: give overwrite")

    async def _merged(self, origin: Place, goal: Place) -> tuple[Node | None, Node]:
        """Merges `origin` into `goal`. Returns what a move leaves behind, and what the goal becomes."""
        node = origin.existing()
        if not goal.node or not node.is_folder:
            usage = await listing.du(self._drive, origin.path)
            self._counts["objects"] += usage["objects"]
            self._counts["bytes"] += usage["bytes"]
            if origin.mount is goal.mount:
                return None, node
            if self._counts["bytes"] > MAX_UNSAVED_BYTES:
                raise ToolError("TOO_LARGE", f"a run may copy {MAX_UNSAVED_BYTES >> 20} MiB between mounts")
            return None, await _with_bytes(origin.mount, node)
        left, arrived = {}, dict(await goal.mount.children(goal.node))
        for name, child in nodes.shown(await origin.mount.children(node)).items():
            start = Place(origin.mount, (*origin.names, name), child)
            end = Place(goal.mount, (*goal.names, name), arrived.get(name))
            stays: Node | None = child
            if obstacle := self._obstacle(start, end):
                self._counts["failures"].append(Failure(path=start.path, error=str(obstacle)))
            else:
                stays, arrived[name] = await self._merged(start, end)
            if stays:
                left[name] = stays
        return nodes.folder(left) if left else None, nodes.folder(arrived)


async def _with_bytes(mount: Mount, node: Node) -> Node:
    """Copies a node with its files' contents, for another repo, which does not store them."""
    if node.mode == nodes.SUBMODULE:
        raise ToolError("INVALID_PATH", f"the submodule {node.source} cannot leave /{mount.name}")
    if not node.is_folder:
        return nodes.file(await mount.read(node), node.mode)
    children = await mount.children(node, deep=True)
    return nodes.folder({name: await _with_bytes(mount, child) for name, child in children.items()})
