"""A fork is a copy of catalog rows. The packs are shared, and last as long as any repo lists them."""

from collections.abc import AsyncIterator, Awaitable, Callable, Sequence, Set
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import NamedTuple

from artifacts_server.common.concurrency import in_thread
from artifacts_server.errors import Conflict
from artifacts_server.server.kernel.auth import access, credentials
from artifacts_server.server.kernel.auth.access import Address, Destination
from artifacts_server.server.kernel.auth.credentials import SigningKeys
from artifacts_server.server.kernel.catalog import (
    displacements,
    lfs,
    packs,
    pending_removals,
    purged_texts,
    refs,
    shallow,
)
from artifacts_server.server.kernel.catalog.repos import Repo
from artifacts_server.server.kernel.catalog.transaction import Transaction
from artifacts_server.server.kernel.change import Change, Creation, Outdated, expiry, new_repo
from artifacts_server.server.kernel.git import text_search
from artifacts_server.server.kernel.git.graph import Graph
from artifacts_server.server.kernel.git.objects import ZERO_ID
from artifacts_server.server.kernel.git.refs import RefUpdate
from artifacts_server.server.kernel.hooks import RowCopy, defined
from artifacts_server.server.kernel.repos import lifecycle
from artifacts_server.server.kernel.storage.opening import Storage
from artifacts_server.server.kernel.write.commit_point import CommitPoint
from artifacts_server.wire import name_rules
from artifacts_server.wire.repos import ForkRepo

# Each fork's bare repo would have its own copy of more small packs than this, while a file is only linked.
ROW_BYTES = 512 << 10
ATTEMPTS = 3
ROWS_PER_TRANSACTION = 250
# Larger transactions write the indexes' pages fewer times.
ROWS_WHEN_ALONE = 5000


class _NeedsSeveralTransactions(Exception):
    """The fork cannot be made in one short transaction."""


class _Tips(NamedTuple):
    head: str
    others: set[str]


class Forked(NamedTuple):
    repo: Repo
    token: str
    objects: int


