"""The reads that git does for us: diffs, searches, archives and large files."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from contextlib import aclosing, asynccontextmanager, closing, suppress
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from artifacts_server.common.concurrency import in_thread, opened_in_thread
from artifacts_server.errors import InvalidInput, NotFound, NotMergeable, TooLarge, Unavailable, pointing_at
from artifacts_server.server.kernel.auth.access import Address
from artifacts_server.server.kernel.catalog import lfs, shallow
from artifacts_server.server.kernel.catalog.repos import Repo
from artifacts_server.server.kernel.catalog.transaction import Transaction
from artifacts_server.server.kernel.git import lfs_pointers, paths
from artifacts_server.server.kernel.git.graph import with_objects_of_repo
from artifacts_server.server.kernel.git.objects import EMPTY_TREE, ZERO_ID, TreeEntry
from artifacts_server.server.kernel.git.paths import TreePath
from artifacts_server.server.kernel.git.queries import FileChange, Queries
from artifacts_server.server.kernel.git.refs import name_from_text, name_to_text
from artifacts_server.server.kernel.read import content, lfs_archives
from artifacts_server.server.kernel.read.content import Blob, Contents
from artifacts_server.server.kernel.storage.bare import bare_folder
from artifacts_server.server.kernel.storage.object_reader import ObjectReader
from artifacts_server.server.kernel.storage.opening import Storage
from artifacts_server.server.kernel.storage.pack_store import LfsFolder
from artifacts_server.wire import content as wire
from artifacts_server.wire import name_rules
from artifacts_server.wire.base import commit_datetime

Chooser = Callable[[list[wire.ChangedFile]], Awaitable[list[str]]]
_STATUSES: dict[str, Any] = {"A": "added", "D": "deleted", "R": "renamed"}


class Joined(NamedTuple):
    path: Path
    env: dict[str, str]


def source_of(tx: Transaction, address: Address, name: str | None) -> Repo:
    """Finds the named repo of the namespace, which the caller must be able to read, or else its own."""
    if name is None:
        return address.get(tx)
    namespace, _, own = name.rpartition("/")
    checked = name_rules.check_repo(
        own if namespace.lower() == address.namespace.lower() else name, "/source_repo"
    )
    with pointing_at("/source_repo"):
        return address._replace(name=checked).get(tx)


@asynccontextmanager
async def joined_repos(storage: Storage, repo: Repo, other: Repo) -> AsyncIterator[Joined]:
    """Opens a bare repo, with the environment in which git sees another repo's objects too."""
    async with storage.bare.open(repo) as folder:
        if other.id == repo.id:
            yield Joined(folder.path, {})
            return
        async with storage.bare.open(other) as second, storage.folder.workspace() as workspace:
            roots = await storage.catalog.read(
                lambda tx: _shallow_roots(tx, storage, repo, other) | _shallow_roots(tx, storage, other, repo)
            )
            await in_thread(bare_folder.set_shallow_roots, workspace, sorted(roots))
            cut = {"GIT_SHALLOW_FILE": str(workspace / "shallow")}
            yield Joined(folder.path, with_objects_of_repo(second.path) | cut)


def _shallow_roots(tx: Transaction, storage: Storage, repo: Repo, other: Repo) -> set[str]:
    """Finds the commits at which a repo's history is cut, and where the other's does not go on."""
    also_cut = set(shallow.roots(tx, other.id))
    with ObjectReader(tx, storage.packs, other.id) as reader:
        return {root for root in shallow.roots(tx, repo.id) if root in also_cut or not reader.describe(root)}


@asynccontextmanager
async def queries(
    storage: Storage, repo: Repo, what: str, seconds: float, other: Repo | None = None
) -> AsyncIterator[Queries]:
    try:
        async with joined_repos(storage, repo, other or repo) as both, asyncio.timeout(seconds):
            yield Queries(storage.git, *both)
    except TimeoutError:
        raise TooLarge(
            f"the {what} took more than the limit of {seconds:g} s (ARTIFACTS_QUERY_SECONDS)"
            + ": give it a path" * (what not in ("log", "blame"))
        ) from None


