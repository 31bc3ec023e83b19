"""Diff, grep and archive, as git does them. Each is bounded, since a small repo can name a vast tree."""

import re
from collections.abc import AsyncGenerator, Mapping, Sequence
from contextlib import aclosing
from pathlib import Path
from typing import NamedTuple

from artifacts_server.errors import InvalidInput, TooLarge
from artifacts_server.server.kernel.git.objects import EMPTY_TREE, read_seconds
from artifacts_server.server.kernel.git.paths import TreePath
from artifacts_server.server.kernel.git.program import Git, GitFailed

MEMORY_BYTES = 1 << 30
MAX_DIFF_BYTES = 8 << 20
MAX_LINE_BYTES = 2000

# A zip file's dates end here.
_LAST_ARCHIVE_SECOND = (1 << 32) - 1
_CONFIG = {
    "grep.threads": "1",
    "core.quotePath": "false",
    # Git 2.43 to 2.45 would read a bare repo's .gitattributes from HEAD, and drop or change files by them.
    "attr.tree": EMPTY_TREE.id,
}
_RAW = re.compile(rb":\d+ \d+ (\w+) (\w+) (?:R\d+\0([^\0]*)|([A-Z]))\0([^\0]*)\0")
_COUNTS = re.compile(rb"(\d+|-)\t(\d+|-)\t(?:\0[^\0]*\0)?[^\0]*\0")
_BLAMED = re.compile(rb"(?m)^([0-9a-f]{40}) \d+ (\d+) (\d+)$")
_MATCH_START = re.compile(rb"\w{40}:([^\0]*)\0(\d+)\0")


class FileChange(NamedTuple):
    letter: str
    path: bytes
    old_path: bytes | None
    old_id: str
    new_id: str
    additions: int | None
    deletions: int | None


class Match(NamedTuple):
    path: bytes
    line: int
    text: bytes


def _pathspecs(*paths: TreePath) -> list[bytes]:
    if any(name in (b".", b"..") for path in paths for name in path):
        raise InvalidInput("Invalid path: it cannot hold '.' or '..' as a name", pointer="/path")
    return [b":(literal)" + b"/".join(path) for path in paths if path]


