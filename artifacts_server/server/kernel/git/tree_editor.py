"""Changing some paths of a tree, reading only the folders on the way to them."""

from collections.abc import Callable
from itertools import count

from artifacts_server.errors import Conflict
from artifacts_server.server.kernel.git.objects import (
    EMPTY_TREE,
    FOLDER_MODE,
    GitObject,
    TreeEntry,
    build_tree,
    read_tree,
)
from artifacts_server.server.kernel.git.paths import TreePath
from artifacts_server.server.kernel.git.refs import name_to_text
from artifacts_server.wire.name_rules import size_problem

_Folder = dict[bytes, "TreeEntry | _Folder"]
"""A folder that has been opened. One that has not is still its `TreeEntry`."""


class TreeEditor:
    def __init__(self, read_stored: Callable[[str], dict[bytes, TreeEntry]], root: str) -> None:
        self._read_stored = read_stored
        self._built: dict[str, GitObject] = {}
        self._root: _Folder = dict(self._entries(root))

    def get(self, path: TreePath) -> TreeEntry | None:
        folder = self._open(path[:-1], create=False)
        found = folder.get(path[-1]) if folder else None
        return self._build(found) if isinstance(found, dict) else found

    def put(self, path: TreePath, entry: TreeEntry) -> None:
        folder = self._open(path[:-1], create=True)
        assert folder is not None
        folder[path[-1]] = entry

    def remove(self, path: TreePath) -> None:
        if folder := self._open(path[:-1], create=False):
            folder.pop(path[-1], None)

    def problem_beneath(self, path: TreePath, folder: TreeEntry) -> str | None:
        """Finds why a path inside `folder` would be too long or too deep if that were put at `path`."""
        level = {folder.id: len(b"/".join(path))}
        for depth in count(len(path) + 1):
            below: dict[str, int] = {}
            for tree_id, length in level.items():
                for name, entry in self._entries(tree_id).items():
                    if problem := size_problem(length + 1 + len(name), depth, len(name)):
                        return problem
                    if entry.is_folder:
                        below[entry.id] = max(below.get(entry.id, 0), length + 1 + len(name))
            if not (level := below):
                break
        return None

    def finish(self) -> tuple[str, list[GitObject]]:
        """Builds the edited trees, and returns the root's id and the new trees that it needs."""
        root = self._build(self._root)
        if not root:
            return EMPTY_TREE.id, [EMPTY_TREE]
        needed, waiting = [], [root.id]
        while waiting:
            if tree := self._built.pop(waiting.pop(), None):
                needed.append(tree)
                waiting += [entry.id for entry in read_tree(tree.body).values() if entry.is_folder]
        return root.id, needed

    def _entries(self, tree_id: str) -> dict[bytes, TreeEntry]:
        """Reads a tree, which may be one built here: a folder moved after an edit is not in the repo yet."""
        built = self._built.get(tree_id)
        return read_tree(built.body) if built else self._read_stored(tree_id)

    def _open(self, path: TreePath, *, create: bool) -> _Folder | None:
        folder = self._root
        for depth, name in enumerate(path, 1):
            found = folder.get(name)
            if isinstance(found, TreeEntry) and found.is_folder:
                found = folder[name] = dict(self._entries(found.id))
            if not isinstance(found, dict):
                if not create:
                    return None
                if found:
                    raise Conflict(f"{name_to_text(b'/'.join(path[:depth]))} is a file, not a folder")
                found = folder[name] = {}
            folder = found
        return folder

    def _build(self, folder: _Folder) -> TreeEntry | None:
        """Builds a folder's tree, or returns None for an empty folder, which git does not keep."""
        children = (
            (name, self._build(each) if isinstance(each, dict) else each) for name, each in folder.items()
        )
        entries = {name: entry for name, entry in children if entry}
        if not entries:
            return None
        tree = build_tree(entries)
        self._built[tree.id] = tree
        return TreeEntry(FOLDER_MODE, tree.id)
