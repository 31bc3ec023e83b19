"""Questions about a repo's history, answered by git."""

from collections.abc import AsyncGenerator, Iterable, Sequence
from contextlib import aclosing
from pathlib import Path
from typing import NamedTuple

from artifacts_server.git.objects import Kind
from artifacts_server.git.program import Git, GitFailed


class Tip(NamedTuple):
    kind: Kind
    peeled: str | None


class LoggedCommit(NamedTuple):
    id: str
    seconds: int
    message: bytes


def with_objects_of(quarantine: Path) -> dict[str, str]:
    """The environment in which git sees a quarantine's objects beside the repo's own."""
    return {"GIT_OBJECT_DIRECTORY": str(quarantine), "GIT_ALTERNATE_OBJECT_DIRECTORIES": "objects"}


def _range(tips: Iterable[str], hidden: Iterable[str]) -> bytes:
    return "".join([*(f"{oid}\n" for oid in tips), *(f"^{oid}\n" for oid in hidden)]).encode()


class Graph:
    def __init__(self, git: Git, repo: Path, quarantine: Path | None = None) -> None:
        self._git = git
        self.repo = repo
        self._env = with_objects_of(quarantine) if quarantine else {}

    async def tips(self, ids: Iterable[str]) -> dict[str, Tip]:
        """Those of `ids` that exist."""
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
        try:
            await self._git.run(self.repo, "merge-base", "--is-ancestor", old, new, env=self._env)
        except GitFailed:
            return False
        return True

    async def skip_first_parents(self, start: str, count: int) -> str | None:
        arguments = ("rev-list", "--first-parent", f"--skip={count}", "--max-count=1", start)
        return (await self._git.run(self.repo, *arguments, env=self._env)).decode().strip() or None

    async def first_parents(self, start: str) -> list[str]:
        return await self._listed([start], [], "--first-parent")

    async def parents_first(self, tips: Sequence[str]) -> list[str]:
        return await self._listed(tips, [], "--topo-order", "--reverse")

    async def only_reachable_from(self, tips: Sequence[str], hidden: Iterable[str]) -> list[str]:
        """The commits that `tips` reach and `hidden` do not."""
        return await self._listed(tips, hidden)

    async def _listed(self, tips: Sequence[str], hidden: Iterable[str], *options: str) -> list[str]:
        if not tips:
            return []
        output = await self._git.run(
            self.repo, "rev-list", *options, "--stdin", stdin=_range(tips, hidden), env=self._env
        )
        return output.decode().split()

    async def mentioning(
        self, text: str, tips: Sequence[str], hidden: Iterable[str]
    ) -> AsyncGenerator[list[LoggedCommit], None]:
        """Those of the same commits whose message holds `text`, parents first, a few at a time."""
        if not tips:
            return
        arguments = ("log", "--stdin", "--reverse", "--date-order", "-z", "--format=%H %ct %B")
        search = ("--fixed-strings", "--regexp-ignore-case", f"--grep={text}")
        output = self._git.stream(self.repo, *arguments, *search, stdin=_range(tips, hidden), env=self._env)
        unfinished: list[bytes] = []
        async with aclosing(output):
            async for block in output:
                unfinished.append(block)
                if b"\0" in block:
                    *records, rest = b"".join(unfinished).split(b"\0")
                    unfinished = [rest]
                    yield [_logged(*record.split(b" ", 2)) for record in records]


def _logged(oid: bytes, seconds: bytes, message: bytes) -> LoggedCommit:
    return LoggedCommit(oid.decode(), int(seconds) if seconds.isdigit() else 0, message)
