"""Turning git's merge and a caller's resolutions into a finished tree, or the conflicts that remain."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from artifacts_server.errors import MergeConflict
from artifacts_server.server.features.merges.merge_tree import BASE, OURS, THEIRS, Conflict, Merged
from artifacts_server.server.kernel.git.objects import Kind, TreeEntry, read_tree
from artifacts_server.server.kernel.git.packs import PackedObject
from artifacts_server.server.kernel.git.paths import TreePath
from artifacts_server.server.kernel.git.refs import name_to_text
from artifacts_server.server.kernel.git.tree_editor import TreeEditor
from artifacts_server.server.kernel.storage.object_reader import ObjectReader
from artifacts_server.server.kernel.write import file_edits
from artifacts_server.server.kernel.write.file_edits import Edit
from artifacts_server.wire import name_rules
from artifacts_server.wire.commits import ConflictedPath, Conflicts

MAX_TEXT_BYTES = 1 << 20
MAX_TEXTS_BYTES = 8 << 20


class Side(NamedTuple):
    commit: str
    name: str


class RunFiles(NamedTuple):
    names: Sequence[bytes]
    """The names of a run's own files. It is empty if the merge brings no run."""
    writers: Iterable[str]
    """The runs that may have written each side's files, the likeliest first."""


class Resolved(NamedTuple):
    tree: str
    objects: list[PackedObject]
    """The new objects that the tree needs."""
    kept_run_files: bool
    needs_git: bool
    """Whether it makes a file such as `.gitmodules`, for which git has rules."""
    conflict: MergeConflict | None
    """The conflicts that remain. The tree then has their markers."""


def resolve(
    reader: ObjectReader, merged: Merged, ours: Side, theirs: Side, run_files: RunFiles, edits: Sequence[Edit]
) -> Resolved:
    """Applies the resolutions to git's merge.

    `reader` must see `merged.objects`, to which this adds.
    """
    roots = [reader.tree(reader.commit(side.commit).tree) for side in (ours, theirs)]
    editor, conflicts = TreeEditor(reader.tree, merged.tree), dict(merged.conflicts)

    def clash(names: Sequence[bytes]) -> bool:
        is_mixed = all(any(editor.get((name,)) != root.get(name) for name in names) for root in roots)
        return is_mixed or not conflicts.keys().isdisjoint(names)

    of_runs = _written_by_runs(reader, roots, run_files) if clash(run_files.names) else []
    if kept := clash(of_runs):
        for name in of_runs:
            conflicts.pop(name, None)
            editor.remove((name,))
            if name in roots[0]:
                editor.put((name,), roots[0][name])
    touched = {path for edit in edits for path in (edit.path, edit.change.move_from and edit.source) if path}
    remaining = {path: each for path, each in conflicts.items() if not _is_settled(path, each, touched)}
    conflict = _report(reader, editor, remaining, ours, theirs) if remaining else None
    edits = () if conflict else edits
    given, edits = edits, [edit for edit in edits if not _takes_a_side(editor, conflicts, edit)]
    tree = merged.tree
    if kept or len(edits) < len(given):
        tree, built = editor.finish()
        merged.objects.update((each.id, PackedObject.from_object(each)) for each in built)
    if edits:
        tree, packed = file_edits.apply(reader, tree, edits)
        merged.objects.update((each.id, each) for each in packed)
    needed, entries = _reached(tree, merged.objects)
    special = [(name, entry) for name, entry in entries if name_rules.may_be_special(name)]
    needs_git = any(all(root.get(name) != entry for root in roots) for name, entry in special)
    return Resolved(tree, needed, kept, needs_git, conflict)


def _written_by_runs(
    reader: ObjectReader, roots: Sequence[Mapping[bytes, TreeEntry]], run_files: RunFiles
) -> list[bytes]:
    """Lists the names of run files under which neither side has a file of the project's own."""
    doubtful = {(name, root[name]) for root in roots for name in run_files.names if name in root}
    for run in run_files.writers:
        if not (doubtful := doubtful - reader.tree(reader.commit(run).tree).items()):
            break
    return [name for name in run_files.names if name not in dict(doubtful)]


