"""A fork is a copy of catalog rows. The packs are shared, and last as long as any repo lists them."""

from collections.abc import Sequence
from typing import NamedTuple

from artifacts_server.git.graph import Graph
from artifacts_server.git.objects import ZERO_ID
from artifacts_server.repos import access, commit_point, events, lifecycle, names
from artifacts_server.repos.access import Address
from artifacts_server.repos.backend import Backend
from artifacts_server.storage.catalog import packs, refs, runs, shallow
from artifacts_server.storage.catalog.repos import Repo
from artifacts_server.storage.catalog.transaction import Transaction
from artifacts_server.wire.repos import ForkRepo


class Forked(NamedTuple):
    repo: Repo
    token: str
    objects: int


async def fork(backend: Backend, address: Address, request: ForkRepo) -> Forked:
    namespace = address.namespace if request.namespace is None else names.check_namespace(request.namespace)
    target = Address(address.grant, namespace, request.name)

    def authorised(tx: Transaction) -> Repo:
        parent = address.get(tx)
        lifecycle.require_free(tx, *target)
        return parent

    parent = await backend.catalog.read(authorised)
    async with backend.ref_locks.hold(parent.id):
        left_out = await _off_default_branch(backend, parent) if request.default_branch_only else []
        return await backend.catalog.write(
            lambda tx: _copy(tx, backend, access.latest(tx, parent), target, request, left_out)
        )


async def _off_default_branch(backend: Backend, parent: Repo) -> list[str]:
    """The commits whose runs a fork of the default branch does not inherit."""

    def tips(tx: Transaction) -> tuple[str, set[str]]:
        head = refs.target(tx, parent.id, access.latest(tx, parent).head)
        listed = refs.under(tx, parent.id) if runs.any_in(tx, parent.id) else []
        return head, {ref.target for ref in listed} - {head}

    head, others = await backend.catalog.read(tips)
    if not others:
        return []
    async with backend.bare.open(parent) as folder:
        return await Graph(backend.git, folder.path).only_reachable_from(list(others), {head} - {ZERO_ID})


def _copy(
    tx: Transaction,
    backend: Backend,
    parent: Repo,
    target: Address,
    request: ForkRepo,
    left_out: Sequence[str],
) -> Forked:
    lifecycle.require_free(tx, *target)
    repo = lifecycle.add(
        *(tx, backend, target.namespace, target.name),
        description=request.description,
        head=parent.head,
        read_only=request.read_only,
        source=f"artifacts:{parent.namespace}/{parent.name}",
        family=parent.family or parent.id,
    )
    packs.share(tx, parent.id, repo.id)
    refs.copy(tx, parent.id, repo.id, only=parent.head if request.default_branch_only else None)
    shallow.replace(tx, repo.id, shallow.roots(tx, parent.id))
    runs.copy(tx, parent.id, repo.id, repo.namespace)
    runs.remove_commits(tx, repo.id, left_out)
    inherited = repo._replace(size=parent.size, new_packs=parent.new_packs, last_push_at=parent.last_push_at)
    repo = commit_point.publish(tx, backend, inherited)
    events.record_state(
        *(tx, target.grant, repo, "forked"),
        namespace=repo.namespace,
        repoName=repo.name,
        parent=[parent.namespace, parent.name],
    )
    return Forked(repo, lifecycle.first_token(tx, target.grant, repo), packs.object_count(tx, repo.id))
