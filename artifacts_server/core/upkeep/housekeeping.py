"""Work that no request waits for: bare repos, compaction, and removing what has ended."""

import asyncio
import time
from itertools import islice

from artifacts_server.common.clock import DAY_MS, now_ms
from artifacts_server.common.concurrency import in_thread, logged_failure
from artifacts_server.core.backend import Backend
from artifacts_server.core.upkeep import compaction, removal
from artifacts_server.storage.catalog import events, examples, keys, repos, sessions, tokens, webhooks
from artifacts_server.storage.catalog.transaction import Transaction
from artifacts_server.wire import links

TICK_SECONDS = 0.2
AFTER_FAILURE_SECONDS = 5
BUSY_CPU_SHARE = 0.5
BUSY_REQUESTS = 10
# A busy server still compacts a repo that has this many times the usual number of packs.
URGENT_FACTOR = 20
REPOS_AT_ONCE = 16
SWEEP_SECONDS = 600
CACHE_SECONDS = 1
EXPIRED_TOKENS_KEPT_MS = 7 * DAY_MS
EVENTS_PER_TRANSACTION = 1000


class Housekeeping:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend

    async def run(self) -> None:
        await asyncio.gather(
            self._backend.health.watch(),
            self._watch_load(),
            self._follow_changes(),
            self._compact(),
            self._bound_cache(),
            self._sweep_now_and_then(),
        )

    async def finish(self) -> None:
        """Leave every bare repo current, for whoever reads the folder while the server is stopped."""
        bare = self._backend.bare
        await removal.remove_pending(self._backend)
        behind = list(bare.behind)
        for start in range(0, len(behind), REPOS_AT_ONCE):
            with logged_failure("updating a bare repo"):
                await bare.catch_up(behind[start : start + REPOS_AT_ONCE])
        if not bare.behind:
            await in_thread(self._backend.folder.mark_clean_stop)

    async def find_unfinished_work(self) -> None:
        backend = self._backend
        if not backend.folder.repos_are_current:
            for repo_id in await backend.catalog.read(repos.ids):
                backend.bare.note_change(repo_id)
        if backend.catalog.is_shared:  # It may have millions. Each is noticed again at its next write.
            return
        threshold = backend.settings.compact_after_packs
        backend.fragmented |= await backend.catalog.read(lambda tx: repos.with_new_packs(tx, threshold))

    async def _watch_load(self) -> None:
        """CPU time alone would not tell requests from the deferred work itself."""
        backend = self._backend
        while True:
            cpu, requests = time.process_time(), backend.requests
            await asyncio.sleep(TICK_SECONDS)
            hot = time.process_time() - cpu > TICK_SECONDS * BUSY_CPU_SHARE
            backend.busy = hot and backend.requests - requests >= BUSY_REQUESTS

    async def _follow_changes(self) -> None:
        backend, behind = self._backend, self._backend.bare.behind
        while True:
            await asyncio.sleep(TICK_SECONDS)
            pause = AFTER_FAILURE_SECONDS
            with logged_failure("updating a bare repo"):
                while True:
                    if backend.names_vacated:
                        await removal.remove_pending(backend)
                    # A busy server gives this one repo a tick.
                    some = list(islice(behind, 1 if backend.busy else REPOS_AT_ONCE))
                    if not some or not await backend.bare.catch_up(some) or len(some) < REPOS_AT_ONCE:
                        break
                pause = 0
            await asyncio.sleep(pause)

    async def _compact(self) -> None:
        backend = self._backend
        while True:
            await asyncio.sleep(TICK_SECONDS)
            for repo_id, new_packs in list(backend.fragmented.items()):
                if not backend.busy or new_packs >= backend.settings.compact_after_packs * URGENT_FACTOR:
                    with logged_failure("compaction"):
                        async with backend.catalog.try_lock(f"compacting {repo_id}") as is_ours:
                            if is_ours:
                                await compaction.compact(backend, repo_id)
                    if backend.fragmented.get(repo_id) == new_packs:  # Otherwise it has had more since.
                        del backend.fragmented[repo_id]

    async def _bound_cache(self) -> None:
        while True:
            await asyncio.sleep(CACHE_SECONDS)
            with logged_failure("making room in the cache"):
                await self._backend.bare.keep_within_bounds()

    async def _sweep_now_and_then(self) -> None:
        backend, settings = self._backend, self._backend.settings
        next_orphans = 0.0
        while True:
            await asyncio.sleep(min(SWEEP_SECONDS, max(settings.pack_grace_seconds, TICK_SECONDS)))
            with logged_failure("removing expired data"):
                await removal.remove_released_packs(
                    backend, now_ms() - int(settings.pack_grace_seconds * 1000)
                )
                backend.note_vacated_name()  # Another node may have left that work unfinished.
                while await backend.catalog.write(self._remove_some_expired):
                    pass
                if time.monotonic() >= next_orphans:
                    await removal.remove_orphans(backend)
                    next_orphans = time.monotonic() + backend.packs.sweep_seconds

    def _remove_some_expired(self, tx: Transaction) -> bool:
        """True while there may be more."""
        now = now_ms()
        tokens.remove_expired(tx, now - EXPIRED_TOKENS_KEPT_MS)
        keys.remove_unused(tx, now - links.MAX_TTL * 1000)
        sessions.remove_expired(tx, now)
        examples.forget_old_changes(tx)
        retention = int(self._backend.settings.event_retention_days * DAY_MS)
        if expired := events.some_expired(tx, now - retention, EVENTS_PER_TRANSACTION):
            webhooks.skip_up_to(tx, expired[-1])
            events.expire_up_to(tx, expired[-1])
        return len(expired) == EVENTS_PER_TRANSACTION
