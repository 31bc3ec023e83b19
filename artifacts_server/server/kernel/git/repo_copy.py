"""A whole repo as one pack of just what its refs reach."""

from collections.abc import Iterable, Mapping
from contextlib import aclosing
from pathlib import Path
from typing import NamedTuple

from artifacts_server.common.concurrency import in_thread, opened_in_thread
from artifacts_server.errors import InvalidInput
from artifacts_server.server.kernel.git.objects import ZERO_ID
from artifacts_server.server.kernel.git.packs import PackFiles
from artifacts_server.server.kernel.git.program import Git
from artifacts_server.server.kernel.git.refs import BRANCHES, Ref


class Copy(NamedTuple):
    pack: PackFiles
    """The pack, which has not been checked yet."""
    refs: list[Ref]
    head: bytes | None
    shallow: list[str]


async def copy_folder(git: Git, folder: Path, workspace: Path) -> Copy:
    """Copies the repo in `folder`: its refs, its head, and one pack of what they reach."""
    listing = await git.run(folder, "for-each-ref", "--format=%(refname) %(objectname)")
    refs = [Ref(name, oid.decode()) for name, oid in (line.split(b" ") for line in listing.splitlines())]
    if any(len(ref.target) != len(ZERO_ID) for ref in refs):
        raise InvalidInput("it is a SHA-256 repo, and only SHA-1 is supported")
    pack = await pack_of(git, folder, [ref.target for ref in refs], workspace)
    branch = (await git.run(folder, "branch", "--show-current")).strip()
    return Copy(pack, refs, BRANCHES + branch if branch else None, await in_thread(_shallow_roots, folder))


async def pack_of(
    git: Git, repo: Path, tips: Iterable[str], workspace: Path, env: Mapping[str, str] = {}
) -> PackFiles:
    """Packs all that `tips` reach into a file in `workspace`."""
    # Git writes to standard output: given a file's name, it would first write inside the repo.
    files = PackFiles(workspace / "whole.pack")
    arguments = ("pack-objects", "--revs", "--stdout", "--delta-base-offset", "--quiet")
    output = git.stream(repo, *arguments, stdin="".join(f"{tip}\n" for tip in tips).encode(), env=env)
    async with opened_in_thread(lambda: files.pack.open("wb")) as file, aclosing(output):
        async for block in output:
            await in_thread(file.write, block)
    return files


def _shallow_roots(folder: Path) -> list[str]:
    roots = folder / "shallow"
    return roots.read_text().split() if roots.exists() else []
