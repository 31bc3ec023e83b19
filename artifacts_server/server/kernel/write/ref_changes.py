"""Planning a move of refs on a client's word: which commits and runs the repo gains and loses."""

from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

from artifacts_server.errors import Conflict, Refusal
from artifacts_server.server.kernel.auth import access
from artifacts_server.server.kernel.auth.access import Destination
from artifacts_server.server.kernel.catalog import refs as ref_rows
from artifacts_server.server.kernel.catalog.repos import Repo
from artifacts_server.server.kernel.catalog.transaction import Transaction, batches
from artifacts_server.server.kernel.change import Change, ObjectsGone, Outdated, RefsRefused, StaleRef
from artifacts_server.server.kernel.git import refs
from artifacts_server.server.kernel.git.graph import Graph, Tip
from artifacts_server.server.kernel.git.objects import ZERO_ID, Kind
from artifacts_server.server.kernel.git.packs import PackFiles, SmallPack
from artifacts_server.server.kernel.git.refs import RefUpdate
from artifacts_server.server.kernel.read.content import Contents
from artifacts_server.server.kernel.storage.opening import Storage
from artifacts_server.server.kernel.write.commit_point import CommitPoint

REFS_PER_WRITE = 250
_USUAL_DEFAULTS = (refs.BRANCHES + b"main", refs.BRANCHES + b"master")

Refusals = Mapping[bytes, Refusal]


class RefRequest(NamedTuple):
    destination: Destination
    updates: Sequence[RefUpdate]
    atomic: bool
    pack: SmallPack | PackFiles | None = None
    quarantine: Path | None = None
    """Where git can read `pack`."""
    generation: int | None = None
    """The generation of the objects that `pack` was checked against."""


class RefChanges:
    def __init__(self, storage: Storage, commit_point: CommitPoint) -> None:
        self._storage, self._commit_point = storage, commit_point

    async def apply(self, request: RefRequest) -> Refusals:
        """Lands the updates, and returns the refs that were refused. The others are durable."""
        refused: dict[bytes, Refusal] = {}
        try:
            async with AsyncExitStack() as held:
                # What a change loses depends on every other ref. Without the lock, it might never land.
                await held.enter_async_context(self._storage.repo_locked(request.destination.key))
                new_packs = None
                while True:
                    change, later = await self._plan(request, refused)
                    if new_packs is None:
                        new_packs = await held.enter_async_context(self._commit_point.stored(request.pack))
                    try:
                        await self._commit_point.submit(change._replace(packs=new_packs))
                        await self._land_in_parts(change, later, refused)
                        return refused
                    except RefsRefused as some:
                        refused |= some.refusals
                        _stop_if_hopeless(request, refused)
                    except Outdated:
                        pass
        except RefsRefused as hopeless:
            return hopeless.refusals

    async def _land_in_parts(
        self, first: Change, later: Sequence[RefUpdate], refused: dict[bytes, Refusal]
    ) -> None:
        """Lands the rest of a long push. The first part is durable, so a refusal fails only its own refs."""
        for part in batches(later, REFS_PER_WRITE):
            while part := [update for update in part if update.name not in refused]:
                try:
                    async with self._storage.catalog.pacing.paced_step():
                        await self._commit_point.submit(first._replace(updates=part, entries=(), writes=0))
                    break
                except RefsRefused as some:
                    refused |= some.refusals
                except Refusal as refusal:
                    refused |= {update.name: refusal for update in part}

    async def try_create(self, destination: Destination, update: RefUpdate, named: str) -> bool:
        """Creates a ref without git, if a ref is known to reach its target, and says whether it did.

        `named` is the revision that led to the target.
        """

        def plan(tx: Transaction) -> Change | None:
            assert destination.repo
            with Contents(tx, self._storage.packs, repo := access.latest(tx, destination.repo)) as contents:
                tips = (contents.ref_target(named), contents.ref_target("HEAD"))
                if update.new not in tips:
                    return None
                is_a_commit = contents.kind(update.new) == Kind.COMMIT
            return Change(destination, [update], version=repo.version) if is_a_commit else None

        async with self._storage.catalog.locks.hold(destination.key):
            with suppress(Outdated, RefsRefused):
                if change := await self._storage.catalog.read(plan):
                    return bool(await self._commit_point.submit(change))
        return False

    async def _plan(
        self, request: RefRequest, refused: dict[bytes, Refusal]
    ) -> tuple[Change, list[RefUpdate]]:
        """Plans the updates that are not yet in `refused`, and adds the impossible ones to that.

        Returns the change, and the updates that may land after it.
        """
        destination = request.destination
        repo, before = await self._storage.catalog.read(partial(_snapshot, destination=destination))
        if repo and request.generation not in (None, repo.generation):
            raise ObjectsGone
        async with bare_repo(self._storage, repo) as path:
            graph = Graph(self._storage.git, path, request.quarantine if request.pack else None)
            tips = await graph.tips(update.new for update in request.updates if not update.deletes)
            updates = await self._storage.catalog.threads.run(
                _possible_updates, request, before, tips, refused
            )
            _stop_if_hopeless(request, refused)
            after = {**before, **{update.name: update.new for update in updates}}
            new_tips = [*dict.fromkeys(update.new for update in updates if not update.deletes)]
            old_tips = [update.old for update in updates if not update.creates]
            lost = await graph.only_reachable_from(old_tips, set(after.values()) - {ZERO_ID})
            # Git is asked only where the answer matters: the write scope may move most refs anywhere.
            may_force = destination.address.grant.has("write")
            asked = [each for each in updates if not may_force or (repo and repo.protects(each.name))]
            later = (
                [] if request.atomic or lost else await _deferrable_updates(graph, updates, before.values())
            )
            change = Change(
                destination,
                sorted(updates, key=_landing_order)[:REFS_PER_WRITE] if later else updates,
                fast_forwards={each.name for each in asked if await _is_fast_forward(graph, each)},
                entries=await self._commit_point.readers.gained(graph, new_tips, before.values()),
                lost=lost,
                generation=repo.generation if repo else None,
                version=repo.version if repo and lost else None,
            )
            return change, later


