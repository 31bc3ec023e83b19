"""A git push, from its pack's first byte to the commit point."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import NamedTuple

from artifacts_server.errors import InvalidInput, TooLarge
from artifacts_server.git.packs import HEADER, PackFiles, SmallPack
from artifacts_server.git.push_request import ByteStream, PushRequest
from artifacts_server.git.quarantine import MissingObjects, Quarantine, object_count
from artifacts_server.repos import ref_changes
from artifacts_server.repos.access import Destination
from artifacts_server.repos.backend import Backend
from artifacts_server.repos.ref_changes import RefChange, Rejections, Tracker
from artifacts_server.settings import Settings
from artifacts_server.tasks import in_thread

BLOCK_BYTES = 1 << 20


class Received(NamedTuple):
    workspace: Path
    object_count: int

    @property
    def file(self) -> Path:
        return self.workspace / "received"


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
