"""A fork is a copy of catalog rows. The packs are shared, and last as long as any repo lists them."""

from collections.abc import Sequence
from typing import NamedTuple

from artifacts_server.core.auth import access
from artifacts_server.core.auth.access import Address
from artifacts_server.core.backend import Backend
from artifacts_server.core.events import recording
from artifacts_server.core.repos import lifecycle
from artifacts_server.core.write import commit_point
from artifacts_server.git.graph import Graph
from artifacts_server.git.objects import ZERO_ID
from artifacts_server.storage.catalog import lineage, packs, purges, refs, runs, shallow
from artifacts_server.storage.catalog.repos import Repo
from artifacts_server.storage.catalog.transaction import Transaction
from artifacts_server.wire import name_rules
from artifacts_server.wire.repos import ForkRepo


class Forked(NamedTuple):
    repo: Repo
    token: str
    objects: int


async def fork(backend: Backend, address: Address, request: ForkRepo) -> Forked:
    namespace = (
        address.namespace if request.namespace is None else name_rules.check_namespace(request.namespace)
    )
    target = Address(address.grant, namespace, request.name)

    def save(tx: Transaction, parent: Repo, left_out: Sequence[str]) -> Forked:
        return _copy(
            tx, backend, address.confirm(tx, parent, "read"), target.confirmed(tx), request, left_out
        )

    def at_once(tx: Transaction) -> Forked | Repo:
        """Or else the parent, when only git can tell which of its runs to leave out."""
        parent = address.confirmed(tx).get(tx)
        lifecycle.require_free(tx, *target)
        return parent if request.default_branch_only and _tips(tx, parent)[1] else save(tx, parent, [])

    parent = await backend.catalog.write(at_once)
    if isinstance(parent, Forked):
        return parent
    async with backend.catalog.locks.hold(parent.id):
        head, others = await backend.catalog.read(lambda tx: _tips(tx, access.latest(tx, parent)))
        async with backend.bare.open(parent) as folder:
            left_out = await Graph(backend.git, folder.path).only_reachable_from(
                list(others), {head} - {ZERO_ID}
            )
        return await backend.catalog.write(lambda tx: save(tx, parent, left_out))


def _tips(tx: Transaction, repo: Repo) -> tuple[str, set[str]]:
    """The default branch's, and the others that may have runs of their own."""
    head = refs.target(tx, repo.id, repo.head)
    listed = refs.under(tx, repo.id) if runs.any_in(tx, repo.id) else []
    return head, {ref.target for ref in listed} - {head}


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
    if repo.namespace == parent.namespace:  # Its links would show one namespace the runs of another.
        lineage.copy(tx, parent.id, repo.id)
    runs.remove_commits(tx, repo.id, left_out)
    purges.copy_runs(tx, parent.id, repo.id)
    inherited = repo._replace(size=parent.size, new_packs=parent.new_packs, last_push_at=parent.last_push_at)
    repo = commit_point.publish(tx, backend, inherited)
    recording.record_state(
        *(tx, target.grant, repo, "forked"),
        namespace=repo.namespace,
        repoName=repo.name,
        parent=[parent.namespace, parent.name],
    )
    return Forked(repo, lifecycle.first_token(tx, target.grant, repo), packs.object_count(tx, repo.id))
