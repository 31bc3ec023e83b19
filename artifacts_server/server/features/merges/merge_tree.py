"""Merging two commits with `git merge-tree`, whose new objects go to a quarantine."""

import os
import re
import tempfile
import zlib
from collections.abc import Mapping
from contextlib import aclosing, suppress
from pathlib import Path
from typing import NamedTuple

from artifacts_server.common.concurrency import in_thread
from artifacts_server.errors import NotMergeable, TooLarge, Unsupported
from artifacts_server.server.kernel.git.graph import with_objects_of, with_objects_of_repo
from artifacts_server.server.kernel.git.objects import EMPTY_TREE, GitObject, Kind, TreeEntry
from artifacts_server.server.kernel.git.packs import PackedObject
from artifacts_server.server.kernel.git.program import Git, GitFailed
from artifacts_server.server.kernel.git.queries import MEMORY_BYTES

OLDEST_VERSION = (2, 38)
MAX_REPORT_BYTES = 8 << 20
MAX_MERGED_BYTES = 256 << 20
BASE, OURS, THEIRS = 1, 2, 3

Attributes = Mapping[tuple[bytes, ...], bytes]
"""The content of each folder's `.gitattributes`."""

_STAGE = re.compile(rb"([0-7]+) (\w{40}) ([123])\t(.*)", re.DOTALL)


class Conflict(NamedTuple):
    """One path that git could not merge."""

    stages: dict[int, TreeEntry]
    """The path's entries in the base and on each side. It is empty for a conflict of folders."""
    reasons: list[bytes]


class Merged(NamedTuple):
    """The result of `git merge-tree`."""

    tree: str
    """The merged tree, with conflict markers where there are conflicts."""
    conflicts: dict[bytes, Conflict]
    objects: dict[str, PackedObject]
    """All the objects that git made, needed or not."""


def require_support(git: Git) -> None:
    if git.version < OLDEST_VERSION:
        raise Unsupported("merging needs git {}.{} or newer on the server".format(*OLDEST_VERSION))


async def merge(
    git: Git, repo: Path, quarantine: Path, ours: str, theirs: str, attributes: Attributes
) -> Merged:
    """Merges two commits. A bare repo has no `.gitattributes`, so git gets a work tree of those."""
    folder, env, config = repo, with_objects_of(quarantine), {"attr.tree": EMPTY_TREE.id}
    if attributes:
        folder, config = await in_thread(_work_tree, quarantine, attributes), {"core.bare": "false"}
        env |= with_objects_of_repo(repo) | {"GIT_DIR": str(repo), "GIT_WORK_TREE": str(folder)}
    arguments = ("merge-tree", "--write-tree", "-z", ours, theirs)
    report = bytearray()
    try:
        output = git.stream(folder, *arguments, env=env, config=config, memory=MEMORY_BYTES)
        async with aclosing(output):
            async for block in output:
                report += block
                if len(report) > MAX_REPORT_BYTES:
                    raise TooLarge.over("the list of conflicts", MAX_REPORT_BYTES)
    except GitFailed as failure:
        if "unrelated histories" in str(failure):
            raise NotMergeable("the source and the target have no commit in common") from None
        if "out of memory" in str(failure).lower():
            raise TooLarge.over("the memory that git needs for this", MEMORY_BYTES) from None
        if failure.status != 1 or not report:  # That status means conflicts.
            raise NotMergeable(f"git cannot merge these commits: {failure}") from None
    return await in_thread(_read, bytes(report), quarantine)


def _work_tree(quarantine: Path, attributes: Attributes) -> Path:
    root = Path(tempfile.mkdtemp(prefix="attributes", dir=quarantine))
    for names, content in attributes.items():
        folder = root.joinpath(*map(os.fsdecode, names))
        with suppress(OSError):  # Git could not check out a path that is too long either.
            if folder.resolve().is_relative_to(root.resolve()):
                folder.mkdir(parents=True, exist_ok=True)
                (folder / ".gitattributes").write_bytes(content)
    return root


def _read(report: bytes, quarantine: Path) -> Merged:
    fields = iter(report.split(b"\0"))
    tree = next(fields).decode()
    conflicts: dict[bytes, Conflict] = {}
    while stage := _STAGE.fullmatch(next(fields, b"")):
        entry = TreeEntry(int(stage[1], 8), stage[2].decode())
        conflicts.setdefault(stage[4], Conflict({}, [])).stages[int(stage[3])] = entry
    while (count := next(fields, b"")).isdigit():
        *paths, kind, text = [next(fields) for _ in range(int(count) + 2)]
        if kind.startswith(b"CONFLICT"):
            for path in [path for path in paths if path in conflicts] or paths[:1]:
                conflicts.setdefault(path, Conflict({}, [])).reasons.append(text.strip())
    return Merged(tree, conflicts, _loose_objects(quarantine))


def _loose_objects(quarantine: Path) -> dict[str, PackedObject]:
    found, room = {}, MAX_MERGED_BYTES
    for file in quarantine.glob("??/*"):
        stored = zlib.decompressobj().decompress(file.read_bytes(), room + 1)
        if (room := room - len(stored)) < 0:
            raise TooLarge.over("the sum of the files that both sides changed", MAX_MERGED_BYTES)
        header, _, body = stored.partition(b"\0")
        packed = PackedObject.from_object(GitObject(Kind[header.split()[0].decode().upper()], body))
        found[packed.id] = packed
    return found
