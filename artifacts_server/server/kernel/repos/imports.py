"""Making a repo from a copy of another's refs and objects, such as an HTTPS remote's."""

import asyncio
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import NamedTuple

from artifacts_server.common.concurrency import in_thread
from artifacts_server.common.fairness import Slots
from artifacts_server.errors import InvalidInput, NotFound, TooLarge, Unavailable
from artifacts_server.server.kernel.auth import credentials
from artifacts_server.server.kernel.auth.access import Address, Destination
from artifacts_server.server.kernel.auth.credentials import SigningKeys
from artifacts_server.server.kernel.catalog import namespaces, shallow
from artifacts_server.server.kernel.catalog.namespaces import Namespace
from artifacts_server.server.kernel.catalog.repos import Repo
from artifacts_server.server.kernel.catalog.transaction import Transaction, batches
from artifacts_server.server.kernel.change import Change, Creation, RefsRefused, expiry, new_repo
from artifacts_server.server.kernel.git import lfs_pointers, repo_copy
from artifacts_server.server.kernel.git.graph import Graph
from artifacts_server.server.kernel.git.objects import ZERO_ID, Kind
from artifacts_server.server.kernel.git.packs import PackFiles, SmallPack
from artifacts_server.server.kernel.git.program import Git
from artifacts_server.server.kernel.git.quarantine import Quarantine, check_object_count
from artifacts_server.server.kernel.git.refs import (
    BRANCHES,
    DEFAULT_HEAD,
    RefUpdate,
    name_from_text,
    name_problem,
    name_to_text,
)
from artifacts_server.server.kernel.git.remote import Remote
from artifacts_server.server.kernel.git.repo_copy import Copy
from artifacts_server.server.kernel.outbound.lfs_remote import BATCH_OBJECTS, NoLfs
from artifacts_server.server.kernel.repos import lifecycle, remotes
from artifacts_server.server.kernel.settings import Settings
from artifacts_server.server.kernel.storage.bare import bare_folder
from artifacts_server.server.kernel.storage.opening import Storage
from artifacts_server.server.kernel.write.commit_point import CommitPoint
from artifacts_server.server.kernel.write.spooling import BLOCK_BYTES, spool_hashed
from artifacts_server.wire.repos import ImportRepo


class Checked(NamedTuple):
    pack: SmallPack | PackFiles | None
    creations: list[RefUpdate]
    graph: Graph


async def check(git: Git, settings: Settings, copy: Copy, workspace: Path) -> Checked:
    """Checks a copy as a push to an empty repo, so that its pack must be complete in itself."""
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
        """Creates a repo from a copy. `namespace` is the target's, if it existed when the copying began."""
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


class Imports:
    def __init__(
        self,
        storage: Storage,
        settings: Settings,
        commit_point: CommitPoint,
        copies: Copies,
        keys: SigningKeys,
    ) -> None:
        self._commit_point = commit_point
        self._storage, self._settings, self._copies, self._keys = storage, settings, copies, keys
        self._slots = Slots(running=4, waiting=64, what="imports")

    async def import_repo(
        self, target: Address, request: ImportRepo, tell: Callable[[str], None]
    ) -> tuple[Repo, str]:
        def begin(tx: Transaction) -> Namespace | None:
            lifecycle.require_free(tx, target)
            return namespaces.get(tx, target.namespace)

        namespace = await self._storage.catalog.read(begin)
        remote = remotes.checked(request.url, request.username, request.password, ["https"])
        if request.branch is not None and name_problem(BRANCHES + name_from_text(request.branch)):
            raise InvalidInput("Invalid branch name", pointer="/branch")
        await self._commit_point.admit(
            target.grant, target.namespace, writes=1, size=1, new_repos=1, only_ask=True
        )
        async with self._slots.slot(), self._storage.folder.workspace() as workspace:
            copy = await _download(
                self._storage.git, self._settings, remote, request, workspace / "clone.git"
            )
            tips = [ref.target for ref in copy.refs]
            pointers = await lfs_pointers.reached(self._storage.git, workspace / "clone.git", tips, workspace)
            files = await self._download_lfs(remote, pointers, workspace, tell) if pointers else {}
            source = f"git:{remote.url.removesuffix('.git')}.git"
            repo = new_repo(
                target,
                description=request.description,
                read_only=request.read_only,
                source=source,
                expires_at=expiry(request.ttl),
            )
            token, plaintext = lifecycle.first_token(target.grant, await self._keys.current(), repo)
            creation = Creation(repo, "imported", {"sourceUrl": remote.url}, token)
            return await self._copies.add(target, creation, copy, workspace, namespace, files), plaintext

    async def _download_lfs(
        self, remote: Remote, sizes: Mapping[str, int], workspace: Path, tell: Callable[[str], None]
    ) -> dict[str, Path]:
        """Fetches the LFS objects that the remote has. A remote that lacks some is still imported."""
        settings, files, cause = self._settings, dict[str, Path](), "the remote does not have them"
        too_large = TooLarge.over("an LFS object", settings.max_lfs_bytes, "MAX_LFS_BYTES")
        room = int(settings.max_repo_bytes)
        try:
            async with (
                asyncio.timeout(settings.import_seconds),
                await remotes.lfs_of(remote, settings) as lfs,
            ):
                for some in batches([*sizes], BATCH_OBJECTS):
                    offers = await lfs.offers("download", {oid: sizes[oid] for oid in some})
                    for oid in sorted(offers.keys() & {*some}):
                        if action := (offers[oid].actions or {}).get("download"):
                            if (room := room - sizes[oid]) < 0:
                                raise TooLarge.over("the repo", settings.max_repo_bytes, "MAX_REPO_BYTES")
                            async with lfs.download(action) as body:
                                limit = min(sizes[oid], settings.max_lfs_bytes)
                                if (
                                    await spool_hashed(body, workspace / oid, limit, too_large, BLOCK_BYTES)
                                    == oid
                                ):
                                    files[oid] = workspace / oid
        except NoLfs as refusal:
            cause = str(refusal)
        except TimeoutError:
            raise Unavailable(
                f"the LFS files took more than the limit of {settings.import_seconds:g} s "
                f"(ARTIFACTS_IMPORT_SECONDS)"
            ) from None
        if lacking := len(sizes) - len(files):
            tell(f"The repo has {lacking:,} LFS pointers without their files, since {cause}")
        return files


async def _download(git: Git, settings: Settings, remote: Remote, request: ImportRepo, folder: Path) -> Copy:
    async with remotes.connected(git, settings, remote, folder.parent, "the import") as connection:
        await connection.clone(folder, request.branch, request.depth)
        copy = await repo_copy.copy_folder(git, folder, folder.parent)
    if request.branch and not copy.head:  # Git also takes a tag for a branch.
        raise NotFound("Branch not found in the remote", pointer="/branch")
    if request.depth and copy.head not in [ref.name for ref in copy.refs]:
        raise NotFound(
            "The remote has no default branch: name one, or leave out the depth", pointer="/branch"
        )
    return copy