async def diff(
    storage: Storage, address: Address, query: wire.ReadDiff, seconds: float, choose: Chooser | None = None
) -> wire.Diff:
    """Compares two commits. `choose` says which of the changed files the patch is to hold."""
    path = paths.split(query.path)

    def ends(contents: Contents) -> tuple[Repo, Repo, str | None, str]:
        source = source_of(contents.tx, address, query.source_repo)
        with Contents(contents.tx, storage.packs, source) as theirs:
            new = theirs.commit_id(query.to, "/to")
            base = query.base or ("HEAD" if query.source_repo or query.merge_base else None)
            old = contents.commit_id(base, "/from") if base else contents.find_commit(f"{new}^")
            if not (theirs.entry(new, path) or (old and contents.entry(old, path))):
                raise NotFound("Path not found", pointer="/path")
        return contents.repo, source, old, new

    repo, source, old, new = await content.read(storage, address.get, ends)
    async with queries(storage, repo, "diff", seconds, source) as git:
        if query.merge_base and not (old := old and await git.merge_base(old, new)):
            raise NotMergeable("those two have no commit in common", pointer="/merge_base")
        return await compare(git, old, new, query, choose)


async def compare(
    git: Queries, old: str | None, new: str, query: wire.ReadDiff, choose: Chooser | None
) -> wire.Diff:
    """Diffs two commits or trees. With `choose`, which is for a page, a path also finds its other name."""
    path, compared = paths.split(query.path), (old or EMPTY_TREE.id, new)
    changes = await git.changes(*compared, path)
    if choose and path and [each.letter for each in changes] in (["A"], ["D"]):
        with suppress(TooLarge):
            named = changes[0].path
            changes = [
                each for each in await git.changes(*compared, ()) if named in (each.path, each.old_path)
            ]
    files = await in_thread(lambda: [_changed_file(change) for change in changes])
    wanted = [*map(paths.split, await choose(files))] if choose else [path] * query.patch
    patch, truncated = await git.patch(*compared, wanted, query.context) if wanted else (None, False)
    return wire.Diff(
        from_hash=old,
        to_hash=new,
        files=files,
        patch=None if patch is None else patch.decode("utf-8", "backslashreplace"),
        truncated=truncated,
    )


async def blob_patch(
    storage: Storage, old: tuple[Repo, str], new: tuple[Repo, str], context: int, seconds: float
) -> tuple[str, bool]:
    """Compares two blobs, each given with its repo. Returns the hunks, and whether they were cut short."""
    async with queries(storage, old[0], "diff", seconds, new[0]) as git:
        patch, is_cut = await git.blob_patch(old[1], new[1], context)
    return patch[patch.find(b"\n@@") + 1 :].decode("utf-8", "backslashreplace"), is_cut


def _changed_file(change: FileChange) -> wire.ChangedFile:
    return wire.ChangedFile(
        path=name_to_text(change.path),
        status=_STATUSES.get(change.letter, "modified"),
        old_path=name_to_text(change.old_path) if change.old_path else None,
        old_hash=None if change.old_id == ZERO_ID else change.old_id,
        new_hash=None if change.new_id == ZERO_ID else change.new_id,
        additions=change.additions,
        deletions=change.deletions,
    )


async def grep(storage: Storage, address: Address, query: wire.Grep, seconds: float) -> wire.GrepResult:
    path = paths.split(query.path)
    if ".." in query.include.split("/"):
        raise InvalidInput("Invalid include: it cannot hold '..'", pointer="/include")
    repo, commit, entry = await locate(storage, address, query.ref, path)
    query.include = query.include if entry.is_folder else ""
    matches: list[wire.GrepMatch] = []
    async with queries(storage, repo, "search", seconds) as git:
        options = query.model_dump(include={"include", "fixed", "ignore_case"})
        async with aclosing(git.grep(commit, query.pattern, path, **options)) as found:
            async for file, line, text in found:
                if len(matches) == query.limit:
                    return wire.GrepResult(hash=commit, matches=matches, truncated=True)
                shown = text.removesuffix(b"\r").decode("utf-8", "replace")
                matches.append(wire.GrepMatch(path=name_to_text(file), line=line, text=shown))
    return wire.GrepResult(hash=commit, matches=matches, truncated=False)


async def date_entries(
    storage: Storage, address: Address, revision: str, listing: wire.TreeListing, seconds: float
) -> None:
    """Sets each entry's `modified` to the time of the last commit that changed it."""
    repo, commit, _ = await locate(storage, address, revision, ())
    entries = {name_from_text(entry.path): entry for entry in listing.entries}
    async with queries(storage, repo, "search for dates", seconds) as git:
        found = await git.last_changes(commit, paths.split(listing.path), set(entries))
    for path, changed_at in found.items():
        entries[path].modified = commit_datetime(changed_at)


