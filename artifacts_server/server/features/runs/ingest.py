"""Recording runs, exactly once each: queue by repo, load, plan outside any lock, and land."""

import asyncio
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from functools import partial

from cachetools import LRUCache, TTLCache

from artifacts_server.common.batcher import Batcher
from artifacts_server.common.finding import Finder
from artifacts_server.errors import UNTIL_MENDED_SECONDS, Conflict, OverLimit, Refusal, pointing_at
from artifacts_server.server.features.examples import records
from artifacts_server.server.features.forgetting import purges
from artifacts_server.server.features.runs import planning, tips
from artifacts_server.server.features.runs.planning import History, Plan, Recorded, Request
from artifacts_server.server.features.runs.rendering import RenderedRun
from artifacts_server.server.features.runs.sql import runs
from artifacts_server.server.features.runs.tips import Tips, Wanted
from artifacts_server.server.kernel.auth.access import Destination
from artifacts_server.server.kernel.catalog.packs import NewPack
from artifacts_server.server.kernel.catalog.transaction import Transaction
from artifacts_server.server.kernel.change import Change, Outdated, RefsRefused
from artifacts_server.server.kernel.git.refs import RefUpdate
from artifacts_server.server.kernel.storage.object_reader import ObjectReader
from artifacts_server.server.kernel.storage.opening import Storage
from artifacts_server.server.kernel.write.commit_point import CommitPoint
from artifacts_server.server.kernel.write.screening import HoldsPurgedText

CHAINED_RUNS = 128
CHAINED_TREE_BYTES = 8 << 20
# Building more than this would keep the event loop too long.
TREE_BYTES_ON_LOOP = 32 << 10
# About what one run costs to plan, and one tip to keep, apart from the root folder.
RUN_BYTES = 1 << 10
CACHE_BYTES = 8 << 20
LOSSES_BEFORE_LOCKING = 2
# In a cluster, a guess often loses only because another node took the repo's last run.
GUESSES = 4
CONTESTED_REPOS, CONTESTED_SECONDS = 10_000, 5
SCRUBBED = "A run held a text that was purged from the repo, and is stored without it"
ANOTHER_BRANCH = "Give the run another `branch`, or set the repo's `runs_branch`"


Scrub = Callable[[Sequence[RenderedRun], Finder], list[RenderedRun]]


