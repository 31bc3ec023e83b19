"""A git push, from its pack's first byte to the commit point."""

from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from functools import partial
from graphlib import TopologicalSorter
from pathlib import Path
from typing import NamedTuple

from artifacts_server.common.concurrency import in_thread
from artifacts_server.errors import InvalidInput, TooLarge
from artifacts_server.server.kernel.auth import access
from artifacts_server.server.kernel.auth.access import Destination
from artifacts_server.server.kernel.catalog import lfs, repos, shallow
from artifacts_server.server.kernel.catalog.transaction import Transaction
from artifacts_server.server.kernel.change import Change, ObjectsGone, Outdated, RefsRefused
from artifacts_server.server.kernel.git import lfs_pointers, plain_packs, refs
from artifacts_server.server.kernel.git.graph import LoggedCommit
from artifacts_server.server.kernel.git.objects import GitObject, Kind, read_commit
from artifacts_server.server.kernel.git.packs import (
    HEADER,
    SMALL_PACK_BYTES,
    PackFiles,
    SmallPack,
    fits_small_pack,
)
from artifacts_server.server.kernel.git.plain_packs import NotPlain, PlainObject
from artifacts_server.server.kernel.git.quarantine import MissingObjects, Quarantine, object_count
from artifacts_server.server.kernel.git.refs import RefUpdate
from artifacts_server.server.kernel.git.requests import ByteStream, PushRequest
from artifacts_server.server.kernel.settings import Settings
from artifacts_server.server.kernel.storage.object_reader import ObjectReader
from artifacts_server.server.kernel.storage.opening import Storage
from artifacts_server.server.kernel.write.commit_point import CommitPoint
from artifacts_server.server.kernel.write.ref_changes import RefChanges, RefRequest, bare_repo
from artifacts_server.server.kernel.write.spooling import spool
from artifacts_server.wire.lfs import read_pointer

# Below this many inflated bytes, handing a pack to a thread costs more than checking it.
CHECKED_ON_LOOP_BYTES = 16 << 10
_CUT_HISTORY = "This repo's history is cut short: if your branch starts before the cut, rebase it"


class SmallPushes:
    """The fast path for a small push to one branch, which is checked in process without git."""

    def __init__(self, storage: Storage, settings: Settings, commit_point: CommitPoint) -> None:
        self._catalog, self._packs, self._settings = storage.catalog, storage.packs, settings
        self._commit_point = commit_point

    async def attempt(self, destination: Destination, request: PushRequest, pack: bytes) -> bool:
        """Lands a push if it can, and says so. Otherwise nothing has changed, and git must check it."""
        [update, *others] = request.updates
        if others or not update.name.startswith(refs.BRANCHES) or refs.name_problem(update.name):
            return False

        def with_stored_objects(tx: Transaction) -> Change:
            repo = destination.repo and access.latest(tx, destination.repo)
            with ObjectReader(tx, self._packs, repo.id if repo else "") as stored:
                change = self._plan(destination, update, pack, SMALL_PACK_BYTES, stored, request.pointed_at)
            return change._replace(generation=repo.generation if repo else None)

        try:
            try:
                change = self._plan(
                    destination, update, pack, CHECKED_ON_LOOP_BYTES, None, request.pointed_at
                )
            except NotPlain:
                change = await self._catalog.read(with_stored_objects)
            with suppress(Outdated):  # Somebody has the repo's lock, so this waits in line for it.
                return bool(await self._commit_point.submit(change._replace(yields=True)))
            async with self._catalog.locks.hold(destination.key):
                await self._commit_point.submit(change)
        except (NotPlain, Outdated, RefsRefused):
            return False
        return True

    def _plan(
        self,
        destination: Destination,
        update: RefUpdate,
        pack: bytes,
        room: int,
        stored: ObjectReader | None,
        pointed_at: set[str],
    ) -> Change:
        objects = _checked(pack, min(room, self._settings.max_file_bytes), update, stored)
        packed = [each.packed for each in objects.values()]
        if len(objects) > self._settings.max_push_objects or not fits_small_pack(packed):
            raise NotPlain
        pointers = (
            read_pointer(each.source.body) for each in objects.values() if each.source.kind == Kind.BLOB
        )
        pointed_at.update(each.oid for each in pointers if each)
        entries = self._commit_point.readers.entries_of(_commits_on_top(objects, update))
        return Change(destination, [update], [update.name], [SmallPack.from_objects(packed)], entries)


def _checked(
    pack: bytes, room: int, update: RefUpdate, stored: ObjectReader | None
) -> dict[str, PlainObject]:
    """Reads a pack's objects, and requires all that they name to exist and to be of the right kind."""

    def find_base(oid: str, most: int) -> GitObject | None:
        info = stored and stored.describe(oid)
        return stored.find(oid) if stored and info and info.size <= most else None

    objects = plain_packs.read(pack, room, find_base)
    needs = {need for each in objects.values() for need in each.needs}
    if not update.creates:  # It exists if the swap finds the branch there.
        needs.discard((update.old, Kind.COMMIT))
    for oid, kind in needs:
        found = objects[oid].source if oid in objects else stored and stored.describe(oid)
        if not found or found.kind != kind:
            raise NotPlain
    return objects


