"""Collecting garbage: a repo's packs are replaced by what its refs reach, and what may yet be undone.

Pushes skip the connectivity walk, so git checks that what is kept names nothing outside itself. The long work
comes before the repo's lock, and only what was written meanwhile is packed under it.
"""

from collections.abc import Callable, Sequence, Set
from contextlib import AsyncExitStack
from functools import partial
from pathlib import Path
from typing import NamedTuple

from artifacts_server.common.clock import DAY_MS, now_ms
from artifacts_server.common.concurrency import KeyedLocks, in_thread, logged_failure, uninterrupted
from artifacts_server.common.fairness import Slots
from artifacts_server.errors import NotFound
from artifacts_server.server.kernel.auth import access
from artifacts_server.server.kernel.auth.access import Address
from artifacts_server.server.kernel.catalog import displacements, events, lfs, packs, refs, repos, shallow
from artifacts_server.server.kernel.catalog.packs import NewPack
from artifacts_server.server.kernel.catalog.repos import Repo
from artifacts_server.server.kernel.catalog.transaction import Transaction
from artifacts_server.server.kernel.change import Outdated
from artifacts_server.server.kernel.git import lfs_pointers, repo_copy
from artifacts_server.server.kernel.git.graph import Graph
from artifacts_server.server.kernel.git.packs import CHECKSUM_BYTES, HEADER, PackFiles, SmallPack
from artifacts_server.server.kernel.git.quarantine import Quarantine
from artifacts_server.server.kernel.hooks import defined
from artifacts_server.server.kernel.jobs import Load
from artifacts_server.server.kernel.settings import Settings
from artifacts_server.server.kernel.storage.bare import bare_folder
from artifacts_server.server.kernel.storage.opening import Storage
from artifacts_server.server.kernel.upkeep.overdue import Overdue
from artifacts_server.server.kernel.write.commit_point import CommitPoint, replace_lfs, replace_packs
from artifacts_server.wire.repos import Collected

REPOS_AT_ONCE = 16
# Above this size, a repo is packed again only for a share of garbage that pays for the work.
ALWAYS_WORTH_BYTES = 64 << 20
WORTH_SHARE = 0.05
# Packs that a fork still holds stay on the disk, beside the new one.
SHARED_WORTH_SHARE = 0.5


class Cut(NamedTuple):
    """History that goes although refs reach it."""

    roots: Sequence[str] = ()
    """The commits that lose their parents."""
    dropped: Set[str] = frozenset()
    finish: Callable[[Transaction], None] | None = None
    """A step that runs in the transaction that takes the objects away."""


_NO_CUT = Cut()


class _Outcome(NamedTuple):
    repo: Repo
    is_clean: bool
    """Whether no garbage is left from before `since`."""


class _State(NamedTuple):
    repo: Repo
    last_event: int
    targets: set[str]
    former: set[str]
    shallow: list[str]
    pack_count: int
    is_shared: bool