class Ingest:
    def __init__(self, storage: Storage, commit_point: CommitPoint, scrub: Scrub) -> None:
        self._scrub = scrub
        self._catalog, self._packs, self._commit_point = storage.catalog, storage.packs, commit_point
        self._queues = Batcher(self._record_all, CHAINED_RUNS, lambda request: len(request.runs))
        self._tips: LRUCache[Hashable, Tips] = LRUCache(
            CACHE_BYTES, lambda each: RUN_BYTES * len(each.by_ref) + each.size
        )
        """Tips by repo id. An outdated one only costs a plan, since the commit point compares its commit."""
        self._contested: TTLCache[Hashable, bool] = TTLCache(CONTESTED_REPOS, CONTESTED_SECONDS)
        """The repos whose cached tips were lately found outdated. A node looks before it plans on those."""
        self._peeks = Batcher(self._peek, CHAINED_RUNS)

    async def record(
        self,
        destination: Destination,
        rendered: Sequence[RenderedRun],
        is_batch: bool,
        *,
        continues: bool = False,
    ) -> list[Recorded]:
        """Records the runs, all or none. A purged text in them is replaced, as a secret would be."""
        try:
            return await self._record(destination, rendered, is_batch, continues, is_again=False)
        except HoldsPurgedText:  # The purge came while they waited.
            return await self._record(destination, rendered, is_batch, continues, is_again=True)

    async def _record(
        self,
        destination: Destination,
        sent: Sequence[RenderedRun],
        is_batch: bool,
        continues: bool,
        is_again: bool,
    ) -> list[Recorded]:
        rendered = sent
        if finder := (await self._commit_point.screening.bans(destination, is_fresh=is_again)).finder:
            rendered = await self._catalog.threads.run(self._scrub, sent, finder)
        request, address = Request(destination, rendered, is_batch, continues), destination.address
        for position, run in enumerate(rendered):
            if run.example:
                with pointing_at(f"{request.pointer(position)}/example/scope"):
                    address.grant.require_examples(address.namespace, run.example.scope)
        recorded = await self._queues.run(request, destination.key)
        if rendered is sent:
            return recorded
        return [
            each if run is old else each._replace(messages=[*each.messages, SCRUBBED])
            for each, run, old in zip(recorded, rendered, sent, strict=True)
        ]

    async def _record_all(self, requests: list[Request]) -> list[list[Recorded] | Exception]:
        """Records requests for one repo, each planned on top of the one before, and gives their outcomes."""
        try:
            await self._record_waiting(requests)
        except Exception as failure:
            return [request.outcome or failure for request in requests]
        return [request.outcome or [] for request in requests]

    async def _record_waiting(self, requests: list[Request]) -> None:
        """Plans on guessed tips, then on loaded ones, and at last under the repo's lock, until all end."""
        destination, losses = requests[0].destination, 0
        key: Hashable = destination.key
        tried = None
        for _ in range(GUESSES if self._catalog.is_shared else 1):
            if not (waiting := _waiting(requests)):
                return
            if not (likely := await self._likely_tips(waiting)) or likely == tried:
                break
            tried = likely
            if sum([len(each.runs) for each in waiting]) * (RUN_BYTES + likely.size) <= TREE_BYTES_ON_LOOP:
                plans = _chain(waiting, likely, is_guess=True)
            else:
                plans = await self._catalog.threads.run(_chain, waiting, likely, is_guess=True)
            if await self._land(plans, yields=True, is_guess=True):
                losses, self._contested[key] = 1, True
        while losses < LOSSES_BEFORE_LOCKING and (waiting := _waiting(requests)):
            key, plans = await self._load_and_plan(waiting)
            losses += await self._land(plans, yields=True)
        if _waiting(requests):
            async with self._catalog.locks.hold(key):
                while waiting := _waiting(requests):
                    await self._land((await self._load_and_plan(waiting))[1], yields=False)

    async def _likely_tips(self, requests: list[Request]) -> Tips | None:
        if not (repo := requests[0].destination.repo):
            return Tips()  # The server remembers the repos that names mean, so this is likely a new one.
        cached = self._tips.get(repo.id)
        wanted = {run.ref or (cached or repo).runs_ref for request in requests for run in request.runs}
        if not self._catalog.is_shared or (cached and repo.id not in self._contested):
            return cached and cached.only(wanted)
        found = await self._peeks.submit(Wanted(repo, wanted, cached))
        if cached and found != cached.only(wanted):
            self._contested[repo.id] = True
        return found

    async def _peek(self, wanted: list[Wanted]) -> list[Tips | None]:
        return await self._catalog.read(partial(tips.peek, wanted=wanted))

    async def _load_and_plan(self, requests: list[Request]) -> tuple[Hashable, list[Plan]]:
        """Loads the repo's tips and plans on them. Returns the key of the repo's lock, and the plans."""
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
                return destination.key, _chain(_waiting(requests), Tips())
            with ObjectReader(tx, self._packs, repo.id) as reader:
                wanted = {run.ref or repo.runs_ref for request in _waiting(requests) for run in request.runs}
                loaded = tips.load(tx, reader, repo, wanted, cached)
                return repo.id, _chain(
                    _waiting(requests), loaded, tx.together(partial(History, tx, reader, repo.id, requests))
                )

        return await self._catalog.read(read)

    async def _land(self, plans: list[Plan], *, yields: bool, is_guess: bool = False) -> bool:
        """Lands the plans and sets their outcomes. Says whether any lost a race and must be planned again."""
        stored: list[tuple[Plan, list[NewPack]]] = []
        for plan in plans:
            try:
                stored.append((plan, [await self._commit_point.store(plan.objects)] if plan.runs else []))
            except (Refusal, OSError) as failure:
                plan.request.outcome = failure
                break
        landings = [self._land_one(plan, packs, yields, is_guess) for plan, packs in stored]
        if len(landings) == 1:
            return await landings[0]
        has_lost = any(await asyncio.gather(*landings))
        if not is_guess:
            _share_refusals(plans)
        return has_lost

    async def _land_one(self, plan: Plan, packs: list[NewPack], yields: bool, is_guess: bool) -> bool:
        request, before = plan.request, plan.before
        updates = [RefUpdate(ref, before.tip_at(ref).commit, commit) for ref, commit in plan.moved.items()]
        change = Change(
            request.destination,
            updates,
            plan.moved,
            packs,
            [*plan.runs, *plan.examples],
            runs_ref=before.runs_ref,
            yields=yields,
            writes=0 if request.continues else max(1, len(plan.runs)),
        )
        try:
            if plan.offers:
                change = await self._commit_point.screening.screened(change, is_fresh=True)
                await self._catalog.write(partial(self._land_with_offers, plan=plan, change=change))
            elif plan.runs:
                [repo] = await self._commit_point.submit(change)
                with suppress(ValueError):  # It is larger than the whole cache.
                    self._tips[repo.id] = plan.after.only(plan.moved.keys()).over(self._tips.get(repo.id))
        except Exception as failure:
            for pack in packs:
                await self._commit_point.discard(pack, failure)
            if isinstance(failure, Outdated) or (
                isinstance(failure, RefsRefused) and (failure.is_stale or is_guess)
            ):
                return True
            if isinstance(failure, RefsRefused) and failure.denial:
                failure = type(failure.denial)(f"{failure.denial}. {ANOTHER_BRANCH}")
            elif isinstance(failure, RefsRefused):
                failure = Conflict(f"the run's branch {failure}", retry_after=UNTIL_MENDED_SECONDS)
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
                plan.recorded[position] = Recorded(row.execution_id, row.sha, False, example.id)


def _share_refusals(plans: Sequence[Plan]) -> None:
    """Gives a token's over-limit error to its other waiting runs, so they are not planned again to fail."""
    refused: dict[str, OverLimit] = {}
    for plan in plans:
        request, token_id = plan.request, plan.request.destination.address.grant.token_id
        if isinstance(request.outcome, OverLimit) and len(plan.runs) == 1:
            refused[token_id] = request.outcome
        elif request.outcome is None and plan.runs:
            request.outcome = refused.get(token_id)


def _waiting(requests: Sequence[Request]) -> list[Request]:
    return [request for request in requests if request.outcome is None]


def _chain(
    requests: Sequence[Request], known: Tips, history: History | None = None, is_guess: bool = False
) -> list[Plan]:
    """Plans as many requests as can land together. The others are left for the next round."""
    plans: list[Plan] = []
    planned: set[tuple[str, str]] = set()
    for request in requests:
        sent = {(run.facts.execution_id, run.facts.status) for run in request.runs}
        # Whether a repeat is a retry is known only once the first has landed.
        if planned and (not planned.isdisjoint(sent) or len(planned) * known.size > CHAINED_TREE_BYTES):
            break
        try:
            plans.append(planning.plan(request, known, history))
        except (Refusal, LookupError) as failure:  # The second is a damaged run, which fails only its retry.
            if not is_guess:  # What a guess refuses may yet be a retry.
                request.outcome = failure
        else:
            known, planned = plans[-1].after, planned | sent
    return plans
