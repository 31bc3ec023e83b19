"""Work that no request waits for: bare repos, compaction, collection, and removing what has ended."""

import time
from functools import partial
from itertools import islice

from artifacts_server.common.clock import now_ms
from artifacts_server.common.concurrency import in_thread, logged_failure
from artifacts_server.server.kernel.auth.grants import SERVER
from artifacts_server.server.kernel.catalog import keys, repos, sessions, tokens
from artifacts_server.server.kernel.catalog.transaction import Transaction
from artifacts_server.server.kernel.jobs import TICK_SECONDS, Job, Load, seconds_until
from artifacts_server.server.kernel.repos import lifecycle
from artifacts_server.server.kernel.settings import Settings
from artifacts_server.server.kernel.storage.opening import Storage
from artifacts_server.server.kernel.upkeep.collection import Collection
from artifacts_server.server.kernel.upkeep.compaction import Compaction
from artifacts_server.server.kernel.upkeep.overdue import EXPIRED_TOKENS_KEPT_MS, Overdue
from artifacts_server.server.kernel.upkeep.removal import Removal, Room
from artifacts_server.server.kernel.write.commit_point import CommitPoint
from artifacts_server.wire.tokens import MAX_LINK_TTL

REPOS_AT_ONCE = 16
# A busy server updates one bare repo, and then waits this long. Most are soon behind again.
BUSY_PAUSE_SECONDS = 0.8
SWEEP_SECONDS = 600
SHRINK_SECONDS = 2


class Housekeeping:
    def __init__(self, storage: Storage, settings: Settings, commit_point: CommitPoint) -> None:
        self._storage, self._settings = storage, settings
        self._features, self._next_orphans = commit_point.features, 0.0
        self.load = Load()
        self.removal = Removal(storage.catalog, storage.packs, storage.bare, self._features)
        self.room, self.overdue = (
            Room(storage, self.removal),
            Overdue(storage.catalog, settings, self._features),
        )
        self.compaction = Compaction(storage, commit_point, self.load, settings.compact_after_packs)
        self.collection = Collection(storage, settings, commit_point, self.load, self.overdue)
        commit_point.listeners.append(lambda repo: storage.bare.note_change(repo.id))

    async def prepare(self) -> None:
        """Does what must come before a server's first request."""
        await self.room.refill()
        await self.overdue.held()
        await self.find_unfinished_work()

    async def find_unfinished_work(self) -> None:
        await self.compaction.find_due()
        if not self._storage.folder.repos_are_current:
            for repo_id in await self._storage.catalog.read(repos.ids):
                self._storage.bare.note_change(repo_id)

    def jobs(self) -> list[Job]:
        sweep = sweep_seconds(self._settings)
        return [
            *self._storage.health.jobs(),
            Job("refilling the disk's reserve", self.room.refill),
            Job("compaction", self.compaction.compact_due, TICK_SECONDS),
            Job("collecting garbage", self.collection.collect_due),
            Job("deleting expired repos", self._delete_expired_repos, TICK_SECONDS),
            Job("updating a bare repo", self._follow_changes, TICK_SECONDS),
            Job("making room in the cache", self._storage.bare.keep_within_bounds),
            Job("shrinking the catalog", self._shrink_catalog, SHRINK_SECONDS),
            Job("removing expired data", self._sweep, sweep, sweep, woken_by=None),
        ]

    async def finish(self) -> None:
        """Leaves every bare repo current, for whoever reads the folder while the server is stopped."""
        bare = self._storage.bare
        await self.removal.remove_pending()
        behind = list(bare.behind)
        for start in range(0, len(behind), REPOS_AT_ONCE):
            with logged_failure("updating a bare repo"):
                await bare.catch_up(behind[start : start + REPOS_AT_ONCE])
        if not bare.behind:
            await in_thread(self._storage.folder.mark_clean_stop)

    async def _follow_changes(self) -> float | None:
        bare = self._storage.bare
        await self.load.quiet(BUSY_PAUSE_SECONDS)
        while True:
            if self.removal.is_due:
                await self.removal.remove_pending()
            some = list(islice(bare.behind, 1 if self.load.is_busy else REPOS_AT_ONCE))
            if not some or not await bare.catch_up(some) or len(some) < REPOS_AT_ONCE:
                return TICK_SECONDS if bare.behind or self.removal.is_due else None

    async def _delete_expired_repos(self) -> float | None:
        def delete(tx: Transaction) -> None:
            for repo in due(tx):
                lifecycle.remove(tx, SERVER, repo, self._features)

        catalog, now, held = self._storage.catalog, now_ms(), await self.overdue.held()
        due = partial(repos.expired, after=held.expired_until, until=now, limit=REPOS_AT_ONCE)
        while (
            soonest := await catalog.read(lambda tx: repos.next_expiry(tx, held.expired_until))
        ) and soonest <= now:
            async with self.room.made():
                await catalog.write(delete)
        return min(filter(None, [seconds_until(soonest), self.overdue.seconds_held]), default=None)

    async def _shrink_catalog(self) -> float | None:
        if self.load.is_busy:
            return SHRINK_SECONDS
        await self._storage.catalog.shrink()
        return None

    async def _sweep(self) -> None:
        await self.removal.remove_released_packs(now_ms() - int(self._settings.pack_grace_seconds * 1000))
        self.removal.look_again()  # Another node may have left that work unfinished.
        now = now_ms()
        if not (await self.overdue.held()).history:
            await self._storage.catalog.write(partial(_remove_expired_credentials, now=now))
        if time.monotonic() >= self._next_orphans:
            await self.removal.remove_orphans()
            self._next_orphans = time.monotonic() + self._storage.packs.sweep_seconds


def sweep_seconds(settings: Settings) -> float:
    """Gives the time between two sweeps for what has expired."""
    return min(SWEEP_SECONDS, max(settings.pack_grace_seconds, TICK_SECONDS))


def _remove_expired_credentials(tx: Transaction, now: int) -> None:
    tokens.remove_expired(tx, now - EXPIRED_TOKENS_KEPT_MS)
    keys.remove_unused(tx, now - MAX_LINK_TTL * 1000)
    sessions.remove_expired(tx, now)