class Collection:
    def __init__(
        self, storage: Storage, settings: Settings, commit_point: CommitPoint, load: Load, overdue: Overdue
    ) -> None:
        self._overdue = overdue
        self._storage, self._settings, self._commit_point, self._load = storage, settings, commit_point, load
        self._grace_ms = round(settings.event_retention_days * DAY_MS)
        self._slots = Slots(running=3, waiting=64, what="collections")
        self._under_way = KeyedLocks()

    async def collect_due(self) -> float | None:
        catalog, since = self._storage.catalog, now_ms() - self._grace_ms
        if (await self._overdue.held()).history:
            return self._overdue.seconds_held
        due = await catalog.read(partial(displacements.older_than, before=since, limit=REPOS_AT_ONCE))
        for repo_id in due[:1] if self._load.is_busy else due:
            async with catalog.try_lock(f"collecting {repo_id}") as is_ours:
                if is_ours:
                    await self._in_background(repo_id, since)
        oldest = await catalog.read(displacements.oldest)
        return None if oldest is None else max(1, (oldest + self._grace_ms - now_ms()) / 1000)

    async def _in_background(self, repo_id: str, since: int) -> None:
        is_clean = False
        with logged_failure("collecting garbage"):
            try:
                is_clean = (await self._collect(repo_id, since, _NO_CUT, only_if_worth_it=True)).is_clean
            except NotFound:
                is_clean = True

        def note(tx: Transaction) -> None:
            displacements.postpone(tx, repo_id, since + min(self._grace_ms, DAY_MS))
            if is_clean:
                displacements.settle(tx, repo_id, since)

        await self._storage.catalog.write(note)

    async def on_demand(self, address: Address, grace_seconds: float | None) -> Collected:
        before = await address.read(self._storage.catalog, "admin")
        since = now_ms() - (self._grace_ms if grace_seconds is None else round(grace_seconds * 1000))

        def confirm(tx: Transaction) -> None:
            address.confirm(tx, before, "admin")

        after, _ = await self._collect(before.id, since, Cut(finish=confirm))
        return Collected(size=after.total_size, freed=max(0, before.total_size - after.total_size))

    async def cut(self, repo_id: str, cut: Cut) -> None:
        await self._collect(repo_id, now_ms() - self._grace_ms, cut)

    async def _collect(
        self, repo_id: str, since: int, cut: Cut, *, only_if_worth_it: bool = False
    ) -> _Outcome:
        """Removes unreachable objects and LFS files."""
        # Of two collections of one repo at once, the later to finish would be refused.
        async with self._under_way.hold(repo_id), self._slots.slot():
            repo, is_clean = await self._collect_packs(repo_id, since, cut, only_if_worth_it)
            for hook in defined(each.collected for each in self._commit_point.features):
                await hook(self._storage, repo_id)
            return _Outcome(await self._collect_lfs(repo, since), is_clean)

    async def _collect_lfs(self, repo: Repo, since: int) -> Repo:
        """Removes the LFS objects that no kept commit points at, unless they were offered after `since`."""
        storage = self._storage

        def old_oids(tx: Transaction) -> set[str]:
            return {each.oid for each in lfs.of_repo(tx, repo.id, since)}

        async def kept_oids(known: Set[str]) -> tuple[set[str], set[str]]:
            """Returns the kept tips, and the oids that their history points at beyond that of `known`."""
            state = await storage.catalog.write(partial(_load, repo_id=repo.id, since=since, after_event=0))
            _require_same(state.repo.generation, repo.generation)
            async with storage.bare.open(state.repo) as folder, storage.folder.workspace() as workspace:
                tips = await _kept_tips(Graph(storage.git, folder.path), state, _NO_CUT)
                revisions = [*tips, *(f"^{oid}" for oid in known)]
                found = await lfs_pointers.reached(storage.git, folder.path, revisions, workspace)
            return {*tips}, {*found}

        def remove(tx: Transaction) -> Repo:
            latest = access.latest(tx, repo)
            return self._commit_point.publish(tx, latest, replace_lfs(tx, latest, unused & old_oids(tx)))

        if not (unused := await storage.catalog.read(old_oids)):
            return repo
        tips, kept = await kept_oids(set())
        if not (unused := unused - kept):
            return repo
        async with storage.repo_locked(repo.id):
            unused -= (await kept_oids(tips))[1]
            return await uninterrupted(storage.catalog.write(remove))

    async def _collect_packs(self, repo_id: str, since: int, cut: Cut, only_if_worth_it: bool) -> _Outcome:
        storage = self._storage
        async with AsyncExitStack() as held:
            state = await storage.catalog.read(partial(_load, repo_id=repo_id, since=since, after_event=0))
            # The bare repo stays open to the end, so that a purge knows that this may still hold its text.
            source = Graph(storage.git, (await held.enter_async_context(storage.bare.open(state.repo))).path)
            tips = await _kept_tips(source, state, cut)
            if not cut.dropped:
                overhead = state.pack_count * (HEADER.size + CHECKSUM_BYTES)
                garbage = state.repo.size - overhead - await source.stored_bytes(tips)
                if garbage <= 0 or (only_if_worth_it and not _is_worth_it(state, garbage)):
                    return _Outcome(state.repo, is_clean=garbage <= 0)
            copy = _Copy(storage, self._settings, await held.enter_async_context(storage.folder.workspace()))
            await copy.begin(sorted({*state.shallow, *cut.roots}))
            first = await held.enter_async_context(self._commit_point.stored(await copy.add(source, tips)))
            async with storage.repo_locked(repo_id):
                repo = await uninterrupted(self._finish(state, copy, first, cut))
        await storage.replies.forget(repo_id)
        return _Outcome(repo, is_clean=True)

    async def _finish(self, before: _State, copy: "_Copy", first: list[NewPack], cut: Cut) -> Repo:
        storage, repo_id, later = self._storage, before.repo.id, None
        # This read runs as a write, so that it follows any run that was checked before the lock was taken.
        state = await storage.catalog.write(
            partial(_load, repo_id=repo_id, since=0, after_event=before.last_event)
        )
        _require_same(state.repo.generation, before.repo.generation)
        if state.targets != before.targets or state.former:
            async with storage.bare.open(state.repo) as folder:
                source = Graph(storage.git, folder.path)
                known = [f"^{oid}" for oid in before.targets]
                later = await copy.add(source, [*await _kept_tips(source, state, cut), *known])
        roots = await copy.roots_held()

        def replace(tx: Transaction) -> Repo:
            repo = latest = access.latest(tx, state.repo)
            _require_same(repo.generation, state.repo.generation)
            _require_same({ref.target for ref in refs.under(tx, repo_id)}, state.targets)
            shallow.replace(tx, repo_id, roots)
            repo = replace_packs(
                tx, repo, [pack.id for pack in packs.of_repo(tx, repo_id)], [*first, *second]
            )
            repos.save_settings(tx, repo := repo._replace(generation=repo.generation + 1, new_packs=0))
            if cut.finish:
                cut.finish(tx)
            return self._commit_point.publish(tx, latest, repo)

        async with self._commit_point.stored(later) as second:
            return await storage.catalog.write(replace)


