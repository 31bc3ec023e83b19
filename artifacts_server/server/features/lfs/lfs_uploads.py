"""Taking in LFS objects. Each is checked against its hash, and durable before its row."""

from collections.abc import Iterable, Mapping
from functools import partial

from artifacts_server.common.clock import now_ms
from artifacts_server.common.concurrency import in_thread
from artifacts_server.common.fairness import Slots
from artifacts_server.errors import InvalidInput, OverLimit, Refusal, TooLarge
from artifacts_server.server.kernel.auth.access import Destination
from artifacts_server.server.kernel.catalog import displacements, lfs
from artifacts_server.server.kernel.catalog.lfs import LfsObject
from artifacts_server.server.kernel.catalog.repos import Repo
from artifacts_server.server.kernel.catalog.transaction import Transaction
from artifacts_server.server.kernel.change import Change
from artifacts_server.server.kernel.settings import Settings
from artifacts_server.server.kernel.storage.opening import Storage
from artifacts_server.server.kernel.write import rules
from artifacts_server.server.kernel.write.commit_point import CommitPoint
from artifacts_server.server.kernel.write.spooling import BLOCK_BYTES, Blocks, spool_hashed

# This many uploads at a time may hold this much memory each. The others go on in small blocks.
FAST_LANES, FAST_BYTES = 4, 16 << 20


class LfsUploads:
    def __init__(self, storage: Storage, settings: Settings, commit_point: CommitPoint) -> None:
        self._storage, self._settings, self._commit_point = storage, settings, commit_point
        self._fast_lanes = Slots(FAST_LANES, 0, "LFS uploads")
        self._too_large = partial(TooLarge.over, "the LFS object", settings.max_lfs_bytes, "MAX_LFS_BYTES")

    async def announce(self, destination: Destination, sizes: Mapping[str, int]) -> dict[str, Refusal | None]:
        """Renews the objects that the repo holds, and returns the other oids, each with any refusal."""
        repo, present = await self._storage.catalog.write_frequent(
            partial(_renew_held, destination=destination, oids=sizes)
        )
        lacking = {oid: size for oid, size in sizes.items() if oid not in present}
        fitting = {oid: size for oid, size in lacking.items() if size <= self._settings.max_lfs_bytes}
        refusal = None
        try:
            if fitting:
                await self._require_room(destination, repo, sum(fitting.values()), writes=0)
        except (OverLimit, TooLarge) as no_room:
            refusal = no_room
        return {oid: refusal if oid in fitting else self._too_large() for oid in lacking}

    async def receive(
        self, destination: Destination, body: Blocks, stated_size: int, stated_oid: str | None
    ) -> LfsObject:
        """Stores one uploaded object, after checking its size and its hash."""
        storage, limit = self._storage, self._settings.max_lfs_bytes
        if stated_size > limit:
            raise self._too_large()
        repo, present = await storage.catalog.read(
            partial(_held, destination=destination, oids={stated_oid or ""})
        )
        await self._require_room(destination, repo, 0 if present else stated_size, writes=1)
        async with storage.folder.workspace() as workspace:
            file, release = workspace / "object", self._fast_lanes.take_now()
            try:
                oid = await spool_hashed(
                    body, file, limit, self._too_large(), FAST_BYTES if release else BLOCK_BYTES
                )
            finally:
                if release:
                    release()
            if stated_oid not in (None, oid):
                raise InvalidInput(f"the SHA-256 of those bytes is {oid}, not {stated_oid}")
            async with self._commit_point.stored_lfs({oid: file}) as [new]:
                # The push or the commit that points at it is the write which a rate counts.
                await self._commit_point.submit(Change(destination, lfs=[new], writes=0))
        if await storage.catalog.read(lambda tx: lfs.unknown(tx, [new.file])):  # The repo had it already.
            await in_thread(storage.packs.lfs.discard, new.file)
        return new

    async def _require_room(
        self, destination: Destination, repo: Repo | None, size: int, writes: int
    ) -> None:
        """Refuses an upload that cannot fit, before its bytes are sent.

        The commit point has the last word.
        """
        grant, namespace, _ = destination.address
        rules.require_room(repo.total_size if repo else 0, size, self._settings.max_repo_bytes)
        await self._commit_point.admit(
            grant, namespace, writes=writes, size=size, new_repos=int(not repo), only_ask=True
        )


def _held(
    tx: Transaction, destination: Destination, oids: Iterable[str]
) -> tuple[Repo | None, dict[str, LfsObject]]:
    repo = destination.current(tx)
    return repo, lfs.held(tx, repo.id, oids) if repo else {}


def _renew_held(
    tx: Transaction, destination: Destination, oids: Iterable[str]
) -> tuple[Repo | None, dict[str, LfsObject]]:
    """Finds the objects that the repo has already, and renews them.

    A client that is told that an object is here does not send it, so it must last until the push.
    """
    repo, present = _held(tx, destination, oids)
    if repo and present:
        tx.lock(repo.id)
        lfs.add(tx, {(repo.id, oid): each for oid, each in present.items()}, now := now_ms())
        displacements.note(tx, [repo.id], now)
    return repo, present
