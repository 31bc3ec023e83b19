"""A git push, from its pack's first byte to the commit point."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import NamedTuple

from artifacts_server.core.auth.access import Destination
from artifacts_server.core.backend import Backend
from artifacts_server.core.write import ref_changes, small_push
from artifacts_server.core.write.ref_changes import RefChange, Rejections, Tracker
from artifacts_server.core.write.spooling import spool
from artifacts_server.errors import InvalidInput, TooLarge
from artifacts_server.git.packs import HEADER, SMALL_PACK_BYTES, PackFiles, SmallPack
from artifacts_server.git.push_request import ByteStream, PushRequest
from artifacts_server.git.quarantine import MissingObjects, Quarantine, object_count


class Received(NamedTuple):
    workspace: Path
    object_count: int

    @property
    def file(self) -> Path:
        return self.workspace / "received"


async def try_small(
    backend: Backend, destination: Destination, request: PushRequest, body: ByteStream, tracker: Tracker
) -> bytes | None:
    """None when that has done it. Otherwise the start of the pack, for `receive`."""
    limit = min(SMALL_PACK_BYTES, backend.settings.max_push_bytes)
    start = await body.read(max(limit + 1, HEADER.size))
    done = len(start) <= limit and await small_push.attempt(backend, destination, request, start, tracker)
    return None if done else start


@asynccontextmanager
async def receive(
    backend: Backend, request: PushRequest, start: bytes, rest: ByteStream
) -> AsyncIterator[Received]:
    """Take the whole pack to disk first, so that a slow client holds no git process."""
    async with backend.folder.workspace() as workspace:
        if all(update.deletes for update in request.updates):
            yield Received(workspace, 0)
            return
        received = Received(workspace, object_count(start, backend.settings))
        limit = backend.settings.max_push_bytes
        await spool(start, rest, received.file, limit, TooLarge.over("the push", limit, "MAX_PUSH_BYTES"))
        yield received


async def apply(
    backend: Backend, destination: Destination, request: PushRequest, received: Received, tracker: Tracker
) -> Rejections:
    """Returns the refs that were refused. The others are durable."""
    async with ref_changes.bare_repo(backend, destination.repo) as path:
        pack = await _admit(
            Quarantine(backend.git, path, received.workspace, backend.settings), request, received
        )
    change = RefChange(destination, request.updates, request.atomic, pack, received.workspace)
    return await ref_changes.apply(backend, change, tracker)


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
