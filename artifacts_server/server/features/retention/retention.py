"""Removing the runs that are older than their namespace keeps.

History is cut as a shallow clone's is, so no commit id changes. Only its oldest end can go that way: a run
stays while any commit before it has to.
"""

import json
import re
import time
from collections.abc import Hashable, Mapping, Sequence, Set
from functools import partial
from typing import NamedTuple

from artifacts_server.common.clock import DAY_MS, now_ms
from artifacts_server.common.concurrency import in_thread, logged_failure
from artifacts_server.errors import InvalidInput, NotFound
from artifacts_server.server.features.declaration import Feature
from artifacts_server.server.features.examples.preparation import Preparation
from artifacts_server.server.features.runs.sql import expired_runs, runs
from artifacts_server.server.features.upstreams import upstreams
from artifacts_server.server.features.upstreams.upstreams import Upstream
from artifacts_server.server.kernel import cursors
from artifacts_server.server.kernel.auth import access
from artifacts_server.server.kernel.auth.access import Address, Destination
from artifacts_server.server.kernel.auth.grants import SERVER, Grant
from artifacts_server.server.kernel.catalog import namespaces, refs, repos
from artifacts_server.server.kernel.catalog.repos import Repo
from artifacts_server.server.kernel.catalog.transaction import Transaction, batches
from artifacts_server.server.kernel.change import Change, Outdated
from artifacts_server.server.kernel.git import ref_patterns
from artifacts_server.server.kernel.git.graph import Graph
from artifacts_server.server.kernel.git.objects import ZERO_ID
from artifacts_server.server.kernel.git.refs import Ref, RefUpdate
from artifacts_server.server.kernel.hooks import defined
from artifacts_server.server.kernel.storage.opening import Storage
from artifacts_server.server.kernel.upkeep.collection import Cut
from artifacts_server.server.kernel.upkeep.housekeeping import Housekeeping
from artifacts_server.server.kernel.upkeep.overdue import NAMES_LOGGED, name_some
from artifacts_server.server.kernel.write.commit_point import CommitPoint
from artifacts_server.wire.base import Page
from artifacts_server.wire.namespaces import PreviewRetention, RepoRetention

# Each cut packs a repo again, so a namespace is cut this many times in its period, and at least daily.
CUTS_PER_PERIOD = 30
RETRY_SECONDS = 60
REPOS_AT_ONCE = 100
RUNS_PER_TRANSACTION = 200
# Release 0.2.0 kept an example's commits under such refs.
_PIN = re.compile(rb"refs/retained/[0-9a-f]{40}")


class _Plan(NamedTuple):
    repo: Repo
    counts: RepoRetention
    removed: list[str]
    """The commits whose runs go, the oldest first."""
    pins: list[RefUpdate]
    cut: Cut


class Retention:
    def __init__(
        self,
        storage: Storage,
        commit_point: CommitPoint,
        housekeeping: Housekeeping,
        preparation: Preparation,
        features: Sequence[Feature],
    ) -> None:
        self._storage, self._catalog, self._commit_point = storage, storage.catalog, commit_point
        self._collection, self._preparation = housekeeping.collection, preparation
        self._overdue, self._room = housekeeping.overdue, housekeeping.room
        self._hooks = defined(each.cut for each in reversed(features))
        self._due: dict[tuple[str, float], float] = {}
        """The time of the next cut, by a namespace's name and period."""

    async def cut_due(self) -> float | None:
        """Cuts each namespace that is due. Returns the seconds until the next one is."""
        wanted = await self._catalog.read(namespaces.with_retention)
        held = (await self._overdue.held()).of_features
        self._due = due = {rule: self._due.get(rule, 0) for rule in wanted.items() if rule not in held}
        for name, days in [rule for rule, when in due.items() if when <= time.monotonic()]:
            async with self._catalog.try_lock(f"retention of {name}") as is_ours:
                is_done = not is_ours or await self._cut_namespace(name, days)
            pause = min(days / CUTS_PER_PERIOD, 1) * DAY_MS / 1000
            due[name, days] = time.monotonic() + (pause if is_done else min(pause, RETRY_SECONDS))
        waits = [max(1, when - time.monotonic()) for when in due.values()]
        return min(filter(None, [*waits, self._overdue.seconds_held]), default=None)

    async def _cut_namespace(self, name: str, days: float) -> bool:
        """Removes a namespace's old runs. Returns False if any repo is to be tried again."""
        before, after, failures = _cutoff(days), "", 0
        while found := await self._catalog.read(partial(_candidates, name, before, after, REPOS_AT_ONCE)):
            for repo in found:
                failures += 1
                with logged_failure(f"removing the old runs of {name}/{repo.name}"):
                    async with self._room.made():
                        await self._preparation.prepare_repo(repo.id)
                        await self._carry_out(await self._plan(repo, before), days)
                    failures -= 1
            after = found[-1].name
        return not failures

    async def preview(self, grant: Grant, name: str, query: PreviewRetention) -> Page[RepoRetention]:
        """Counts what retention would remove and keep in each repo."""
        grant.require("admin", name, "*", None)
        if not (namespace := await self._catalog.read(lambda tx: namespaces.get(tx, name))):
            raise NotFound("Namespace not found")
        if not (days := query.keep_runs_days or namespace.keep_runs_days):
            raise InvalidInput(
                "The namespace keeps all its runs: give keep_runs_days", pointer="/keep_runs_days"
            )
        position, before = cursors.position(query.cursor, "retention"), _cutoff(days)
        after = position[1] if position else ""
        found = await self._catalog.read(partial(_candidates, name, before, after, query.limit + 1))
        page, cursor = cursors.cut(found, query.limit, "retention", lambda repo: (0, repo.name))
        return Page([(await self._plan(repo, before)).counts for repo in page], query.limit, cursor)

    async def _plan(self, repo: Repo, before: int) -> _Plan:
        def load(tx: Transaction) -> tuple[Repo, list[Ref], dict[str, str], set[str]]:
            old = runs.received_before(tx, repo.id, before)
            return access.latest(tx, repo), refs.under(tx, repo.id), old, expired_runs.commits(tx, repo.id)

        repo, listed, old, expired = await self._catalog.read(load)
        async with self._storage.bare.open(repo) as folder:
            parents = await Graph(self._storage.git, folder.path).parents([ref.target for ref in listed])
        expired -= await self._catalog.read(lambda tx: runs.commits(tx, repo.id))  # Those were pushed back.
        upstream = await self._catalog.read(lambda tx: upstreams.get(tx, repo.id))
        unpushed = await in_thread(_unpushed, upstream, listed, parents)
        return await in_thread(_planned, repo, listed, parents, old, expired, unpushed)

    async def _carry_out(self, plan: _Plan, days: float) -> None:
        """Removes the planned runs.

        The oldest rows go last, with the objects, so that a crash leaves the repo due for another cut.
        """
        repo = plan.repo

        def remove(tx: Transaction, shas: Sequence[str]) -> None:
            latest, namespace = access.latest(tx, repo), namespaces.get(tx, repo.namespace)
            is_wanted = namespace and namespace.keep_runs_days and namespace.keep_runs_days <= days
            if not is_wanted:
                raise Outdated("the namespace's limits have changed meanwhile")
            for hook in self._hooks:
                hook(tx, repo.id, shas)
            if not latest.generation:  # The commit point looks for expired runs only after generation 0.
                repos.save_settings(tx, latest._replace(generation=1))

        if not plan.removed and not plan.cut.dropped:
            return
        destination = Destination(Address(SERVER, repo.namespace, repo.name), repo)
        for pins in batches(plan.pins):
            await self._commit_point.submit(
                Change(destination, pins, generation=repo.generation, rewrites=True)
            )
        oldest = plan.removed[:RUNS_PER_TRANSACTION]
        for some in batches(plan.removed[RUNS_PER_TRANSACTION:], RUNS_PER_TRANSACTION):
            await self._catalog.write(partial(remove, shas=some))
        if plan.cut.dropped:
            await self._collection.cut(repo.id, plan.cut._replace(finish=partial(remove, shas=oldest)))
        else:
            await self._catalog.write(partial(remove, shas=oldest))


