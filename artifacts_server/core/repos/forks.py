"""A fork is a copy of catalog rows. The packs are shared, and last as long as any repo lists them."""

from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from artifacts_server.core.auth import access, credentials
from artifacts_server.core.auth.access import Address, Destination
from artifacts_server.core.auth.credentials import SigningKeys
from artifacts_server.core.repos import lifecycle
from artifacts_server.core.write.change import Change, Creation, Outdated, expiry, new_repo
from artifacts_server.core.write.commit_point import CommitPoint
from artifacts_server.git.graph import Graph
from artifacts_server.git.objects import ZERO_ID
from artifacts_server.git.refs import RefUpdate
from artifacts_server.storage.catalog import (
    displacements,
    expired_runs,
    lineage,
    packs,
    purges,
    refs,
    runs,
    shallow,
)
from artifacts_server.storage.catalog.repos import Repo
from artifacts_server.storage.catalog.transaction import Transaction
from artifacts_server.storage.opening import Storage
from artifacts_server.wire import name_rules
from artifacts_server.wire.repos import ForkRepo

ROW_BYTES = 512 << 10


class _InRows(Exception):
    """Each fork's bare repo would have its own copy of so many small packs, while a file is only linked."""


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

    async def fork(self, address: Address, request: ForkRepo) -> Forked:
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

        def save(tx: Transaction, parent: Repo, left_out: Sequence[str]) -> Forked:
            change = _plan(tx, parent, target, Creation(planned, "forked", token=token), request)
            repo = self._commit_point.land_one(tx, change)
            _copy_rows(tx, parent, repo, left_out)
            return Forked(repo, plaintext, packs.object_count(tx, repo.id))

        def at_once(tx: Transaction, is_compacted: bool) -> Forked | Repo:
            """Or else the parent, when only git can tell which of its runs to leave out."""
            parent = address._replace(grant=credentials.confirmed(tx, grant)).get(tx)
            if (
                not is_compacted
                and parent.size > ROW_BYTES
                and packs.bytes_in_rows(tx, parent.id) > ROW_BYTES
            ):
                lifecycle.require_free(tx, target)
                raise _InRows(parent.id)
            if request.default_branch_only and _tips(tx, parent)[1]:
                lifecycle.require_free(tx, target)
                return parent
            return save(tx, parent, [])

        def as_planned(tx: Transaction, tips: tuple[str, set[str]], left_out: Sequence[str]) -> Forked:
            latest = address.confirm(tx, parent, "read")
            if _tips(tx, latest) != tips:
                raise Outdated("the repo has changed meanwhile")
            return save(tx, latest, left_out)

        try:
            found = await catalog.write(partial(at_once, is_compacted=False))
        except _InRows as loose:
            await self._compact(*loose.args)
            found = await catalog.write(partial(at_once, is_compacted=True))
        if isinstance(found, Forked):
            return found
        parent = found
        async with self._storage.writers_held(parent.id):
            while True:
                head, others = tips = await catalog.read(lambda tx: _tips(tx, access.latest(tx, parent)))
                async with self._storage.bare.open(parent) as folder:
                    graph = Graph(self._storage.git, folder.path)
                    left_out = await graph.only_reachable_from(list(others), {head} - {ZERO_ID})
                with suppress(Outdated):
                    return await catalog.write(partial(as_planned, tips=tips, left_out=left_out))


def _tips(tx: Transaction, repo: Repo) -> tuple[str, set[str]]:
    """The default branch's, and the others that may have runs of their own."""
    head = refs.target(tx, repo.id, repo.head)
    listed = refs.under(tx, repo.id) if runs.any_in(tx, repo.id) else []
    return head, {ref.target for ref in listed} - {head}


def _plan(tx: Transaction, parent: Repo, target: Address, creation: Creation, request: ForkRepo) -> Change:
    repo = creation.repo._replace(
        head=parent.head,
        runs_branch=parent.runs_branch,
        source=f"artifacts:{parent.namespace}/{parent.name}",
        family=parent.family or parent.id,
        size=parent.size,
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


def _copy_rows(tx: Transaction, parent: Repo, fork: Repo, left_out: Sequence[str]) -> None:
    packs.share(tx, parent.id, fork.id)
    shallow.replace(tx, fork.id, shallow.roots(tx, parent.id))
    runs.copy(tx, parent.id, fork.id, fork.namespace)
    if fork.namespace == parent.namespace:  # Its links would show one namespace the runs of another.
        lineage.copy(tx, parent.id, fork.id)
    runs.remove_commits(tx, fork.id, left_out)
    purges.copy_runs(tx, parent.id, fork.id)
    expired_runs.copy(tx, parent.id, fork.id)
    displacements.note(tx, [fork.id], fork.created_at)  # It has all the parent's objects, if not its refs.
