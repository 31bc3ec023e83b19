"""What a rewrite does to a repo's LFS objects."""

import hashlib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

from artifacts_server.common.concurrency import in_thread
from artifacts_server.server.features.forgetting.scrubbing import Scrubber
from artifacts_server.server.kernel.catalog import lfs
from artifacts_server.server.kernel.catalog.lfs import LfsObject
from artifacts_server.server.kernel.catalog.repos import Repo
from artifacts_server.server.kernel.git import lfs_pointers
from artifacts_server.server.kernel.git.program import Git
from artifacts_server.server.kernel.git.refs import Ref
from artifacts_server.server.kernel.repos.imports import Checked
from artifacts_server.server.kernel.storage.opening import Storage
from artifacts_server.server.kernel.storage.pack_store import LfsStore


class Successor(NamedTuple):
    """An object's bytes without the purged text."""

    oid: str
    size: int
    file: Path


async def successors(
    storage: Storage, repo: Repo, scrubber: Scrubber, workspace: Path
) -> dict[str, Successor]:
    """Scrubs each LFS object that holds the text, even if no commit points at it. The keys are old oids."""
    store, found = storage.packs.lfs, {}
    for each in await storage.catalog.read(lambda tx: lfs.of_repo(tx, repo.id)):
        if await in_thread(scrubber.finder.is_in_blocks, store.blocks(each)):
            found[each.oid] = await in_thread(_scrubbed, store, each, scrubber, workspace / each.oid)
    return found


def _scrubbed(store: LfsStore, stored: LfsObject, scrubber: Scrubber, file: Path) -> Successor:
    digest = hashlib.sha256()
    with file.open("wb") as output:
        for block in scrubber.stream(store.blocks(stored)):
            digest.update(block)
            output.write(block)
        return Successor(digest.hexdigest(), output.tell(), file)


async def changes(
    git: Git,
    folder: Path,
    repo: Repo,
    refs: Iterable[Ref],
    after: Checked,
    replaced: Mapping[str, Successor],
    workspace: Path,
) -> tuple[set[str], dict[str, Path]]:
    """Returns the oids that the repo loses, and the files that it gains."""
    if not repo.lfs_size:
        return set(), {}
    old = {*(await lfs_pointers.reached(git, folder, [ref.target for ref in refs], workspace))}
    new_tips = [each.new for each in after.creations]
    kept = {*(await lfs_pointers.reached(git, after.graph.repo, new_tips, workspace))}
    return (old - kept) | {*replaced}, {each.oid: each.file for each in replaced.values() if each.oid in kept}
