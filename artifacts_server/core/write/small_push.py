"""The usual push, a few commits on top of one branch, in one transaction and with no git process."""

from collections.abc import Mapping
from graphlib import TopologicalSorter

from artifacts_server.core.auth.access import Destination
from artifacts_server.core.backend import Backend
from artifacts_server.core.write import commit_point
from artifacts_server.core.write.ref_changes import Tracker
from artifacts_server.git import plain_packs, refs
from artifacts_server.git.graph import LoggedCommit
from artifacts_server.git.objects import GitObject, Kind, read_commit
from artifacts_server.git.packs import SMALL_PACK_BYTES, SmallPack
from artifacts_server.git.plain_packs import NotPlain, PlainObject
from artifacts_server.git.push_request import PushRequest
from artifacts_server.git.refs import RefUpdate
from artifacts_server.storage.catalog.transaction import Transaction
from artifacts_server.storage.object_reader import ObjectReader


async def attempt(
    backend: Backend, destination: Destination, request: PushRequest, pack: bytes, tracker: Tracker
) -> bool:
    """True once it is durable. Otherwise nothing has changed, and git is to judge the push."""
    [update, *others], settings = request.updates, backend.settings
    if others or not update.name.startswith(refs.BRANCHES) or refs.name_problem(update.name):
        return False
    actor, room = destination.address.grant, min(SMALL_PACK_BYTES, settings.max_file_bytes)

    def commit(tx: Transaction) -> None:
        repo = destination.claim(tx, backend)
        with ObjectReader(tx, backend.packs, repo.id) as stored:
            objects = _checked(pack, room, stored)
        if len(objects) > settings.max_push_objects:
            raise NotPlain
        history = tracker()
        history.gain(_commits_on_top(objects, update))
        if commit_point.swap_refs(tx, repo, [update]):
            raise NotPlain
        commit_point.record(
            tx, backend, actor, repo, [update], [SmallPack.of(each.packed for each in objects.values())]
        )
        history.save(tx, actor, repo, [])

    try:
        async with backend.catalog.locks.hold(destination.key):
            await backend.catalog.write(commit)
    except NotPlain:
        return False
    return True


def _checked(pack: bytes, room: int, stored: ObjectReader) -> dict[str, PlainObject]:
    """The pack's objects, once everything that they name is known to exist and to be of its kind."""

    def find_base(oid: str, most: int) -> GitObject | None:
        info = stored.describe(oid)
        return stored.find(oid) if info and info.size <= most else None

    objects = plain_packs.read(pack, room, find_base)
    for oid, kind in {need for each in objects.values() for need in each.needs}:
        found = objects[oid].source if oid in objects else stored.describe(oid)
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
