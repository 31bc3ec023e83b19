"""Finding the LFS pointers in some history."""

from collections.abc import Iterable, Mapping
from contextlib import aclosing
from pathlib import Path
from tempfile import TemporaryFile

from artifacts_server.common.concurrency import in_thread, opened_in_thread
from artifacts_server.git.program import Git
from artifacts_server.wire import lfs

_SMALL_BLOBS = (
    *("rev-list", "--objects", "--no-object-names", "--stdin", "--filter-provided-objects"),
    *("--filter=object:type=blob", f"--filter=blob:limit={lfs.POINTER_BYTES}"),
)


async def reached(
    git: Git, repo: Path, revisions: Iterable[str], workspace: Path, env: Mapping[str, str] = {}
) -> dict[str, int]:
    """The oids that they point at, each with its stated size."""
    return dict((await by_blob(git, repo, revisions, workspace, env)).values())


async def by_blob(
    git: Git, repo: Path, revisions: Iterable[str], workspace: Path, env: Mapping[str, str] = {}
) -> dict[str, lfs.Pointer]:
    found: dict[str, lfs.Pointer] = {}
    if not (asked := "".join(f"{each}\n" for each in revisions).encode()):
        return found
    async with opened_in_thread(lambda: TemporaryFile(dir=workspace)) as ids:
        async with aclosing(git.stream(repo, *_SMALL_BLOBS, stdin=asked, env=env)) as listed:
            async for block in listed:
                await in_thread(ids.write, block)
        await in_thread(ids.seek, 0)
        unread = b""
        async with aclosing(git.stream(repo, "cat-file", "--buffer", "--batch", stdin=ids, env=env)) as blobs:
            async for block in blobs:
                unread = await in_thread(_read_whole_blobs, unread + block, found)
    return found


def _read_whole_blobs(output: bytes, found: dict[str, lfs.Pointer]) -> bytes:
    """Returns the rest."""
    position = 0
    while (start := output.find(b"\n", position) + 1) > 0:
        name, _, size = output[position:start].split()
        if (end := start + int(size)) >= len(output):
            break
        if pointer := lfs.read_pointer(output[start:end]):
            found[name.decode()] = pointer
        position = end + 1
    return output[position:]
