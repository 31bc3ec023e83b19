"""Taking in a whole repo at once. It appears complete, in one transaction, or not at all."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple, TypeVar

from artifacts_server.common.concurrency import in_thread
from artifacts_server.core.auth.access import Address
from artifacts_server.core.backend import Backend
from artifacts_server.core.events import recording
from artifacts_server.core.repos import lifecycle
from artifacts_server.core.write import commit_point, ref_changes
from artifacts_server.core.write.ref_changes import HistoryChange
from artifacts_server.errors import InvalidInput, NotFound
from artifacts_server.git.graph import Graph
from artifacts_server.git.objects import ZERO_ID, Kind
from artifacts_server.git.packs import PackFiles, SmallPack
from artifacts_server.git.quarantine import Quarantine, check_object_count
from artifacts_server.git.refs import BRANCHES, RefUpdate, name_problem, name_to_text
from artifacts_server.git.repo_copy import Copy
from artifacts_server.storage.bare import bare_folder
from artifacts_server.storage.catalog import namespaces, shallow
from artifacts_server.storage.catalog.namespaces import Namespace
from artifacts_server.storage.catalog.repos import Repo
from artifacts_server.storage.catalog.transaction import Transaction

T = TypeVar("T")


class Checked(NamedTuple):
    pack: SmallPack | PackFiles | None
    creations: list[RefUpdate]
    graph: Graph


class Origin(NamedTuple):
    url: str | None = None
    description: str | None = None
    read_only: bool = False
    namespace: Namespace | None = None
    """The one that the repo is for, if it existed when the import began."""


async def check(backend: Backend, copy: Copy, workspace: Path) -> Checked:
    """As a push is, but in a repo that has nothing else, so that the pack must be complete in itself."""
    checker, pack = workspace / "checker.git", None
    await in_thread(bare_folder.create_empty, checker)
    await in_thread(bare_folder.set_shallow_roots, checker, copy.shallow)
    objects = checker / "objects"
    if copy.refs:
        count = check_object_count(await in_thread(copy.pack.count_objects), backend.settings)
        pack = await Quarantine(backend.git, checker, objects, backend.settings).admit(copy.pack.pack, count)
    graph = Graph(backend.git, checker)
    return Checked(pack, await _creations(graph, copy), graph)


async def _creations(graph: Graph, copy: Copy) -> list[RefUpdate]:
    tips = await graph.tips(ref.target for ref in copy.refs)
    for ref in copy.refs:
        tip = tips.get(ref.target)
        unfit = not tip or (ref.name.startswith(BRANCHES) and tip.kind != Kind.COMMIT)
        if problem := name_problem(ref.name) or (unfit and "it does not point at a commit"):
            raise InvalidInput(f"the ref {name_to_text(ref.name)} cannot be kept: {problem}")
    return [RefUpdate(ref.name, ZERO_ID, ref.target, tips[ref.target].peeled) for ref in copy.refs]


def create_refs(tx: Transaction, repo: Repo, creations: Sequence[RefUpdate]) -> None:
    for name, reason in commit_point.swap_refs(tx, repo, creations).items():
        raise InvalidInput(f"the ref {name_to_text(name)} {reason}")


async def add(
    backend: Backend,
    target: Address,
    origin: Origin,
    copy: Copy,
    workspace: Path,
    history: HistoryChange,
    finish: Callable[[Transaction, Repo], T],
) -> T:
    pack, creations, graph = await check(backend, copy, workspace)
    await ref_changes.gather_gains(history, graph, [each.new for each in creations], [])

    def save(tx: Transaction) -> T:
        lifecycle.require_free(tx, *target.confirmed(tx))
        if origin.namespace and not namespaces.is_still(tx, origin.namespace):
            raise NotFound("Namespace not found: it was deleted during the import")
        repo = lifecycle.add(
            *(tx, backend, target.namespace, target.name),
            description=origin.description,
            head=copy.head or lifecycle.DEFAULT_HEAD,
            read_only=origin.read_only,
            source=origin.url and f"git:{origin.url.removesuffix('.git')}.git",
        )
        create_refs(tx, repo, creations)
        shallow.replace(tx, repo.id, copy.shallow)
        if creations:
            head = commit_point.head_after(tx, repo, creations)
            repo = commit_point.take_in(tx, backend, repo._replace(head=head), new_packs)
        branch = repo.default_branch
        recording.record_state(tx, target.grant, repo, "imported", sourceUrl=origin.url, branch=branch)
        history.save(tx, target.grant, repo, [])
        return finish(tx, repo)

    async with commit_point.durable(backend, pack) as new_packs:
        return await backend.catalog.write(save)