@asynccontextmanager
async def bare_repo(storage: Storage, repo: Repo | None) -> AsyncIterator[Path]:
    """Opens a repo's bare repo, or an empty one for a repo that does not exist yet."""
    if not repo:
        yield storage.folder.empty_repo
        return
    async with storage.bare.open(repo) as folder:
        yield folder.path


def _snapshot(tx: Transaction, destination: Destination) -> tuple[Repo | None, dict[bytes, str]]:
    if not destination.repo:
        return None, {}
    repo = access.latest(tx, destination.repo)
    return repo, {ref.name: ref.target for ref in ref_rows.under(tx, repo.id)}


def _possible_updates(
    request: RefRequest, before: Mapping[bytes, str], tips: Mapping[str, Tip], refused: dict[bytes, Refusal]
) -> list[RefUpdate]:
    updates = []
    for update in request.updates:
        if refusal := refused.get(update.name) or _refusal(update, before, tips.get(update.new)):
            refused[update.name] = refusal
        else:
            updates.append(update if update.deletes else update._replace(peeled=tips[update.new].peeled))
    return updates


def _landing_order(update: RefUpdate) -> tuple[bool, bool]:
    """Sorts branches first: they tend to reach all that a push brings, and include a new repo's default."""
    return update.name not in _USUAL_DEFAULTS, not update.name.startswith(refs.BRANCHES)


async def _deferrable_updates(
    graph: Graph, updates: Sequence[RefUpdate], known: Iterable[str]
) -> list[RefUpdate]:
    """Picks the updates of a long push that can land later, because the repo gains no commit by them.

    The push then need not hold the writer all at once.
    """
    if len(updates) <= REFS_PER_WRITE:
        return []
    ordered = sorted(updates, key=_landing_order)
    first, rest = ordered[:REFS_PER_WRITE], ordered[REFS_PER_WRITE:]
    if all(update.deletes for update in updates):
        return rest
    if not all(update.creates and not update.deletes for update in updates):
        return []
    reached = {*known, *(update.new for update in first)}
    return [] if await graph.only_reachable_from([*{each.new for each in rest} - reached], reached) else rest


def _refusal(update: RefUpdate, current: Mapping[bytes, str], tip: Tip | None) -> Refusal | None:
    """Finds what makes an update impossible to plan. The commit point decides whether it is allowed."""
    if current.get(update.name, ZERO_ID) != update.old:
        return StaleRef()
    if problem := refs.name_problem(update.name):
        return Conflict(problem)
    if update.deletes:
        return None
    if not tip:
        return Conflict("missing necessary objects")
    if update.name.startswith(refs.BRANCHES) and tip.kind != Kind.COMMIT:
        return Conflict("a branch must point at a commit")
    return None


async def _is_fast_forward(graph: Graph, update: RefUpdate) -> bool:
    is_moved = not (update.creates or update.deletes or update.old == update.new)
    return (
        is_moved and not update.name.startswith(refs.TAGS) and await graph.is_ancestor(update.old, update.new)
    )


def _stop_if_hopeless(request: RefRequest, refused: Refusals) -> None:
    if len(refused) == len(request.updates) or (refused and request.atomic):
        others = dict.fromkeys((update.name for update in request.updates), Conflict("atomic push failed"))
        raise RefsRefused({**others, **refused})