def _commits_on_top(objects: Mapping[str, PlainObject], update: RefUpdate) -> list[LoggedCommit]:
    """Lists the pushed commits, parents first.

    They must lead back to the old tip alone, so that the repo gains just these and loses none.
    """
    parents: dict[str, list[str]] = {}
    waiting = [update.new]
    while waiting:
        oid = waiting.pop()
        if oid in objects and objects[oid].source.kind == Kind.COMMIT:
            if oid not in parents:
                parents[oid] = [parent for parent, _ in objects[oid].needs[1:]]
                waiting += parents[oid]
        elif oid != update.old:
            raise NotPlain
    if not parents or not (update.creates or any(update.old in each for each in parents.values())):
        raise NotPlain
    order = TopologicalSorter(parents).static_order() if len(parents) > 1 else parents
    commits = {oid: read_commit(objects[oid].source.body) for oid in order if oid in parents}
    return [LoggedCommit(oid, commit.committer.seconds, commit.message) for oid, commit in commits.items()]


class Received(NamedTuple):
    workspace: Path
    object_count: int

    @property
    def file(self) -> Path:
        return self.workspace / "received"


class Pushes:
    def __init__(
        self, storage: Storage, settings: Settings, small: SmallPushes, ref_changes: RefChanges
    ) -> None:
        self._storage, self._settings, self._small, self._ref_changes = storage, settings, small, ref_changes

    async def try_small(
        self, destination: Destination, request: PushRequest, body: ByteStream
    ) -> bytes | None:
        """Tries the fast path. Returns None if the push landed, or else the pack's start for `receive`."""
        limit = min(SMALL_PACK_BYTES, self._settings.max_push_bytes)
        start = await body.read(max(limit + 1, HEADER.size))
        return (
            None if len(start) <= limit and await self._small.attempt(destination, request, start) else start
        )

    @asynccontextmanager
    async def receive(self, request: PushRequest, start: bytes, rest: ByteStream) -> AsyncIterator[Received]:
        """Takes the whole pack to disk first, so that a slow client holds no git process."""
        async with self._storage.folder.workspace() as workspace:
            if all(update.deletes for update in request.updates):
                yield Received(workspace, 0)
                return
            received = Received(workspace, object_count(start, self._settings))
            limit = self._settings.max_push_bytes
            await spool(start, rest, received.file, limit, TooLarge.over("the push", limit, "MAX_PUSH_BYTES"))
            yield received

    async def apply(
        self, destination: Destination, request: PushRequest, received: Received
    ) -> dict[bytes, str]:
        """Checks and lands a received push, and returns why refs were refused. The others are durable."""
        repo, is_again = destination.repo, False
        while True:
            if repo:
                repo = await self._storage.catalog.read_briefly(partial(access.latest, repo=repo))
            async with bare_repo(self._storage, repo) as path:
                quarantine = Quarantine(self._storage.git, path, received.workspace, self._settings)
                try:
                    pack = await _admit(quarantine, request, received)
                except MissingObjects as missing:
                    if is_again:
                        raise ObjectsGone from None
                    if repo and await self._is_cut_short(repo.id):
                        raise InvalidInput(f"{missing}. {_CUT_HISTORY}") from None
                    raise
                request.pointed_at.update(await self._pointed_at(pack, received.workspace, path))
            generation = repo.generation if repo else None
            try:
                refused = await self._ref_changes.apply(
                    RefRequest(
                        destination, request.updates, request.atomic, pack, received.workspace, generation
                    )
                )
            except ObjectsGone:  # The pack may rely on what a collection or a purge has taken since.
                await in_thread(quarantine.empty)
                is_again = True
            else:
                return {name: str(refusal) for name, refusal in refused.items()}

    async def _pointed_at(self, pack: SmallPack | PackFiles | None, quarantine: Path, repo: Path) -> set[str]:
        if isinstance(pack, PackFiles):
            return await lfs_pointers.in_quarantine(self._storage.git, repo, quarantine)
        return await in_thread(lfs_pointers.among, pack.objects()) if pack else set()

    async def warning(self, destination: Destination, request: PushRequest) -> bytes:
        """Warns of pointers whose LFS objects the repo lacks. A mirror may yet send those."""

        def lacking(tx: Transaction) -> set[str]:
            repo = destination.repo or repos.by_name(tx, *destination.address[1:])
            return request.pointed_at - lfs.held(tx, repo.id if repo else "", request.pointed_at).keys()

        if not request.pointed_at or not (oids := await self._storage.catalog.read(lacking)):
            return b""
        return request.warning(
            f"{len(oids):,} LFS objects are missing, such as {min(oids)[:12]}, so a checkout will fail. "
            "Send them with 'git lfs push --all REMOTE'"
        )

    async def _is_cut_short(self, repo_id: str) -> bool:
        return bool(await self._storage.catalog.read(lambda tx: shallow.roots(tx, repo_id)))


async def _admit(
    quarantine: Quarantine, request: PushRequest, received: Received
) -> SmallPack | PackFiles | None:
    if not received.object_count:
        return None
    try:
        return await quarantine.admit(received.file, received.object_count)
    except MissingObjects:
        if request.from_shallow_clone:
            raise InvalidInput(
                "shallow update not allowed: this repo lacks the history behind your shallow clone; "
                "run 'git fetch --unshallow' first"
            ) from None
        raise
