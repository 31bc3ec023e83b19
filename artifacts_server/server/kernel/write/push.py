"""A git push, from its pack's first byte to the commit point."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path
from typing import NamedTuple

from artifacts_server.common.concurrency import in_thread
from artifacts_server.errors import InvalidInput, TooLarge
from artifacts_server.server.kernel.auth import access
from artifacts_server.server.kernel.auth.access import Destination
from artifacts_server.server.kernel.catalog import lfs, repos, shallow
from artifacts_server.server.kernel.catalog.transaction import Transaction
from artifacts_server.server.kernel.git import lfs_pointers
from artifacts_server.server.kernel.git.packs import HEADER, SMALL_PACK_BYTES, PackFiles, SmallPack
from artifacts_server.server.kernel.git.push_request import ByteStream, PushRequest
from artifacts_server.server.kernel.git.quarantine import MissingObjects, Quarantine, object_count
from artifacts_server.server.kernel.settings import Settings
from artifacts_server.server.kernel.storage.opening import Storage
from artifacts_server.server.kernel.write.change import ObjectsGone
from artifacts_server.server.kernel.write.ref_changes import RefChanges, RefRequest, bare_repo
from artifacts_server.server.kernel.write.small_push import SmallPushes
from artifacts_server.server.kernel.write.spooling import spool

_CUT_HISTORY = "This repo's history is cut short: if your branch starts before the cut, rebase it"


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
        """None when that has done it. Otherwise the start of the pack, for `receive`."""
        limit = min(SMALL_PACK_BYTES, self._settings.max_push_bytes)
        start = await body.read(max(limit + 1, HEADER.size))
        return (
            None if len(start) <= limit and await self._small.attempt(destination, request, start) else start
        )

    @asynccontextmanager
    async def receive(self, request: PushRequest, start: bytes, rest: ByteStream) -> AsyncIterator[Received]:
        """Take the whole pack to disk first, so that a slow client holds no git process."""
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
        """Returns why refs were refused. The others are durable."""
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
        """Tells of pointers whose LFS objects the repo lacks. A mirror may yet send those."""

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
