"""Work that no request waits for: bare repos, compaction, collection, and removing what has ended."""

import asyncio
import time
from functools import partial
from itertools import islice

from artifacts_server.common.clock import DAY_MS, now_ms
from artifacts_server.common.concurrency import Job, in_thread, logged_failure
from artifacts_server.server.features.events import webhooks
from artifacts_server.server.features.examples.sql import examples
from artifacts_server.server.kernel.auth.grants import SERVER
from artifacts_server.server.kernel.catalog import events, keys, repos, sessions, tokens
from artifacts_server.server.kernel.catalog.database import Work
from artifacts_server.server.kernel.catalog.repos import Repo
from artifacts_server.server.kernel.catalog.transaction import Transaction
from artifacts_server.server.kernel.repos import lifecycle
from artifacts_server.server.kernel.settings import Settings
from artifacts_server.server.kernel.storage.opening import Storage
from artifacts_server.server.kernel.upkeep.collection import Collection
from artifacts_server.server.kernel.upkeep.compaction import Compaction
from artifacts_server.server.kernel.upkeep.load import TICK_SECONDS, Load
from artifacts_server.server.kernel.upkeep.overdue import EXPIRED_TOKENS_KEPT_MS, Overdue
from artifacts_server.server.kernel.upkeep.removal import Removal
from artifacts_server.server.kernel.upkeep.room import Room
from artifacts_server.server.kernel.write.commit_point import CommitPoint
from artifacts_server.wire import links

AFTER_FAILURE_SECONDS = 5
REPOS_AT_ONCE = 16
# A busy server updates one bare repo, and then waits this long. Most are soon behind again.
BUSY_PAUSE_SECONDS = 0.8
SWEEP_SECONDS = 600
CACHE_SECONDS = 1
SHRINK_SECONDS = 2
EXPIRY_SECONDS = 0.5
EVENTS_PER_TRANSACTION = 1000


class Housekeeping:
    def __init__(self, storage: Storage, settings: Settings, commit_point: CommitPoint) -> None:
        self._storage, self._settings = storage, settings
        self.load = Load()
        self.removal = Removal(storage.catalog, storage.packs, storage.bare)
        self.room, self.overdue = Room(storage, self.removal), Overdue(storage.catalog, settings)
        self.compaction = Compaction(storage, commit_point, self.load, settings.compact_after_packs)
        self.collection = Collection(storage, settings, commit_point, self.load, self.overdue)
        commit_point.listeners.append(lambda repo: storage.bare.note_change(repo.id))

    async def find_unfinished_work(self) -> None:
        if not self._storage.folder.repos_are_current:
            for repo_id in await self._storage.catalog.read(repos.ids):
                self._storage.bare.note_change(repo_id)

    def jobs(self) -> list[Job]:
        return [
            self._storage.health.watch,
            self.load.watch,
            self.room.run,
            self.compaction.run,
            self.collection.run,
            self._delete_expired_repos,
            self._follow_changes,
            self._bound_cache,
            self._shrink_catalog,
            self._sweep_now_and_then,
        ]

    async def finish(self) -> None:
        """Leave every bare repo current, for whoever reads the folder while the server is stopped."""
        bare = self._storage.bare
        await self.removal.remove_pending()
        behind = list(bare.behind)
        for start in range(0, len(behind), REPOS_AT_ONCE):
            with logged_failure("updating a bare repo"):
                await bare.catch_up(behind[start : start + REPOS_AT_ONCE])
        if not bare.behind:
            await in_thread(self._storage.folder.mark_clean_stop)

    async def _follow_changes(self) -> None:
        bare, pause = self._storage.bare, TICK_SECONDS
        while True:
            await asyncio.sleep(pause)
            await self.load.quiet(BUSY_PAUSE_SECONDS)
            pause = AFTER_FAILURE_SECONDS
            with logged_failure("updating a bare repo"):
                while True:
                    if self.removal.is_due:
                        await self.removal.remove_pending()
                    some = list(islice(bare.behind, 1 if self.load.is_busy else REPOS_AT_ONCE))
                    if not some or not await bare.catch_up(some) or len(some) < REPOS_AT_ONCE:
                        break
                pause = TICK_SECONDS

    async def _delete_expired_repos(self) -> None:
        def delete(tx: Transaction, due: Work[list[Repo]]) -> None:
            for repo in due(tx):
                lifecycle.remove(tx, SERVER, repo)

        while True:
            with logged_failure("deleting expired repos"):
                now, held = now_ms(), await self.overdue.held()
                due = partial(repos.expired, after=held.expired_until, until=now, limit=REPOS_AT_ONCE)
                while await self._storage.catalog.read(due):
                    async with self.room.made():
                        await self._storage.catalog.write(partial(delete, due=due))
            await asyncio.sleep(EXPIRY_SECONDS)

    async def _bound_cache(self) -> None:
        while True:
            await asyncio.sleep(CACHE_SECONDS)
            with logged_failure("making room in the cache"):
                await self._storage.bare.keep_within_bounds()

    async def _shrink_catalog(self) -> None:
        while True:
            await asyncio.sleep(SHRINK_SECONDS)
            with logged_failure("shrinking the catalog"):
                if not self.load.is_busy:
                    await self._storage.catalog.shrink()

    async def _sweep_now_and_then(self) -> None:
        grace_seconds, next_orphans = self._settings.pack_grace_seconds, 0.0
        while True:
            await asyncio.sleep(min(SWEEP_SECONDS, max(grace_seconds, TICK_SECONDS)))
            with logged_failure("removing expired data"):
                await self.removal.remove_released_packs(now_ms() - int(grace_seconds * 1000))
                self.removal.look_again()  # Another node may have left that work unfinished.
                remove_some = partial(self._remove_some_expired, now=now_ms())
                while not (await self.overdue.held()).history and await self._storage.catalog.write(
                    remove_some
                ):
                    pass
                if time.monotonic() >= next_orphans:
                    await self.removal.remove_orphans()
                    next_orphans = time.monotonic() + self._storage.packs.sweep_seconds

    def _remove_some_expired(self, tx: Transaction, now: int) -> bool:
        """Removes old tokens, keys and events. Returns whether there may be more."""
        tokens.remove_expired(tx, now - EXPIRED_TOKENS_KEPT_MS)
        keys.remove_unused(tx, now - links.MAX_TTL * 1000)
        sessions.remove_expired(tx, now)
        examples.forget_old_changes(tx)
        retention = int(self._settings.event_retention_days * DAY_MS)
        if expired := events.some_expired(tx, now - retention, EVENTS_PER_TRANSACTION):
            webhooks.skip_up_to(tx, expired[-1])
            events.expire_up_to(tx, expired[-1])
        return len(expired) == EVENTS_PER_TRANSACTION