class _Copy:
    """A repo that begins empty, and takes each pack as it would a push."""

    def __init__(self, storage: Storage, settings: Settings, workspace: Path) -> None:
        self._git, self._settings, self._workspace = storage.git, settings, workspace
        self._repo = workspace / "kept.git"
        self._quarantines = [self._repo / "objects", workspace]
        self._roots: list[str] = []

    async def begin(self, roots: list[str]) -> None:
        self._roots = roots
        await in_thread(bare_folder.create_empty, self._repo)
        await in_thread(bare_folder.set_shallow_roots, self._repo, roots)

    async def add(self, source: Graph, revisions: Sequence[str]) -> SmallPack | PackFiles | None:
        """Packs what `revisions` reach, and checks that pack into the copy. Call it at most twice."""
        env = {"GIT_SHALLOW_FILE": str(self._repo / "shallow")} if self._roots else {}
        files = await repo_copy.pack_of(self._git, source.repo, revisions, self._workspace, env)
        quarantine = Quarantine(self._git, self._repo, self._quarantines.pop(0), self._settings)
        count = await in_thread(files.count_objects)
        return await quarantine.admit(files.pack, count) if count else None

    async def roots_held(self) -> list[str]:
        return list(await Graph(self._git, self._repo, self._workspace).tips(self._roots))


def _load(tx: Transaction, repo_id: str, since: int, after_event: int) -> _State:
    if not (repo := repos.by_id(tx, repo_id)):
        raise NotFound("Repository not found")
    return _State(
        repo,
        events.newest(tx),
        {ref.target for ref in refs.under(tx, repo_id)},
        events.former_tips(tx, repo_id, since, after_event),
        shallow.roots(tx, repo_id),
        len(packs.of_repo(tx, repo_id)),
        packs.any_shared(tx, repo_id),
    )


async def _kept_tips(source: Graph, state: _State, cut: Cut) -> list[str]:
    """Lists the tips to keep. A former tip may have gone already, to a trim or an earlier cut."""
    return [*state.targets, *await source.tips(state.former - state.targets - cut.dropped)]


def _is_worth_it(state: _State, garbage: int) -> bool:
    size = state.repo.size
    if state.is_shared:
        return garbage >= size * SHARED_WORTH_SHARE
    return size <= ALWAYS_WORTH_BYTES or garbage >= size * WORTH_SHARE


def _require_same(now: object, before: object) -> None:
    if now != before:
        raise Outdated("nothing was collected: the repo was rewritten meanwhile, so try again", retry_after=1)
