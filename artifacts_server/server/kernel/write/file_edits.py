"""The changes of a commit made over REST: checking them, and applying them to a tree."""

import base64
import stat
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from artifacts_server.errors import Conflict, InvalidInput, NotFound, TooLarge, at_fault
from artifacts_server.server.kernel.git import paths
from artifacts_server.server.kernel.git.objects import (
    EMPTY_TREE,
    EXECUTABLE_MODE,
    FILE_MODE,
    FOLDER_MODE,
    SYMLINK_MODE,
    ZERO_ID,
    GitObject,
    Kind,
    TreeEntry,
    read_tree,
)
from artifacts_server.server.kernel.git.packs import PackedObject
from artifacts_server.server.kernel.git.paths import TreePath
from artifacts_server.server.kernel.git.refs import name_from_text
from artifacts_server.server.kernel.git.tree_editor import TreeEditor
from artifacts_server.server.kernel.settings import Settings
from artifacts_server.server.kernel.storage.object_reader import ObjectReader
from artifacts_server.wire import name_rules
from artifacts_server.wire.commits import Change

_ACTIONS = ("content", "base64", "hash", "copy_from", "move_from")


class Edit(NamedTuple):
    change: Change
    path: TreePath
    source: TreePath | None
    blob: PackedObject | None
    pointer: str = "/changes/0"
    """Where it is in the request's body."""


def checked(changes: Sequence[Change], settings: Settings, field: str = "changes") -> list[Edit]:
    """Turns a request's changes into edits, and checks all that can be known without the repo."""
    edits = []
    for number, change in enumerate(changes):
        with at_fault(pointer := f"/{field}/{number}", change.path):
            if sum(getattr(change, action) is not None for action in _ACTIONS) + change.delete != 1:
                raise InvalidInput(f"give exactly one of {', '.join(_ACTIONS)} and delete")
            source = change.copy_from if change.move_from is None else change.move_from
            # What is only read or removed may have any name that a push has put there.
            path = paths.split(change.path) if change.delete else new_path(change.path)
            if not path or (source is not None and not paths.split(source)):
                raise InvalidInput("Invalid path: it is empty")
            edits.append(
                Edit(change, path, paths.split(source) if source else None, _blob(change, settings), pointer)
            )
    return edits


def new_path(text: str) -> TreePath:
    path = name_from_text(text)
    if problem := name_rules.path_problem(path):
        raise InvalidInput(f"Invalid path: {problem}", pointer="/path")
    return tuple(path.split(b"/"))


def _blob(change: Change, settings: Settings) -> PackedObject | None:
    try:
        if change.content is not None:
            body = change.content.encode()
        elif change.base64 is not None:
            body = base64.b64decode("".join(change.base64.split()), validate=True)
        else:
            return None
    except ValueError:
        field = "base64" if change.content is None else "content"
        raise InvalidInput(f"Invalid {field}: it cannot be decoded", pointer=f"/{field}") from None
    if len(body) > settings.max_file_bytes:
        raise TooLarge.over("the file", settings.max_file_bytes, "MAX_FILE_BYTES")
    return PackedObject.from_object(GitObject(Kind.BLOB, body))


def apply(objects: ObjectReader, root: str, edits: Sequence[Edit]) -> tuple[str, list[PackedObject]]:
    """Applies edits to a tree, and returns the new tree's id and the new objects.

    Preconditions are about the tree as it was. After that, each edit sees those before it.
    """
    editor = TreeEditor(objects.tree, root)
    for edit in edits:
        if edit.change.expected:
            with at_fault(edit.pointer, edit.change.path):
                _check_precondition(editor.get(edit.path), edit.change.expected)
    blobs = {edit.blob.id: edit.blob for edit in edits if edit.blob}
    # A move by id keeps the mode of the path that it deletes.
    deleted = [editor.get(edit.path) for edit in edits if edit.change.delete]
    modes = {entry.id: entry.mode for entry in deleted if entry}
    for edit in edits:
        with at_fault(edit.pointer, edit.change.path):
            _apply(editor, objects, blobs, modes, edit)
    tree, built = editor.finish()
    # A file that a later edit replaced or removed is not stored.
    used = {entry.id for each in built for entry in read_tree(each.body).values()}
    return tree, [
        *map(PackedObject.from_object, built),
        *(blob for blob in blobs.values() if blob.id in used),
    ]


def _check_precondition(found: TreeEntry | None, expected: str) -> None:
    if (found.id if found else ZERO_ID) != expected:
        state = f"is now {found.id}" if found else "does not exist"
        raise Conflict(f"it was expected to be otherwise, but {state}", pointer="/expected")


def _apply(
    editor: TreeEditor,
    objects: ObjectReader,
    blobs: Mapping[str, PackedObject],
    modes: Mapping[str, int],
    edit: Edit,
) -> None:
    change = edit.change
    if change.delete:
        if not editor.get(edit.path):
            raise NotFound("File not found", pointer="/path")
        editor.remove(edit.path)
        return
    entry = _source(editor, objects, edit)
    replaced = editor.get(edit.path)
    if replaced and (replaced.is_folder or entry.is_folder):
        raise Conflict(f"a {'folder' if replaced.is_folder else 'file'} is in the way: delete it first")
    if change.mode:
        if not entry.is_blob:
            raise InvalidInput("only a file has a mode", pointer="/mode")
        entry = entry._replace(mode=int(change.mode, 8))
    elif change.hash and change.hash in modes:
        entry = entry._replace(mode=modes[change.hash])
    elif not edit.source and replaced and stat.S_ISREG(replaced.mode) and replaced.mode & stat.S_IXUSR:
        entry = entry._replace(mode=EXECUTABLE_MODE)
    if change.mode and entry.mode == SYMLINK_MODE:
        _check_link(objects, blobs.get(entry.id), entry.id)
    if entry.is_folder and (problem := editor.problem_beneath(edit.path, entry)):
        raise InvalidInput(f"Invalid path, for a file inside it: {problem}", pointer="/path")
    editor.put(edit.path, entry)


def _source(editor: TreeEditor, objects: ObjectReader, edit: Edit) -> TreeEntry:
    change = edit.change
    if edit.blob:
        return TreeEntry(FILE_MODE, edit.blob.id)
    if change.hash:
        info = objects.describe(change.hash)
        if not info or info.kind not in (Kind.BLOB, Kind.TREE) or change.hash == EMPTY_TREE.id:
            raise NotFound(f"the repo has no file or folder with the id {change.hash}", pointer="/hash")
        return TreeEntry(FILE_MODE if info.kind == Kind.BLOB else FOLDER_MODE, change.hash)
    assert edit.source
    if not (entry := editor.get(edit.source)):
        raise NotFound(f"File not found: {change.move_from or change.copy_from}")
    if change.move_from:
        editor.remove(edit.source)
    return entry


def _check_link(objects: ObjectReader, new: PackedObject | None, oid: str) -> None:
    info = new.describe() if new else objects.describe(oid)
    fits = info and 0 < info.size <= name_rules.MAX_PATH_BYTES
    if not fits or b"\0" in (new.unpack() if new else objects.read(oid)).body:
        raise InvalidInput(f"a link's target is 1 to {name_rules.MAX_PATH_BYTES:,} bytes without NUL")
