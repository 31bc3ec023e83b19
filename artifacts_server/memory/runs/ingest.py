"""Recording runs, exactly once each: queue by repo, load, plan outside any lock, and land."""

import asyncio
from collections.abc import Hashable, Sequence
from contextlib import suppress
from functools import partial

from cachetools import LRUCache

from artifacts_server.common.batcher import Batcher
from artifacts_server.common.concurrency import in_thread
from artifacts_server.core.auth.access import Destination
from artifacts_server.core.write.change import Change, Outdated, RefsRefused
from artifacts_server.core.write.commit_point import CommitPoint
from artifacts_server.errors import UNTIL_MENDED_SECONDS, Conflict, Refusal, pointing_at
from artifacts_server.git.objects import ZERO_ID
from artifacts_server.git.refs import RefUpdate
from artifacts_server.memory.examples import records
from artifacts_server.memory.runs import planning
from artifacts_server.memory.runs.planning import History, Plan, Recorded, Request, Tip
from artifacts_server.memory.runs.rendering import RenderedRun
from artifacts_server.storage.catalog import purges, refs, runs
from artifacts_server.storage.catalog.packs import NewPack
from artifacts_server.storage.catalog.repos import Repo
from artifacts_server.storage.catalog.transaction import Transaction
from artifacts_server.storage.object_reader import ObjectReader
from artifacts_server.storage.opening import Storage

CHAINED_RUNS = 128
CHAINED_TREE_BYTES = 8 << 20
# Building more than this would keep the event loop too long.
TREE_BYTES_ON_LOOP = 32 << 10
# About what one run costs to plan, and one tip to keep, apart from the root folder.
RUN_BYTES = 1 << 10
CACHE_BYTES = 8 << 20
LOSSES_BEFORE_LOCKING = 2


