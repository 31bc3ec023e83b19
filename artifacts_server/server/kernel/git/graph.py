"""Questions about a repo's history, answered by git. No answer depends on commit dates.

Clients set those dates, and `git rev-list A ^B` trusts them: where they run backwards it stops early, and
lists commits that B does reach. It never leaves one out, so its list serves as the candidates.
"""

from collections.abc import AsyncGenerator, Iterable, Iterator, Sequence
from contextlib import aclosing
from io import BytesIO
from pathlib import Path
from typing import NamedTuple

from artifacts_server.server.kernel.git.objects import Kind, read_seconds
from artifacts_server.server.kernel.git.program import Git


class Tip(NamedTuple):
    """The kind of object that a ref would point at and, for a tag, what that finally points at."""

    kind: Kind
    peeled: str | None


class LoggedCommit(NamedTuple):
    id: str
    seconds: int
    message: bytes


def with_objects_of(quarantine: Path) -> dict[str, str]:
    """Makes the environment in which git sees a quarantine's objects beside the repo's own."""
    return {"GIT_OBJECT_DIRECTORY": str(quarantine), "GIT_ALTERNATE_OBJECT_DIRECTORIES": "objects"}


def with_objects_of_repo(other: Path) -> dict[str, str]:
    """Makes the environment in which git sees another repo's objects too. The quotes protect a colon."""
    path = str(other / "objects").replace("\\", "\\\\").replace('"', '\\"')
    return {"GIT_ALTERNATE_OBJECT_DIRECTORIES": f'"{path}"'}


def _range(tips: Iterable[str], hidden: Iterable[str]) -> bytes:
    return "".join([*(f"{oid}\n" for oid in tips), *(f"^{oid}\n" for oid in hidden)]).encode()


class Graph:
    def __init__(self, git: Git, repo: Path, quarantine: Path | None = None) -> None:
        self._git = git
        self.repo = repo
        self._env = with_objects_of(quarantine) if quarantine else {}

    async def tips(self, ids: Iterable[str]) -> dict[str, Tip]:
        """Describes those of `ids` that exist."""
        questions = "".join(f"{oid}\n{oid}^{{}}\n" for oid in set(ids)).encode()
        if not questions:
            return {}
        arguments = ("cat-file", "--buffer", "--batch-check=%(objectname) %(objecttype)")
        output = await self._git.run(self.repo, *arguments, stdin=questions, env=self._env)
        answers = [line.split() for line in output.decode().splitlines()]
        return {
            oid: Tip(Kind[kind.upper()], peeled if kind == "tag" else None)
            for (oid, kind), (peeled, _) in zip(answers[::2], answers[1::2], strict=True)
            if kind != "missing"
        }

    async def is_ancestor(self, old: str, new: str) -> bool:
        """Says whether `new` reaches `old`. It does not if `old` leads to no commit."""
        return any(await self._rev_list([old], [], "--max-count=1")) and not await self.only_reachable_from(
            [old], [new]
        )

    async def skip_first_parents(self, start: str, count: int) -> str | None:
        arguments = ("rev-list", "--first-parent", f"--skip={count}", "--max-count=1", start)
        return (await self._git.run(self.repo, *arguments, env=self._env)).decode().strip() or None

    async def first_parents(self, start: str) -> Iterator[str]:
        return await self._rev_list([start], [], "--first-parent")

    async def parents_first(self, tips: Sequence[str]) -> Iterator[str]:
        return await self._rev_list(tips, [], "--topo-order", "--reverse")

    async def parents(self, tips: Sequence[str]) -> dict[str, list[str]]:
        """Finds the parents of each commit that `tips` reach. Parents come before their children."""
        found: dict[str, list[str]] = {}
        arguments = ("rev-list", "--topo-order", "--reverse", "--parents")
        async with aclosing(self._records(b"\n", *arguments, stdin=_range(tips, []))) as listed:
            async for lines in listed:
                found |= {ids[0]: ids[1:] for ids in (line.decode().split() for line in lines)}
        return found

    async def stored_bytes(self, tips: Sequence[str]) -> int:
        """Counts the bytes that everything reached from `tips` takes in its packs."""
        return sum(map(int, await self._rev_list(tips, [], "--objects", "--disk-usage")))

    async def only_reachable_from(self, tips: Sequence[str], hidden: Iterable[str]) -> list[str]:
        """Finds the commits that `tips` reach and `hidden` do not."""
        hidden = list(hidden)
        candidates = dict.fromkeys(await self._rev_list(tips, hidden))
        if candidates and hidden:
            async with aclosing(self._records(b"\n", "rev-list", stdin=_range(hidden, []))) as reached:
                async for commits in reached:
                    for oid in commits:
                        candidates.pop(oid.decode(), None)
                    if not candidates:
                        break
        return list(candidates)

    async def _rev_list(self, tips: Sequence[str], hidden: Iterable[str], *options: str) -> Iterator[str]:
        """Runs `rev-list`, and gives its lines lazily: a list would take three times the memory."""
        if not tips:
            return iter(())
        output = await self._git.run(
            self.repo, "rev-list", *options, "--stdin", stdin=_range(tips, hidden), env=self._env
        )
        return (line.decode().strip() for line in BytesIO(output))

    async def mentioning(
        self, text: str, tips: Sequence[str], hidden: Iterable[str]
    ) -> AsyncGenerator[list[LoggedCommit], None]:
        """Yields the commits that `tips` reach whose message holds `text`, parents first, a few at a time.

        `hidden` only saves work: some of what it reaches may be given too.
        """
        if not tips:
            return
        arguments = ("log", "--reverse", "--topo-order", "-z", "--format=%H %ct %B")
        search = ("--fixed-strings", "--regexp-ignore-case", f"--grep={text}")
        async with aclosing(self._records(b"\0", *arguments, *search, stdin=_range(tips, hidden))) as found:
            async for records in found:
                yield [_logged(*record.split(b" ", 2)) for record in records]

    async def log(self, tip: str, hidden: str) -> AsyncGenerator[list[tuple[LoggedCommit, list[str]]], None]:
        """Yields the commits that `tip` reaches, each with its parents, parents first and a few at a time.

        `hidden` only saves work: some of what it reaches may be given too.
        """
        arguments = ("log", "--reverse", "--topo-order", "-z", "--format=%P%n%H %ct %B")
        async with aclosing(self._records(b"\0", *arguments, stdin=_range([tip], [hidden]))) as found:
            async for records in found:
                split = (record.split(b"\n", 1) for record in records)
                yield [(_logged(*rest.split(b" ", 2)), parents.decode().split()) for parents, rest in split]

    async def _records(self, end: bytes, *arguments: str, stdin: bytes) -> AsyncGenerator[list[bytes], None]:
        output = self._git.stream(self.repo, *arguments, "--stdin", stdin=stdin, env=self._env)
        unfinished: list[bytes] = []
        async with aclosing(output):
            async for block in output:
                unfinished.append(block)
                if end in block:
                    *records, rest = b"".join(unfinished).split(end)
                    unfinished = [rest]
                    yield records


def _logged(oid: bytes, seconds: bytes, message: bytes) -> LoggedCommit:
    return LoggedCommit(oid.decode(), read_seconds(seconds), message)