class Queries:
    def __init__(self, git: Git, repo: Path, env: Mapping[str, str] = {}) -> None:
        self._git = git
        self._repo = repo
        self._env = env

    def blob(self, oid: str) -> AsyncGenerator[bytes, None]:
        return self._git.stream(self._repo, "cat-file", "blob", oid)

    async def archive(
        self, commit: str, kind: str, path: TreePath, prefix: bytes
    ) -> AsyncGenerator[bytes, None]:
        dated = await self._git.run(self._repo, "rev-list", "--timestamp", "--max-count=1", commit)
        # Git dies on a date that the format cannot hold. The files of a bare tree are dated now.
        source = commit if int(dated.split()[0]) <= _LAST_ARCHIVE_SECOND else f"{commit}^{{tree}}"
        # A bare repo has no work tree, so this turns off export-ignore and export-subst.
        options: list[str | bytes] = [f"--format={kind}", "--worktree-attributes", b"--prefix=" + prefix]
        async with aclosing(self._output("archive", *options, source, "--", *_pathspecs(path))) as output:
            async for block in output:
                yield block

    async def merge_base(self, one: str, other: str) -> str | None:
        try:
            return (await self._git.run(self._repo, "merge-base", one, other, env=self._env)).decode().strip()
        except GitFailed as failure:
            if failure.status != 1:  # Status 1 means that there is no merge base.
                raise
            return None

    async def changes(self, old: str, new: str, path: TreePath) -> list[FileChange]:
        output, cut = await self._diff(old, new, [path], "-z", "--raw", "--numstat")
        if cut:
            raise TooLarge.over("the list of changed files", MAX_DIFF_BYTES)
        rows, position = [], 0
        while row := _RAW.match(output, position):
            rows.append(row)
            position = row.end()
        return [
            FileChange(
                (row[4] or b"R").decode(),
                row[5],
                row[3],
                row[1].decode(),
                row[2].decode(),
                *(None if count == b"-" else int(count) for count in counts),
            )
            for row, counts in zip(rows, _COUNTS.findall(output, position), strict=True)
        ]

    async def patch(self, old: str, new: str, paths: Sequence[TreePath], context: int) -> tuple[bytes, bool]:
        """Gives the patch, and whether it was cut short."""
        return await self._diff(old, new, paths, f"--unified={context}")

    async def blob_patch(self, old: str, new: str, context: int) -> tuple[bytes, bool]:
        return await self._collected("diff", "--text", f"--unified={context}", old, new, "--")

    async def commits(self, tip: str, path: TreePath, offset: int, limit: int) -> list[str]:
        """Lists a page of `git log`, which includes merged branches. A path keeps those that changed it."""
        page = f"--skip={offset}", f"--max-count={limit}"
        listed, _ = await self._collected("rev-list", *page, tip, "--", *_pathspecs(path))
        return listed.decode().split()

    async def count_commits(self, tip: str, at_most: int) -> int:
        return int((await self._collected("rev-list", "--count", f"--max-count={at_most}", tip))[0])

    async def blame(self, commit: str, path: TreePath) -> list[tuple[int, int, str]]:
        """Gives each range of a file's lines, in order: its first line, its length and its commit."""
        options = "--incremental", "--no-textconv"
        output, cut = await self._collected("blame", *options, commit, "--", b"/".join(path))
        if cut:
            raise TooLarge.over("the blame of this file", MAX_DIFF_BYTES)
        return sorted((int(line), int(length), oid.decode()) for oid, line, length in _BLAMED.findall(output))

    async def _diff(self, old: str, new: str, paths: Sequence[TreePath], *options: str) -> tuple[bytes, bool]:
        return await self._collected(
            "diff-tree", "-r", "--find-renames", *options, old, new, "--", *_pathspecs(*paths)
        )

    async def _collected(self, *arguments: str | bytes) -> tuple[bytes, bool]:
        """Gives git's output up to `MAX_DIFF_BYTES`, and whether it was cut short."""
        collected, output = bytearray(), self._output(*arguments)
        async with aclosing(output):
            async for block in output:
                collected += block
                if len(collected) > MAX_DIFF_BYTES:
                    return bytes(collected[: collected.rfind(b"\n", 0, MAX_DIFF_BYTES) + 1]), True
        return bytes(collected), False

    async def last_changes(self, commit: str, folder: TreePath, wanted: set[bytes]) -> dict[bytes, int]:
        """Finds when each path last changed along first parents. The walk ends once all are known."""
        options = ["--first-parent", "-m", "--root", "--no-renames", "-t", "-z", "--raw", "--format=%ct"]
        found: dict[bytes, int] = {}
        unread, seconds, is_path = b"", 0, False
        async with aclosing(self._output("log", *options, commit, "--", *_pathspecs(folder))) as output:
            async for block in output:
                *fields, unread = (unread + block).split(b"\0")
                for field in fields:
                    if is_path and field in wanted:
                        found.setdefault(field, seconds)
                    elif not is_path and not field.lstrip().startswith(b":"):
                        seconds = read_seconds(field)
                    is_path = not is_path and field.lstrip().startswith(b":")
                if len(found) == len(wanted):
                    break
        return found

    async def grep(
        self, commit: str, pattern: str, path: TreePath, *, include: str, fixed: bool, ignore_case: bool
    ) -> AsyncGenerator[Match, None]:
        where = _pathspecs(path)
        if include:
            folder = b"".join(re.sub(rb"[][*?\\]", rb"\\\g<0>", name) + b"/" for name in path)
            where = [b":(glob)" + folder + b"**/" + include.encode()]
        options = ["--fixed-strings" if fixed else "--perl-regexp", *["--ignore-case"] * ignore_case]
        arguments: list[str | bytes] = ["grep", "-z", "-n", "-I", *options, "-f", "-", commit, "--", *where]
        # The locale makes case and "." work on characters, not bytes.
        output = self._output(*arguments, stdin=pattern.encode(), env={"LC_ALL": "C.UTF-8"})
        unread = b""
        try:
            async with aclosing(output):
                async for block in output:
                    unread, position = unread + block, 0
                    while start := _MATCH_START.match(unread, position):
                        text_limit = start.end() + MAX_LINE_BYTES
                        if (end := unread.find(b"\n", start.end())) < 0:
                            unread = unread[:text_limit]
                            break
                        yield Match(start[1], int(start[2]), unread[start.end() : min(end, text_limit)])
                        position = end + 1
                    unread = unread[position:]
        except GitFailed as failure:
            if failure.status != 1:  # Status 1 means that nothing matched.
                raise InvalidInput(f"git cannot search for that: {failure}", pointer="/pattern") from None

    async def _output(
        self, *arguments: str | bytes, stdin: bytes = b"", env: dict[str, str] | None = None
    ) -> AsyncGenerator[bytes, None]:
        output = self._git.stream(
            self._repo,
            *arguments,
            stdin=stdin,
            env={**self._env, **(env or {})},
            config=_CONFIG,
            memory=MEMORY_BYTES,
        )
        try:
            async with aclosing(output):
                async for block in output:
                    yield block
        except GitFailed as failure:
            if "out of memory" in str(failure).lower():
                raise TooLarge.over("the memory that git needs for this", MEMORY_BYTES) from None
            raise
