"""Making a repo from a copy of all its refs and objects. It appears complete, or not at all."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import NamedTuple

from artifacts_server.common.concurrency import in_thread
from artifacts_server.errors import InvalidInput, NotFound
from artifacts_server.server.kernel.auth import credentials
from artifacts_server.server.kernel.auth.access import Address, Destination
from artifacts_server.server.kernel.catalog import namespaces, shallow
from artifacts_server.server.kernel.catalog.namespaces import Namespace
from artifacts_server.server.kernel.catalog.repos import Repo
from artifacts_server.server.kernel.catalog.transaction import Transaction
from artifacts_server.server.kernel.git.graph import Graph
from artifacts_server.server.kernel.git.objects import ZERO_ID, Kind
from artifacts_server.server.kernel.git.packs import PackFiles, SmallPack
from artifacts_server.server.kernel.git.program import Git
from artifacts_server.server.kernel.git.quarantine import Quarantine, check_object_count
from artifacts_server.server.kernel.git.refs import (
    BRANCHES,
    DEFAULT_HEAD,
    RefUpdate,
    name_problem,
    name_to_text,
)
from artifacts_server.server.kernel.git.repo_copy import Copy
from artifacts_server.server.kernel.settings import Settings
from artifacts_server.server.kernel.storage.bare import bare_folder
from artifacts_server.server.kernel.storage.opening import Storage
from artifacts_server.server.kernel.write.change import Change, Creation, RefsRefused
from artifacts_server.server.kernel.write.commit_point import CommitPoint


class Checked(NamedTuple):
    pack: SmallPack | PackFiles | None
    creations: list[RefUpdate]
    graph: Graph


async def check(git: Git, settings: Settings, copy: Copy, workspace: Path) -> Checked:
    """As a push is, but in a repo that has nothing else, so that the pack must be complete in itself."""
    checker, pack = workspace / "checker.git", None
    await in_thread(bare_folder.create_empty, checker)
    await in_thread(bare_folder.set_shallow_roots, checker, copy.shallow)
    objects = checker / "objects"
    if copy.refs:
        count = check_object_count(await in_thread(copy.pack.count_objects), settings)
        pack = await Quarantine(git, checker, objects, settings).admit(copy.pack.pack, count)
    graph = Graph(git, checker)
    return Checked(pack, await _creations(graph, copy), graph)


async def _creations(graph: Graph, copy: Copy) -> list[RefUpdate]:
    tips = await graph.tips(ref.target for ref in copy.refs)
    for ref in copy.refs:
        tip = tips.get(ref.target)
        unfit = not tip or (ref.name.startswith(BRANCHES) and tip.kind != Kind.COMMIT)
        if problem := name_problem(ref.name) or (unfit and "it does not point at a commit"):
            raise InvalidInput(f"the ref {name_to_text(ref.name)} cannot be kept: {problem}")
    return [RefUpdate(ref.name, ZERO_ID, ref.target, tips[ref.target].peeled) for ref in copy.refs]


class Copies:
    def __init__(self, storage: Storage, settings: Settings, commit_point: CommitPoint) -> None:
        self._storage, self._settings = storage, settings
        self._commit_point = commit_point

    async def add(
        self,
        target: Address,
        creation: Creation,
        copy: Copy,
        workspace: Path,
        namespace: Namespace | None = None,
        lfs_files: Mapping[str, Path] = {},
    ) -> Repo:
        """`namespace` is the one that the repo is for, if it existed when the copying began."""
        pack, creations, graph = await check(self._storage.git, self._settings, copy, workspace)
        change = Change(
            Destination(target, None),
            creations,
            entries=await self._commit_point.readers.gained(graph, [each.new for each in creations]),
            creation=creation._replace(repo=creation.repo._replace(head=copy.head or DEFAULT_HEAD)),
        )

        def save(tx: Transaction, change: Change) -> Repo:
            credentials.confirmed(tx, target.grant)
            if namespace and not namespaces.is_still(tx, namespace):
                raise NotFound("Namespace not found: it was deleted during the import")
            repo = self._commit_point.land_one(tx, change)
            shallow.replace(tx, repo.id, copy.shallow)
            return repo

        try:
            async with (
                self._commit_point.stored(pack) as new_packs,
                self._commit_point.stored_lfs(lfs_files) as new_lfs,
            ):
                whole = change._replace(packs=new_packs, lfs=new_lfs)
                whole = await self._commit_point.screening.screened(whole, is_fresh=True)
                return await self._storage.catalog.write(partial(save, change=whole))
        except RefsRefused as refused:
            raise InvalidInput(f"the ref {refused}") from None