def overdue(tx: Transaction, now: int) -> dict[Hashable, str]:
    """Describes the old runs of each namespace. They stay only for as long as it keeps the same period."""
    return {
        (name, days): f"runs older than {days:g} days in the namespace {name}, in {name_some(old)}"
        for name, days in namespaces.with_retention(tx).items()
        if (old := runs.repos_with_older(tx, name, now - round(days * DAY_MS), "", NAMES_LOGGED + 1))
    }


def _cutoff(days: float) -> int:
    return now_ms() - round(days * DAY_MS)


def _candidates(namespace: str, before: int, after: str, limit: int, tx: Transaction) -> list[Repo]:
    names = runs.repos_with_older(tx, namespace, before, after, limit)
    return [repo for name in names if (repo := repos.by_name(tx, namespace, name))]


def _unpushed(
    upstream: Upstream | None, listed: Sequence[Ref], parents: Mapping[str, Sequence[str]]
) -> set[str]:
    """Finds the commits that a push upstream has yet to get. After a cut it could never take them."""
    if not upstream or upstream.direction != "push":
        return set()
    wanted = {ref.peeled or ref.target for ref in listed if ref_patterns.matches(upstream.refs, ref.name)}
    pushed = {*json.loads(upstream.pushed or "{}").values()}
    for sha, own in reversed([*parents.items()]):
        for reached in (wanted, pushed):
            reached.update(own if sha in reached else ())
    return wanted - pushed


def _planned(
    repo: Repo,
    listed: Sequence[Ref],
    parents: Mapping[str, Sequence[str]],
    old: Mapping[str, str],
    expired: Set[str],
    unpushed: Set[str],
) -> _Plan:
    loose: set[str] = set()  # These commits are old, and so is all their history.
    for sha, own in parents.items():
        if (sha in old or sha in expired) and sha not in unpushed and loose.issuperset(own):
            loose.add(sha)
    pins = {ref.name: ref.target for ref in listed if _PIN.fullmatch(ref.name) and ref.target in loose}
    at_refs = loose & {ref.peeled or ref.target for ref in listed if ref.name not in pins}
    # The commit before those that stay is kept unlisted: a clone that ends there could not fetch otherwise.
    edge = {parent for sha, own in parents.items() if sha not in loose for parent in own if parent in loose}
    kept = at_refs | edge
    removed = [sha for sha in old if sha in loose and sha not in at_refs]
    updates = [RefUpdate(name, sha, ZERO_ID) for name, sha in pins.items()]
    counts = RepoRetention(
        repo=repo.name,
        removed=len(removed),
        kept_for_refs=len(at_refs & old.keys()),
        kept_for_commits=len(old.keys() - loose - unpushed),
        kept_for_upstream=len(old.keys() & unpushed),
    )
    return _Plan(repo, counts, removed, updates, Cut([sha for sha in kept if parents[sha]], loose - kept))