class Ingest:
    def __init__(self, storage: Storage, commit_point: CommitPoint) -> None:
        self._catalog, self._packs, self._commit_point = storage.catalog, storage.packs, commit_point
        self._queues = Batcher(self._record_all, CHAINED_RUNS, lambda request: len(request.runs))
        self._tips: LRUCache[Hashable, Tip] = LRUCache(CACHE_BYTES, lambda tip: RUN_BYTES + tip.size)
        """By destination. An outdated one only costs a plan, since the commit point compares its commit."""

    async def record(
        self, destination: Destination, rendered: Sequence[RenderedRun], is_batch: bool
    ) -> list[Recorded]:
        request, address = Request(destination, rendered, is_batch), destination.address
        for position, run in enumerate(rendered):
            if run.example:
                with pointing_at(f"{request.pointer(position)}/example/scope"):
                    address.grant.require_examples(address.namespace, run.example.scope)
        return await self._queues.run(request, destination.key)

    async def _record_all(self, requests: list[Request]) -> list[list[Recorded] | Exception]:
        """They are for one repo, and each is planned on top of the one before."""
        try:
            await self._record_waiting(requests)
        except Exception as failure:
            return [request.outcome or failure for request in requests]
        return [request.outcome or [] for request in requests]

    async def _record_waiting(self, requests: list[Request]) -> None:
        destination, losses = requests[0].destination, 0
        key: Hashable = destination.key
        if tip := self._likely_tip(destination):
            is_small = sum(len(each.runs) for each in requests) * (RUN_BYTES + tip.size) <= TREE_BYTES_ON_LOOP
            guess = partial(_chain, requests, tip, is_guess=True)
            plans = guess() if is_small else await in_thread(guess)
            losses += await self._land(plans, yields=True, is_guess=True)
        while losses < LOSSES_BEFORE_LOCKING and (waiting := _waiting(requests)):
            key, plans = await self._load_and_plan(waiting)
            losses += await self._land(plans, yields=True)
        if _waiting(requests):
            async with self._catalog.locks.hold(key):
                while waiting := _waiting(requests):
                    await self._land((await self._load_and_plan(waiting))[1], yields=False)

    def _likely_tip(self, destination: Destination) -> Tip | None:
        # One machine remembers the repos that names mean, so an unknown name is likely a new repo.
        is_likely_new = not destination.repo and not self._catalog.is_shared
        return Tip() if is_likely_new else self._tips.get(destination.key)

    async def _load_and_plan(self, requests: list[Request]) -> tuple[Hashable, list[Plan]]:
        """With the key of the repo's lock."""
        destination = requests[0].destination
        cached = self._tips.get(destination.key)

        def read(tx: Transaction) -> tuple[Hashable, list[Plan]]:
            repo = None
            for request in _waiting(requests):
                try:
                    repo = request.destination.current(tx)
                except Refusal as refusal:
                    request.outcome = refusal
            if not repo:
                return destination.key, _chain(_waiting(requests), Tip())
            with ObjectReader(tx, self._packs, repo.id) as reader:
                tip = _read_tip(tx, reader, repo, cached)
                return repo.id, _chain(_waiting(requests), tip, History(tx, reader, repo.id, requests))

        return await self._catalog.read(read)

    async def _land(self, plans: list[Plan], *, yields: bool, is_guess: bool = False) -> bool:
        """Gives each request its outcome. True if any has lost a race, and is to be planned again."""
        stored: list[tuple[Plan, list[NewPack]]] = []
        for plan in plans:
            try:
                stored.append((plan, [await self._commit_point.store(plan.objects)] if plan.runs else []))
            except (Refusal, OSError) as failure:
                plan.request.outcome = failure
                break
        landings = [self._land_one(plan, packs, yields, is_guess) for plan, packs in stored]
        return await landings[0] if len(landings) == 1 else any(await asyncio.gather(*landings))

    async def _land_one(self, plan: Plan, packs: list[NewPack], yields: bool, is_guess: bool) -> bool:
        request, head = plan.request, plan.before.head
        updates = [RefUpdate(head, plan.before.commit, plan.after.commit)] if plan.runs else []
        change = Change(
            request.destination, updates, [head], packs, plan.runs, plan.examples, head=head, yields=yields
        )
        try:
            if plan.offers:
                await self._catalog.write(partial(self._land_with_offers, plan=plan, change=change))
            elif plan.runs:
                [repo] = await self._commit_point.submit(change)
                with suppress(ValueError):  # It is larger than the whole cache.
                    self._tips[request.destination.key if self._catalog.is_shared else repo.id] = plan.after
        except Exception as failure:
            for pack in packs:
                await self._commit_point.discard(pack, failure)
            if isinstance(failure, Outdated) or (
                isinstance(failure, RefsRefused) and (failure.is_stale or is_guess)
            ):
                return True
            if isinstance(failure, RefsRefused):
                failure = Conflict(f"the default branch {failure}", retry_after=UNTIL_MENDED_SECONDS)
            request.outcome = failure
        else:
            request.outcome = plan.recorded
        return False

    def _land_with_offers(self, tx: Transaction, plan: Plan, change: Change) -> None:
        repo, grant = self._commit_point.land_one(tx, change), change.destination.address.grant
        for position, row in plan.offers.items():
            is_purged = purges.kept_commits(tx, [(repo.id, row.execution_id)])
            if is_purged or not runs.by_commit(tx, repo.id, row.sha):
                raise Outdated(f"execution {row.execution_id} has been removed meanwhile")
            if draft := plan.request.runs[position].example:
                with pointing_at(plan.request.pointer(position)):
                    example = records.add(tx, grant, repo, row.sha, row, draft)
                plan.recorded[position] = Recorded(row.sha, False, example.id)


def _waiting(requests: Sequence[Request]) -> list[Request]:
    return [request for request in requests if request.outcome is None]


def _read_tip(tx: Transaction, reader: ObjectReader, repo: Repo, cached: Tip | None) -> Tip:
    commit = refs.target(tx, repo.id, repo.head)
    if cached and cached.commit == commit:
        return cached._replace(head=repo.head)
    return Tip.of(repo.head, commit, {} if commit == ZERO_ID else reader.tree(reader.commit(commit).tree))


def _chain(
    requests: Sequence[Request], tip: Tip, history: History | None = None, is_guess: bool = False
) -> list[Plan]:
    """Plans as many as can land together. The others are left for the next round."""
    plans: list[Plan] = []
    planned: set[tuple[str, str]] = set()
    for request in requests:
        sent = {(run.facts.execution_id, run.facts.status) for run in request.runs}
        # Whether a repeat is a retry is known only once the first has landed.
        if not planned.isdisjoint(sent) or len(planned) * tip.size > CHAINED_TREE_BYTES:
            break
        try:
            plans.append(planning.plan(request, tip, history))
        except (Refusal, LookupError) as failure:  # The second is a damaged run, which fails only its retry.
            if not is_guess:  # What a guess refuses may yet be a retry.
                request.outcome = failure
        else:
            tip, planned = plans[-1].after, planned | sent
    return plans
