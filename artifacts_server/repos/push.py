"""A git push, from its pack's first byte to the commit point."""

from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from pathlib import Path
from typing import NamedTuple

from artifacts_server.errors import Conflict, InvalidInput, TooLarge
from artifacts_server.git import refs
from artifacts_server.git.objects import Kind
from artifacts_server.git.packs import HEADER, PackFiles, SmallPack
from artifacts_server.git.push_request import ByteStream, PushRequest
from artifacts_server.git.quarantine import MissingObjects, Quarantine, Tip, object_count
from artifacts_server.git.refs import RefUpdate
from artifacts_server.repos import commit_point
from artifacts_server.repos.access import Destination
from artifacts_server.repos.backend import Backend
from artifacts_server.repos.grants import Grant
from artifacts_server.settings import Settings
from artifacts_server.storage.catalog.database import Transaction
from artifacts_server.storage.catalog.packs import NewPack
from artifacts_server.tasks import in_thread

BLOCK_BYTES = 1 << 20

Rejections = Mapping[bytes, str]


class Received(NamedTuple):
    workspace: Path
    object_count: int

    @property
    def file(self) -> Path:
        return self.workspace / "received"


class _NothingChanges(Conflict):
    def __init__(self, rejected: Rejections) -> None:
        super().__init__("no ref was updated")
        self.rejected = rejected


@asynccontextmanager
async def receive(backend: Backend, request: PushRequest, body: ByteStream) -> AsyncIterator[Received]:
    """Take the whole pack to disk first, so that a slow client holds no git process."""
    async with backend.folder.workspace() as workspace:
        if all(update.deletes for update in request.updates):
            yield Received(workspace, 0)
            return
        header = await body.read(HEADER.size)
        received = Received(workspace, object_count(header, backend.settings))
        await _spool(header, body, received.file, backend.settings)
        yield received


async def _spool(block: bytes, body: ByteStream, path: Path, settings: Settings) -> None:
    size = 0
    with await in_thread(path.open, "wb") as file:
        while block:
            size += len(block)
            if size > settings.max_push_bytes:
                raise TooLarge.over("the push", settings.max_push_bytes, "MAX_PUSH_BYTES")
            await in_thread(file.write, block)
            block = await body.read(BLOCK_BYTES)
        await in_thread(file.flush)


async def apply(
    backend: Backend, destination: Destination, request: PushRequest, received: Received
) -> Rejections:
    """Returns the refs that were refused. The others are durable."""
    async with _objects_of(backend, destination) as repo_path:
        quarantine = Quarantine(backend.git, repo_path, received.workspace, backend.settings)
        pack = await _admit(quarantine, request, received)
        tips = await quarantine.tips(update.new for update in request.updates if not update.deletes)
        allowed, rejected = [], {}
        for update in request.updates:
            if problem := await _problem(update, tips.get(update.new), destination.address.grant, quarantine):
                rejected[update.name] = problem
            else:
                allowed.append(update if update.deletes else update._replace(peeled=tips[update.new].peeled))

    def commit(tx: Transaction, new_packs: list[NewPack]) -> Rejections:
        repo = destination.claim(tx, backend)
        refused = {**rejected, **commit_point.swap_refs(tx, repo, allowed)}
        _stop_if_hopeless(request, refused)
        swapped = [update for update in allowed if update.name not in refused]
        commit_point.record(tx, backend, repo, swapped, new_packs)
        return refused

    try:
        _stop_if_hopeless(request, rejected)
        return await commit_point.commit(backend, pack, commit)
    except _NothingChanges as refusal:
        return refusal.rejected


@asynccontextmanager
async def _objects_of(backend: Backend, destination: Destination) -> AsyncIterator[Path]:
    if not destination.repo:
        yield backend.folder.empty_repo
        return
    async with backend.bare.open(destination.repo) as folder:
        yield folder.path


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


async def _problem(update: RefUpdate, tip: Tip | None, grant: Grant, quarantine: Quarantine) -> str | None:
    if problem := refs.name_problem(update.name):
        return problem
    if update.deletes:
        return None if grant.has("write") else "deleting a ref needs the write scope"
    if not tip:
        return "missing necessary objects"
    if update.name.startswith(refs.BRANCHES) and tip.kind != Kind.COMMIT:
        return "a branch must point at a commit"
    if grant.has("write") or update.old == update.new:
        return None
    if update.name.startswith(b"refs/replace/"):
        return "replacing history needs the write scope"
    if update.creates:
        return None
    if update.name.startswith(refs.TAGS):
        return "moving a tag needs the write scope"
    if not await quarantine.is_ancestor(update.old, update.new):
        return "non-fast-forward: rewriting history needs the write scope"
    return None


def _stop_if_hopeless(request: PushRequest, rejected: Rejections) -> None:
    if len(rejected) == len(request.updates) or (rejected and request.atomic):
        others = dict.fromkeys((update.name for update in request.updates), "atomic push failed")
        raise _NothingChanges({**others, **rejected})