async def locate(
    storage: Storage, address: Address, revision: str, path: TreePath
) -> tuple[Repo, str, TreeEntry]:
    """Finds the repo, the commit that a revision names, and that commit's entry at `path`."""

    def find(contents: Contents) -> tuple[Repo, str, TreeEntry]:
        commit = contents.commit_id(revision)
        if not (entry := contents.entry(commit, path)):
            raise NotFound("Path not found", pointer="/path")
        return contents.repo, commit, entry

    return await content.read(storage, address.get, find)


async def archive(
    storage: Storage, repo: Repo, commit: str, query: wire.ReadArchive, tell: Callable[[str], None]
) -> AsyncGenerator[bytes, None]:
    """Gives the blocks of a commit's archive, with LFS files in place of their pointers."""
    prefix = b"/".join(paths.split(query.prefix))
    if prefix and (problem := name_rules.path_problem(prefix)):
        raise InvalidInput(f"Invalid prefix: {problem}", pointer="/prefix")
    async with storage.bare.open(repo) as folder:
        oids = await lfs_pointers.reached(storage.git, folder.path, [f"{commit}^{{tree}}"], None)
    held = await storage.catalog.read(lambda tx: lfs.held(tx, repo.id, oids))
    if lacking := len(oids) - len(held):
        tell(f"The repo lacks {lacking:,} of the commit's LFS objects, so the archive has their pointers")

    async def from_git(kind: str) -> AsyncGenerator[bytes, None]:
        async with storage.bare.open(repo) as folder:
            git = Queries(storage.git, folder.path)
            output = git.archive(commit, kind, paths.split(query.path), prefix and prefix + b"/")
            async with aclosing(output):
                async for block in output:
                    yield block

    async def with_lfs_files() -> AsyncGenerator[bytes, None]:
        async with storage.folder.workspace() as workspace:
            tar = workspace / "pointers.tar"
            async with opened_in_thread(lambda: tar.open("wb")) as file, aclosing(from_git("tar")) as output:
                async for block in output:
                    await in_thread(file.write, block)
            converted = partial(lfs_archives.converted, tar, query.format, held, storage.packs.lfs)
            async with opened_in_thread(lambda: closing(converted())) as blocks:
                while (made := await in_thread(next, filter(None, blocks), None)) is not None:
                    yield made

    return with_lfs_files() if held else storage.spool.ahead(from_git(query.format))


def blob_bytes(storage: Storage, blob: Blob, start: int, stop: int) -> AsyncGenerator[bytes, None]:
    blocks = _blob_bytes(storage, blob, start, stop)
    return blocks if blob.body is not None or blob.lfs_file else storage.spool.ahead(blocks)


async def _blob_bytes(storage: Storage, blob: Blob, start: int, stop: int) -> AsyncGenerator[bytes, None]:
    if blob.body is not None:
        yield blob.body[start:stop]
        return
    if blob.lfs_file:
        step = storage.packs.lfs.block_bytes
        for position in range(start, min(stop, blob.size), step):
            yield await in_thread(_lfs_block, storage, blob, position, min(position + step, stop, blob.size))
        return
    position = 0
    async with (
        storage.bare.open(blob.repo) as folder,
        aclosing(Queries(storage.git, folder.path).blob(blob.id)) as output,
    ):
        async for block in output:
            if wanted := block[max(0, start - position) : stop - position]:
                yield wanted
            position += len(block)
            if position >= stop:
                return


def _lfs_block(storage: Storage, blob: Blob, start: int, stop: int) -> bytes:
    assert blob.lfs_file
    with suppress(FileNotFoundError):
        if len(block := storage.packs.lfs.read(blob.lfs_file, start, stop)) == stop - start:
            return block
    raise _lost(blob)


def open_lfs(store: LfsFolder, blob: Blob) -> BinaryIO:
    assert blob.lfs_file
    with suppress(FileNotFoundError):
        if (file := store.folder / blob.lfs_file).stat().st_size == blob.size:
            return file.open("rb", buffering=0)
    raise _lost(blob)


def _lost(blob: Blob) -> Unavailable:
    return Unavailable(
        f"the LFS object {blob.id} was just purged, or its file is damaged: see `artifacts check`"
    )


async def blob_start(storage: Storage, blob: Blob, length: int) -> bytes:
    async with aclosing(_blob_bytes(storage, blob, 0, length)) as blocks:
        return b"".join([block async for block in blocks])