class Forks:
    def __init__(
        self,
        storage: Storage,
        commit_point: CommitPoint,
        keys: SigningKeys,
        compact: Callable[[str], Awaitable[None]],
    ) -> None:
        self._storage, self._commit_point, self._keys, self._compact = storage, commit_point, keys, compact
        self._features = commit_point.features
        self._row_copies = defined(each.copied_ahead for each in self._features)

    async def fork(self, address: Address, request: ForkRepo) -> Forked:
        for _ in range(ATTEMPTS - 1):
            with suppress(Outdated):
                return await self._attempt(address, request)
        return await self._attempt(address, request)

    async def _attempt(self, address: Address, request: ForkRepo) -> Forked:
        catalog, grant = self._storage.catalog, address.grant
        namespace = (
            address.namespace if request.namespace is None else name_rules.check_namespace(request.namespace)
        )
        target = Address(grant, namespace, name_rules.check_repo(request.name))
        planned = new_repo(
            target,
            description=request.description,
            read_only=request.read_only,
            expires_at=expiry(request.ttl),
        )
        token, plaintext = lifecycle.first_token(grant, await self._keys.current(), planned)

        def tips_of(tx: Transaction, parent: Repo) -> _Tips | None:
            is_partial = request.default_branch_only and any(
                each.has_rows(tx, parent.id) for each in self._row_copies
            )
            return _tips(tx, parent) if is_partial else None

        def save(tx: Transaction, parent: Repo) -> Forked:
            change = _plan(tx, parent, target, Creation(planned, "forked", token=token), request)
            repo = self._commit_point.land_one(tx, change)
            _copy_the_rest(tx, parent, repo)
            for hook in defined(each.forked for each in self._features):
                hook(tx, parent, repo)
            return Forked(repo, plaintext, packs.object_count(tx, repo.id))

        def at_once(tx: Transaction) -> Forked:
            parent = address._replace(grant=credentials.confirmed(tx, grant)).get(tx)
            lifecycle.require_free(tx, target)
            if (
                _has_many_small_packs(tx, parent)
                or tips_of(tx, parent)
                or purged_texts.new_to(tx, parent, planned)
                or not all(
                    copy(parent, planned, set()).step(tx, ROWS_PER_TRANSACTION).is_done
                    for copy in self._row_copies
                )
            ):
                raise _NeedsSeveralTransactions(parent)
            return save(tx, parent)

        def finish(
            tx: Transaction, copies: Sequence[RowCopy], tips: _Tips | None, left_out: Set[str]
        ) -> Forked | None:
            latest = address.confirm(tx, parent, "read")
            if tips_of(tx, latest) != tips:
                return None
            for copy in copies:
                copy.finish(tx, left_out)
            return save(tx, latest)

        async def survey() -> tuple[_Tips | None, Set[str]]:
            """Reads the parent's tips, and finds the commits that its default branch does not reach."""
            if not (tips := await catalog.read(lambda tx: tips_of(tx, access.latest(tx, parent)))):
                return None, set()
            async with self._storage.bare.open(parent) as folder:
                graph = Graph(self._storage.git, folder.path)
                return tips, set(await graph.only_reachable_from([*tips.others], {tips.head} - {ZERO_ID}))

        try:
            return await catalog.write(at_once)
        except _NeedsSeveralTransactions as failure:
            parent: Repo = failure.args[0]
        await self._commit_point.admit(
            grant, namespace, writes=1, size=parent.total_size, new_repos=1, only_ask=True
        )
        if await catalog.read(lambda tx: _has_many_small_packs(tx, parent)):
            await self._compact(parent.id)
        await self._require_unbanned(parent, planned)
        tips, left_out = await survey()
        async with self._copied_ahead(parent, planned, left_out) as copies:
            if forked := await catalog.write(partial(finish, copies=copies, tips=tips, left_out=left_out)):
                return forked
            async with self._storage.repo_locked(parent.id):
                while not forked:
                    tips, left_out = await survey()
                    forked = await catalog.write(partial(finish, copies=copies, tips=tips, left_out=left_out))
                return forked

    @asynccontextmanager
    async def _copied_ahead(
        self, parent: Repo, fork: Repo, left_out: Set[str]
    ) -> AsyncIterator[list[RowCopy]]:
        """Copies rows in small transactions. They are removed, even after a crash, unless the fork lands."""
        catalog, copies = self._storage.catalog, []
        async with catalog.locks.hold(fork.id):
            await catalog.write(lambda tx: pending_removals.add(tx, fork.id))
            for kind in self._row_copies:
                copy = kind(parent, fork, left_out)
                while not copy.is_done:
                    rows = ROWS_WHEN_ALONE if catalog.pacing.is_alone() else ROWS_PER_TRANSACTION
                    async with catalog.pacing.paced_step():
                        copy = await catalog.write(partial(copy.step, rows=rows))
                copies.append(copy)
            yield copies

    async def _require_unbanned(self, parent: Repo, fork: Repo) -> None:
        """Refuses a parent from outside a namespace's purge that holds the purged text."""
        storage = self._storage
        if not (finder := await storage.catalog.read(lambda tx: purged_texts.new_to(tx, parent, fork))):
            return
        large = await storage.catalog.read(lambda tx: lfs.of_repo(tx, parent.id))
        async with storage.bare.open(parent) as folder:
            in_git = await text_search.objects_where(
                storage.git, folder.path, partial(text_search.holds, finder)
            )
        in_lfs = await in_thread(any, (finder.is_in_blocks(storage.packs.lfs.blocks(each)) for each in large))
        if in_git or in_lfs:
            raise Conflict(
                f"{parent.name} holds a text that a purge has removed from {fork.namespace} for good"
            )


def _has_many_small_packs(tx: Transaction, repo: Repo) -> bool:
    return repo.size > ROW_BYTES and packs.bytes_in_rows(tx, repo.id) > ROW_BYTES


def _tips(tx: Transaction, repo: Repo) -> _Tips | None:
    """Reads the tips of the default branch and of the other refs. Returns None if there are no others."""
    head = refs.target(tx, repo.id, repo.head)
    listed = refs.under(tx, repo.id)
    return _Tips(head, others) if (others := {ref.target for ref in listed} - {head}) else None


def _plan(tx: Transaction, parent: Repo, target: Address, creation: Creation, request: ForkRepo) -> Change:
    repo = creation.repo._replace(
        head=parent.head,
        runs_branch=parent.runs_branch,
        source=parent.as_source,
        parent_id=parent.id,
        family=parent.family or parent.id,
        size=parent.size,
        lfs_size=parent.lfs_size,
        new_packs=parent.new_packs,
        last_push_at=parent.last_push_at,
    )
    copied = (
        [refs.get(tx, parent.id, parent.head)] if request.default_branch_only else refs.under(tx, parent.id)
    )
    return Change(
        Destination(target, None),
        [RefUpdate(ref.name, ZERO_ID, ref.target, ref.peeled) for ref in copied if ref],
        creation=creation._replace(repo=repo, details={"parent": [parent.namespace, parent.name]}),
    )


def _copy_the_rest(tx: Transaction, parent: Repo, fork: Repo) -> None:
    packs.share(tx, parent.id, fork.id)
    lfs.share(tx, parent.id, fork.id)
    shallow.replace(tx, fork.id, shallow.roots(tx, parent.id))
    purged_texts.copy(tx, parent, fork)
    displacements.note(tx, [fork.id], fork.created_at)  # It has all the parent's objects, if not its refs.
