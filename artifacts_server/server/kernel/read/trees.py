"""Listing folders, one level or all of them."""

import re
import stat
from collections.abc import Iterator
from itertools import islice
from typing import Any, NamedTuple

from artifacts_server.errors import NotFound
from artifacts_server.server.kernel import cursors
from artifacts_server.server.kernel.git import paths
from artifacts_server.server.kernel.git.objects import Kind, TreeEntry, tree_entries
from artifacts_server.server.kernel.git.paths import TreePath
from artifacts_server.server.kernel.git.refs import name_to_text
from artifacts_server.server.kernel.read.content import Contents, is_hash
from artifacts_server.wire import content as wire

_PLACE = re.compile(r"[0-9]{1,9}(\.[0-9]{1,9})*")


class _Visited(NamedTuple):
    place: tuple[int, ...]
    """Its offset in each folder on the way. Trees never change, so this can serve as a cursor."""
    path: TreePath
    entry: TreeEntry


def one_level(contents: Contents, oid: str) -> list[wire.TreeEntry]:
    """Lists the entries of a tree, or of a commit's root."""
    entries = contents.objects.tree(_tree_id(contents, oid))
    return [wire.TreeEntry(**_fields(contents, name, entry)) for name, entry in entries.items()]


def list_entries(contents: Contents, query: wire.ListTree) -> wire.TreeListing:
    folder, depth = paths.split(query.path), query.max_depth if query.recursive else 1
    tree, after = _start(contents, query, folder)
    try:
        visited = list(islice(_walk(contents, tree, (), (), after, depth), query.limit + 1))
    except ValueError:
        raise cursors.invalid() from None
    page, cursor = cursors.cut(
        visited, query.limit, "tree", lambda each: (tree, ".".join(map(str, each.place)))
    )
    return wire.TreeListing(
        tree_hash=tree,
        path=name_to_text(b"/".join(folder)),
        entries=[
            wire.PathEntry(**_fields(contents, path[-1], entry), path=name_to_text(b"/".join(folder + path)))
            for _, path, entry in page
        ],
        truncated=bool(cursor),
        cursor=cursor,
        incomplete=query.recursive and any(each.entry.is_folder and len(each.path) == depth for each in page),
    )


def _start(contents: Contents, query: wire.ListTree, folder: TreePath) -> tuple[str, tuple[int, ...]]:
    if position := cursors.position(query.cursor, "tree", str):
        tree, place = str(position[0]), position[1]
        if not is_hash(tree) or not _PLACE.fullmatch(place):
            raise cursors.invalid()
        return _tree_id(contents, tree), tuple(map(int, place.split(".")))
    entry = contents.entry(contents.commit_id(query.ref), folder)
    if not entry or not entry.is_folder:
        raise NotFound("Tree not found")
    return entry.id, ()


def _tree_id(contents: Contents, oid: str) -> str:
    kind = contents.kind(oid)
    if kind not in (Kind.TREE, Kind.COMMIT):
        raise NotFound("Tree not found")
    return oid if kind == Kind.TREE else contents.objects.commit(oid).tree


def _walk(
    contents: Contents, tree: str, place: tuple[int, ...], path: TreePath, after: tuple[int, ...], depth: int
) -> Iterator[_Visited]:
    """Yields a tree's entries after the place `after`. Each folder comes before what it holds."""
    if contents.kind(tree) != Kind.TREE:  # A made-up cursor may point into the middle of an entry.
        raise cursors.invalid()
    for offset, name, entry in tree_entries(contents.objects.read(tree).body, after[0] if after else 0):
        here = _Visited((*place, offset), (*path, name), entry)
        if not after:
            yield here
        if entry.is_folder and depth > 1:
            yield from _walk(contents, entry.id, here.place, here.path, after[1:], depth - 1)
        after = ()


def _fields(contents: Contents, name: bytes, entry: TreeEntry) -> dict[str, Any]:
    info = contents.objects.describe(entry.id) if entry.is_blob else None
    return {
        "name": name_to_text(name),
        "mode": f"{entry.mode:o}",
        "hash": entry.id,
        "type": _type(entry),
        "size": info.size if info else None,
    }


def _type(entry: TreeEntry) -> wire.EntryType:
    if not entry.is_blob:
        return "tree" if entry.is_folder else "gitlink"
    if stat.S_ISLNK(entry.mode):
        return "symlink"
    return "exec" if entry.mode & stat.S_IXUSR else "blob"
