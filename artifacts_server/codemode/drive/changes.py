"""The difference between two trees, as changes that apply only if nobody else has touched those paths."""

from collections.abc import AsyncIterator
from typing import Any

from artifacts_server.codemode.drive import nodes
from artifacts_server.codemode.drive.mount import Mount, Names
from artifacts_server.codemode.drive.nodes import Node

Change = dict[str, Any]
_ABSENT = "0" * 40


async def between(before: Mount, after: Mount, *, by_file: bool = False) -> list[Change]:
    """Lists the changes from the commit of `before` to `after` with its unsaved changes.

    A folder that comes or goes whole is one change, unless `by_file` is set.
    """

    async def differing(names: Names, old: Node | None, new: Node | None) -> AsyncIterator[Change]:
        if old is new or (old and new and new.id and (old.id, old.mode) == (new.id, new.mode)):
            return
        path = "/".join(names)
        if by_file and old and old.is_folder and not new:
            new = nodes.folder({})
        if old and (not new or new.is_folder != old.is_folder):
            yield {"path": path, "delete": True, "expected": old.id}
            # The server checks each expectation against the tree as it was, and the deletion has this path's.
            old, expected = None, None
        else:
            expected = old.id if old else _ABSENT
        if new and new.is_folder and (old or not new.id or by_file):
            was, now = await before.children(old) if old else {}, _to_store(await after.children(new))
            for name in sorted(was.keys() | now.keys()):
                async for change in differing((*names, name), was.get(name), now.get(name)):
                    yield change
        elif new:
            is_keep = names[-1] == nodes.KEEP and not old and not new.size  # Two may make the same folder.
            yield {"path": path, "expected": None if is_keep else expected, **_contents(new)}

    return [change async for change in differing((), before.base, after.root)]


def _to_store(children: dict[str, Node]) -> dict[str, Node]:
    """Drops the `.gitkeep` of a folder that this run made, once the folder holds a file."""
    if (keep := children.get(nodes.KEEP)) and keep.data == b"" and _holds_file(nodes.shown(children)):
        return nodes.shown(children)
    return children


def _holds_file(children: dict[str, Node]) -> bool:
    return any(each.children is None or _holds_file(each.children) for each in children.values())


def _contents(node: Node) -> Change:
    if node.is_folder:
        return {"hash": node.id}
    if node.mode == nodes.SUBMODULE:  # Its id names a commit of another repo.
        return {"copy_from": node.source}
    return {"mode": node.mode, **({"hash": node.id} if node.data is None else {"content": node.data})}
