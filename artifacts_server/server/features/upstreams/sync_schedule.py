"""When syncs run, and what is noted of each."""

import json
from collections import Counter
from collections.abc import Mapping
from functools import partial

from artifacts_server.common.clock import now_ms
from artifacts_server.common.concurrency import logged_failure
from artifacts_server.common.fairness import Slots
from artifacts_server.errors import Outage, Refusal
from artifacts_server.server.features.upstreams import upstreams
from artifacts_server.server.features.upstreams.linking import Upstreams, last_sync, managed, of_repo
from artifacts_server.server.features.upstreams.sync import Order, Syncs
from artifacts_server.server.features.upstreams.upstreams import Upstream
from artifacts_server.server.kernel import recording
from artifacts_server.server.kernel.auth.access import Address
from artifacts_server.server.kernel.auth.grants import SERVER
from artifacts_server.server.kernel.catalog import events, repos
from artifacts_server.server.kernel.catalog.database import Catalog
from artifacts_server.server.kernel.catalog.repos import Repo
from artifacts_server.server.kernel.catalog.transaction import Transaction
from artifacts_server.server.kernel.git import ref_patterns
from artifacts_server.server.kernel.jobs import Jobs, seconds_until
from artifacts_server.wire.base import from_epoch_ms
from artifacts_server.wire.upstreams import LastSync, RunSync, Sync

SCHEDULED_AT_ONCE = 8
OF_ONE_NAMESPACE = 2
LONGEST_BACKOFF_SECONDS = 3600
SHOWN_REFS = 100


class SyncSchedule:
    def __init__(self, catalog: Catalog, known: Upstreams, syncs: Syncs, jobs: Jobs) -> None:
        self._jobs = jobs
        self._catalog, self._upstreams, self._syncs = catalog, known, syncs
        self._slots = Slots(running=4, waiting=64, what="syncs")

    async def now(self, address: Address, request: RunSync) -> Sync:
        """Runs a sync at once, for a request."""
        repo, upstream = await self._catalog.read(
            lambda tx: (found := managed(tx, address), of_repo(tx, found))
        )
        patterns = ref_patterns.checked(request.refs, "/refs") if request.refs else upstream.refs
        asked = upstream._replace(refs=patterns, direction=request.direction or upstream.direction)
        async with self._slots.slot():
            return await self._sync(
                address, repo, asked, looks_back=True, fetches_diverged=request.fetch_diverged
            )

    async def start_due(self) -> float | None:
        """Starts the due syncs that there is room for. Returns the seconds until the next is due."""
        now = now_ms()
        due, soonest = await self._catalog.read(
            lambda tx: (upstreams.due(tx, now), upstreams.next_after(tx, now))
        )
        # A sync stays due until it has ended.
        busy = Counter(namespace for repo_id, namespace in due if self._jobs.is_running(f"syncing {repo_id}"))
        for repo_id, namespace in due:
            has_room = busy.total() < SCHEDULED_AT_ONCE and busy[namespace] < OF_ONE_NAMESPACE
            if has_room and not self._jobs.is_running(name := f"syncing {repo_id}"):
                self._jobs.start(name, partial(self._scheduled, repo_id))
                busy[namespace] += 1
        return seconds_until(soonest)

    async def _scheduled(self, repo_id: str) -> None:
        repo, upstream = await self._catalog.read(
            lambda tx: (repos.by_id(tx, repo_id), upstreams.get(tx, repo_id))
        )
        if repo and upstream and upstream.next_at and upstream.next_at <= now_ms():
            address = Address(SERVER, repo.namespace, repo.name)
            with logged_failure("a scheduled sync"):  # Its own schedule says when it is tried again.
                await self._sync(address, repo, upstream, looks_back=not upstream.last_sync)

    async def _sync(
        self,
        address: Address,
        repo: Repo,
        upstream: Upstream,
        *,
        looks_back: bool,
        fetches_diverged: bool = False,
    ) -> Sync:
        note = partial(_save_outcome, address=address, synced=upstream)
        try:
            remote = self._upstreams.remote_of(upstream)
            done = await self._syncs.run(
                Order(address, repo, remote, upstream.direction, upstream.refs, looks_back, fetches_diverged)
            )
        except Outage:
            raise
        except Exception as failure:
            cause = str(failure) if isinstance(failure, Refusal) else "the server's log has the cause"
            await self._catalog.write_frequent(partial(note, error=cause, diverged=[], shared={}))
            raise
        error = next(
            (f"{each.ref} was refused: {each.reason}" for each in done.refs if each.status == "refused"), None
        )
        diverged = [each.ref for each in done.refs if each.status == "diverged"]
        # After a pull that changed nothing, the repo may be ahead, so the sending side says what both have.
        shared = {
            each.ref: each.local if done.direction == "push" else each.upstream
            for each in done.refs
            if each.status in ("updated", "unchanged")
        }
        await self._catalog.write_frequent(
            partial(note, error=error, diverged=diverged[:SHOWN_REFS], shared=shared)
        )
        return done


def _save_outcome(
    tx: Transaction,
    address: Address,
    synced: Upstream,
    error: str | None,
    diverged: list[str],
    shared: Mapping[str, str | None],
) -> None:
    """Saves a sync's outcome and events, and schedules the next sync."""
    repo, upstream, now = repos.by_id(tx, synced.repo_id), upstreams.get(tx, synced.repo_id), now_ms()
    if not repo or not upstream or upstream.id != synced.id:
        return
    tx.lock(repo.id)
    event = partial(recording.about, address.grant, repo, direction=synced.direction)
    if error:
        events.add(tx, [event("sync.failed", error=error)])
    if diverged and diverged != (earlier.diverged if (earlier := last_sync(upstream)) else []):
        events.add(tx, [event("sync.diverged", refs=diverged)])
    next_at, failures = upstream.next_at, upstream.failures
    if address.grant is SERVER and upstream.every:
        failures = failures + 1 if error else 0
        backoff = min(2 ** min(failures, 32), LONGEST_BACKOFF_SECONDS) if failures else 0
        next_at = now + max(upstream.every, backoff) * 1000
    noted = LastSync(at=from_epoch_ms(now), direction=synced.direction, error=error, diverged=diverged)
    pushed = json.dumps(json.loads(upstream.pushed or "{}") | dict(shared))
    upstreams.save(
        tx,
        upstream._replace(
            next_at=next_at, failures=failures, last_sync=noted.model_dump_json(), pushed=pushed
        ),
    )
