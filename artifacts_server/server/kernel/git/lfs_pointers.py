"""Finding the LFS pointers in some history."""

import re
from collections.abc import AsyncGenerator, Iterable, Mapping
from contextlib import aclosing
from pathlib import Path
from tempfile import TemporaryFile

from artifacts_server.common.concurrency import in_thread, opened_in_thread
from artifacts_server.server.kernel.git.objects import Kind
from artifacts_server.server.kernel.git.packs import PackedObject
from artifacts_server.server.kernel.git.program import Git
from artifacts_server.wire import lfs

_SMALL_BLOBS = (
    *("rev-list", "--objects", "--no-object-names", "--stdin", "--filter-provided-objects"),
    *("--filter=object:type=blob", f"--filter=blob:limit={lfs.POINTER_BYTES}"),
)
# A pointer with no extension has between 120 and 149 bytes.
_POINTER_SIZED = re.compile(rb"(?m)^(\w{40}) blob 1[2-4]\d$")


async def reached(
    git: Git, repo: Path, revisions: Iterable[str], workspace: Path | None, env: Mapping[str, str] = {}
) -> dict[str, int]:
    """Finds the oids named by the pointers that `revisions` reach, each with its stated size."""
    return dict((await by_blob(git, repo, revisions, workspace, env)).values())


async def by_blob(
    git: Git, repo: Path, revisions: Iterable[str], workspace: Path | None, env: Mapping[str, str] = {}
) -> dict[str, lfs.Pointer]:
    """Finds the pointers that `revisions` reach, keyed by the id of each one's blob."""
    if not (asked := "".join(f"{each}\n" for each in revisions).encode()):
        return {}
    return await _read(git, repo, git.stream(repo, *_SMALL_BLOBS, stdin=asked, env=env), workspace, env)


async def in_quarantine(git: Git, repo: Path, quarantine: Path) -> set[str]:
    """Gives the oids that a received pack's pointers name."""
    env = {"GIT_OBJECT_DIRECTORY": str(quarantine)}
    arguments = ("cat-file", "--batch-all-objects", "--unordered", "--buffer", "--batch-check")
    listed = await git.run(repo, *arguments, env=env)
    if not (
        ids := await in_thread(lambda: b"".join(each + b"\n" for each in _POINTER_SIZED.findall(listed)))
    ):
        return set()

    async def blocks() -> AsyncGenerator[bytes, None]:
        yield ids

    return {each.oid for each in (await _read(git, repo, blocks(), quarantine, env)).values()}


async def _read(
    git: Git,
    repo: Path,
    blob_ids: AsyncGenerator[bytes, None],
    workspace: Path | None,
    env: Mapping[str, str],
) -> dict[str, lfs.Pointer]:
    found: dict[str, lfs.Pointer] = {}
    async with opened_in_thread(lambda: TemporaryFile(dir=workspace)) as ids:
        async with aclosing(blob_ids) as listed:
            async for block in listed:
                await in_thread(ids.write, block)
        await in_thread(ids.seek, 0)
        unread = b""
        async with aclosing(git.stream(repo, "cat-file", "--buffer", "--batch", stdin=ids, env=env)) as blobs:
            async for block in blobs:
                unread = await in_thread(_read_whole_blobs, unread + block, found)
    return found


def _read_whole_blobs(output: bytes, found: dict[str, lfs.Pointer]) -> bytes:
    """Adds the pointers in `cat-file`'s output to `found`, and returns the unfinished rest."""
    position = 0
    while (start := output.find(b"\n", position) + 1) > 0:
        name, _, size = output[position:start].split()
        if (end := start + int(size)) >= len(output):
            break
        if pointer := lfs.read_pointer(output[start:end]):
            found[name.decode()] = pointer
        position = end + 1
    return output[position:]


def among(objects: Iterable[PackedObject]) -> set[str]:
    """Gives the oids that the pointers among some objects name."""
    small = (
        each
        for each in objects
        if (info := each.describe()).kind == Kind.BLOB and info.size < lfs.POINTER_BYTES
    )
    return {pointer.oid for each in small if (pointer := lfs.read_pointer(each.unpack().body))}
