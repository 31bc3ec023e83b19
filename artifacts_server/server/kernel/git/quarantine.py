"""A received pack, checked by git in a folder of its own before any repo holds it."""

import re
from contextlib import aclosing, closing
from pathlib import Path

from artifacts_server.common.concurrency import in_thread, opened_in_thread
from artifacts_server.errors import InvalidInput, Refusal, TooLarge, Unavailable
from artifacts_server.server.kernel.git.graph import with_objects_of
from artifacts_server.server.kernel.git.pack_reader import PackReader
from artifacts_server.server.kernel.git.packs import (
    HEADER,
    SMALL_PACK_BYTES,
    SMALL_PACK_OBJECTS,
    PackedObject,
    PackFiles,
    SmallPack,
    count_objects,
)
from artifacts_server.server.kernel.git.program import Git, GitFailed
from artifacts_server.server.kernel.settings import Settings

# Old tools wrote these into real histories. They are misspelled names, dates, modes and submodule ids;
# everything that could harm a checkout (".git" entries, "..", duplicates, .gitmodules) stays an error.
HARMLESS_FSCK_FINDINGS = (
    "badDate",
    "badDateOverflow",
    "badEmail",
    "badFilemode",
    "badName",
    "badTagName",
    "badTimezone",
    "missingEmail",
    "missingNameBeforeEmail",
    "missingSpaceBeforeDate",
    "missingSpaceBeforeEmail",
    "missingTaggerEntry",
    "multipleAuthors",
    "nulInCommit",
    "nullSha1",
    "zeroPaddedDate",
    "zeroPaddedFilemode",
)


_STRICT = "--strict=" + ",".join(f"{check}=ignore" for check in HARMLESS_FSCK_FINDINGS)
_INDEX_BYTES_PER_OBJECT = 80
_LEAST_ALLOCATION = 16 << 20


class MissingObjects(InvalidInput):
    pass


def object_count(header: bytes, settings: Settings) -> int:
    if len(header) < HEADER.size or not header.startswith(b"PACK"):
        raise InvalidInput("the push has no valid pack")
    return check_object_count(count_objects(header), settings)


def check_object_count(count: int, settings: Settings) -> int:
    if count > settings.max_push_objects:
        raise TooLarge(
            f"the pack has more than the limit of {settings.max_push_objects:,} objects "
            "(ARTIFACTS_MAX_PUSH_OBJECTS)"
        )
    return count


def allocation_cap(count: int, settings: Settings) -> dict[str, str]:
    """Makes the environment that caps git's allocations.

    Git allocates each object whole, so this refuses a bomb by its header, before it inflates.
    """
    cap = max(settings.max_file_bytes + 1, count * _INDEX_BYTES_PER_OBJECT, _LEAST_ALLOCATION)
    return {"GIT_ALLOC_LIMIT": str(cap)}


def explain(failure: GitFailed, settings: Settings) -> Refusal | None:
    """Explains why git could not index a pack, or returns None if that is plain damage."""
    complaint = str(failure)
    if "over limit" in complaint:
        return _file_too_large(settings)
    if re.search("No space left|Disk quota|File too large|Out of diskspace", complaint):
        return Unavailable("the server's disk is full")
    if "did not receive expected object" in complaint or "unresolved delta" in complaint:
        return MissingObjects(f"missing necessary objects: {complaint}")
    return None


def _file_too_large(settings: Settings) -> TooLarge:
    return TooLarge.over("a file in the pack", settings.max_file_bytes, "MAX_FILE_BYTES")


def files_in(quarantine: Path) -> PackFiles:
    return PackFiles(quarantine / "pack" / "pack-incoming.pack")


class Quarantine:
    """A folder in which git sees a pack's objects with the repo's. The repo sees nothing of the pack."""

    def __init__(self, git: Git, repo: Path, folder: Path, settings: Settings) -> None:
        self._git = git
        self._repo = repo
        self._settings = settings
        self._files = files_in(folder)
        self._alone = {"GIT_OBJECT_DIRECTORY": str(folder)}
        self._joined = with_objects_of(folder)

    async def admit(self, received: Path, count: int) -> SmallPack | PackFiles:
        """Checks every object, and that everything they name exists. It completes a thin pack."""
        await self._index(received, count)
        inflated = await self._inflated_size()
        if count <= SMALL_PACK_OBJECTS and inflated <= SMALL_PACK_BYTES:
            small = await in_thread(self._as_small_pack)
            if len(small.data) <= SMALL_PACK_BYTES:
                return small
        return self._files

    async def admit_packed(self, files: PackFiles) -> SmallPack | PackFiles | None:
        """Admits a pack that the server's own git made, or returns None if it is empty."""
        count = check_object_count(await in_thread(files.count_objects), self._settings)
        return await self.admit(files.pack, count) if count else None

    def empty(self) -> None:
        self._files.pack.unlink(missing_ok=True)
        self._files.idx.unlink(missing_ok=True)

    async def _index(self, received: Path, count: int) -> None:
        await in_thread(self._files.pack.parent.mkdir, exist_ok=True)
        try:
            async with opened_in_thread(lambda: received.open("rb")) as pack:
                await self._git.run(
                    self._repo,
                    *("index-pack", "--stdin", "--fix-thin", _STRICT, str(self._files.pack)),
                    stdin=pack,
                    env={**self._joined, **allocation_cap(count, self._settings)},
                    config={"core.bigFileThreshold": str(1 << 62)},
                )
        except GitFailed as failure:
            raise explain(failure, self._settings) or InvalidInput(
                f"the pack is not valid: {failure}"
            ) from None

    async def _inflated_size(self) -> int:
        arguments = (
            "cat-file",
            "--batch-all-objects",
            "--unordered",
            "--buffer",
            "--batch-check=%(objectsize)",
        )
        total, unfinished = 0, b""
        async with aclosing(self._git.stream(self._repo, *arguments, env=self._alone)) as output:
            async for block in output:
                *lines, unfinished = (unfinished + block).split(b"\n")
                sizes = list(map(int, lines))
                if max(sizes, default=0) > self._settings.max_file_bytes:
                    raise _file_too_large(self._settings)
                total += sum(sizes)
        return total

    def _as_small_pack(self) -> SmallPack:
        with closing(PackReader(self._files)) as reader:
            return SmallPack.from_objects(
                PackedObject.from_object(found) for oid in reader.ids() if (found := reader.read(oid))
            )