def _is_settled(path: bytes, conflict: Conflict, touched: Collection[TreePath]) -> bool:
    """Says whether an edit settles the conflict.

    A change to any file inside settles a conflict of folders.
    """
    names = tuple(path.split(b"/"))
    if not conflict.stages and any(each[: len(names)] == names for each in touched):
        return True
    return any(names[:length] in touched for length in range(1, len(names) + 1))


def _takes_a_side(editor: TreeEditor, conflicts: Mapping[bytes, Conflict], edit: Edit) -> bool:
    """Applies a resolution that a commit could not: one side's link or submodule, or its lack of the file."""
    change, conflict = edit.change, conflicts.get(b"/".join(edit.path))
    if not conflict or change.expected or change.mode:
        return False
    if change.delete:  # Git's tree may not have the path any more, such as the old name of a file.
        return not editor.get(edit.path)
    present = editor.get(edit.path)
    chosen = next(
        (entry for _, entry in sorted(conflict.stages.items(), reverse=True) if entry.id == change.hash), None
    )
    if not chosen or (present and present.is_folder):
        return False
    editor.put(edit.path, chosen)
    return True


def _reached(
    tree: str, made: Mapping[str, PackedObject]
) -> tuple[list[PackedObject], list[tuple[bytes, TreeEntry]]]:
    """Returns the new objects that the tree reaches, and the entries of the trees among them."""
    found: dict[str, PackedObject] = {}
    entries: list[tuple[bytes, TreeEntry]] = []
    waiting = [tree]
    while waiting:
        if (oid := waiting.pop()) in made and oid not in found:
            found[oid] = made[oid]
            if made[oid].describe().kind == Kind.TREE:
                listed = read_tree(made[oid].unpack().body)
                entries += listed.items()
                waiting += [entry.id for entry in listed.values()]
    return [*found.values()], entries


def _report(
    reader: ObjectReader, editor: TreeEditor, conflicts: Mapping[bytes, Conflict], ours: Side, theirs: Side
) -> MergeConflict:
    listed = [*_described(reader, editor, conflicts, {side.commit: side.name for side in (ours, theirs)})]
    named = ", ".join(each.path[:200] for each in listed[:5]) + (", and more" if len(listed) > 5 else "")
    result = Conflicts(conflicts=listed, source_hash=theirs.commit, target_hash=ours.commit)
    return MergeConflict(
        f"the merge has conflicts in {named}: send it again with a resolution for each", result.model_dump()
    )


def _described(
    reader: ObjectReader, editor: TreeEditor, conflicts: Mapping[bytes, Conflict], names: Mapping[str, str]
) -> Iterator[ConflictedPath]:
    """Describes each conflict. Git calls each side by its commit id, so this gives them their names back."""
    commit = "|".join(names)
    marker, word = re.compile(rf"(?m)(?<=^[<>]{{7}} )(?:{commit})"), re.compile(rf"(?<= )(?:{commit})")
    room = MAX_TEXTS_BYTES
    for path, (stages, reasons) in conflicts.items():
        entry, text = editor.get(tuple(path.split(b"/"))), None
        info = reader.describe(entry.id) if entry and entry.is_blob else None
        if entry and info and info.size <= min(room, MAX_TEXT_BYTES):
            room -= info.size
            with suppress(UnicodeDecodeError):
                text = None if b"\0" in (body := reader.read(entry.id).body) else body.decode()
        ids = {stage: entry.id for stage, entry in stages.items()}
        modes = {stage: f"{entry.mode:06o}" for stage, entry in stages.items()}
        yield ConflictedPath(
            path=name_to_text(path),
            reason=word.sub(lambda found: names[found[0]], b"\n".join(reasons).decode("utf-8", "replace")),
            base=ids.get(BASE),
            ours=ids.get(OURS),
            theirs=ids.get(THEIRS),
            ours_mode=modes.get(OURS),
            theirs_mode=modes.get(THEIRS),
            content=text and marker.sub(lambda found: names[found[0]], text),
        )
