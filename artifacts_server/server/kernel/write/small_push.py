"""The usual push, a few commits on top of one branch, checked with no git process."""

from collections.abc import Mapping
from contextlib import suppress
from graphlib import TopologicalSorter

from artifacts_server.server.kernel.auth import access
from artifacts_server.server.kernel.auth.access import Destination
from artifacts_server.server.kernel.catalog.transaction import Transaction
from artifacts_server.server.kernel.git import plain_packs, refs
from artifacts_server.server.kernel.git.graph import LoggedCommit
from artifacts_server.server.kernel.git.objects import GitObject, Kind, read_commit
from artifacts_server.server.kernel.git.packs import SMALL_PACK_BYTES, SmallPack, fits_small_pack
from artifacts_server.server.kernel.git.plain_packs import NotPlain, PlainObject
from artifacts_server.server.kernel.git.push_request import PushRequest
from artifacts_server.server.kernel.git.refs import RefUpdate
from artifacts_server.server.kernel.settings import Settings
from artifacts_server.server.kernel.storage.object_reader import ObjectReader
from artifacts_server.server.kernel.storage.opening import Storage
from artifacts_server.server.kernel.write.change import Change, Outdated, RefsRefused
from artifacts_server.server.kernel.write.commit_point import CommitPoint
from artifacts_server.wire.lfs import read_pointer

# Below this many inflated bytes, handing a pack to a thread costs more than checking it.
CHECKED_ON_LOOP_BYTES = 16 << 10


class SmallPushes:
    def __init__(self, storage: Storage, settings: Settings, commit_point: CommitPoint) -> None:
        self._catalog, self._packs, self._settings = storage.catalog, storage.packs, settings
        self._commit_point = commit_point

    async def attempt(self, destination: Destination, request: PushRequest, pack: bytes) -> bool:
        """True once it is durable. Otherwise nothing has changed, and git is to judge the push."""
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
        return Change(destination, [update], [update.name], [SmallPack.of(packed)], entries)


def _checked(
    pack: bytes, room: int, update: RefUpdate, stored: ObjectReader | None
) -> dict[str, PlainObject]:
    """The pack's objects, once everything that they name is known to exist and to be of its kind."""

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
    """Parents first. If they lead back to the old tip alone, the repo gains just these and loses none."""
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
