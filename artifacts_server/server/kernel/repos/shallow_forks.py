"""Filling an empty repo with one commit's files. Unlike a fork, it gets nothing else of its source."""

from contextlib import suppress
from typing import NamedTuple

from artifacts_server.common.concurrency import in_thread
from artifacts_server.errors import Conflict, pointing_at
from artifacts_server.server.kernel.auth.access import Address, Destination
from artifacts_server.server.kernel.auth.grants import about_ref
from artifacts_server.server.kernel.catalog import lfs, refs, repos
from artifacts_server.server.kernel.catalog.repos import Repo
from artifacts_server.server.kernel.catalog.transaction import Transaction
from artifacts_server.server.kernel.change import Change, Outdated, RefsRefused
from artifacts_server.server.kernel.git import lfs_pointers, repo_copy
from artifacts_server.server.kernel.git.graph import LoggedCommit, with_objects_of
from artifacts_server.server.kernel.git.objects import ZERO_ID, GitObject, read_commit, without_history
from artifacts_server.server.kernel.git.packs import PackedObject, PackFiles
from artifacts_server.server.kernel.git.program import GitFailed
from artifacts_server.server.kernel.git.quarantine import Quarantine
from artifacts_server.server.kernel.git.refs import RefUpdate
from artifacts_server.server.kernel.read.content import Contents
from artifacts_server.server.kernel.settings import Settings
from artifacts_server.server.kernel.storage.opening import Storage
from artifacts_server.server.kernel.write.commit_point import CommitPoint
from artifacts_server.wire import name_rules
from artifacts_server.wire.repos import ShallowFork, ShallowForked

ATTEMPTS = 3


class _Plan(NamedTuple):
    repo: Repo
    source: Repo
    source_commit: str
    commit: GitObject
    is_repeat: bool


class ShallowForks:
    def __init__(self, storage: Storage, settings: Settings, commit_point: CommitPoint) -> None:
        self._storage, self._settings = storage, settings
        self._commit_point = commit_point

    async def fill(self, address: Address, request: ShallowFork) -> tuple[ShallowForked, bool]:
        """Fills an empty repo. Returns the result, and whether an earlier request had done it already."""
        for _ in range(ATTEMPTS - 1):
            with suppress(Outdated, RefsRefused, GitFailed):  # Either repo may have changed meanwhile.
                return await self._attempt(address, request)
        return await self._attempt(address, request)

    async def _attempt(self, address: Address, request: ShallowFork) -> tuple[ShallowForked, bool]:
        storage = self._storage
        plan = await storage.catalog.read(lambda tx: self._plan(tx, address, request))
        head, commit = plan.commit.id, read_commit(plan.commit.body)
        async with storage.folder.workspace() as workspace, storage.bare.open(plan.source) as source:
            await in_thread((workspace / "pack").mkdir)
            await in_thread(
                PackFiles(workspace / "pack" / "pack-root.pack").write,
                [PackedObject.from_object(plan.commit)],
            )
            env = with_objects_of(workspace)
            whole = await repo_copy.pack_of(storage.git, source.path, [head], workspace, env)
            count = await in_thread(whole.count_objects)
            done = ShallowForked(head=head, tree=commit.tree, source_commit=plan.source_commit, objects=count)
            if plan.is_repeat:
                return done, True
            await in_thread((checked := workspace / "checked").mkdir)
            pack = await Quarantine(
                storage.git, storage.folder.empty_repo, checked, self._settings
            ).admit_packed(whole)
            tips = [head] if plan.source.lfs_size else []
            pointers = await lfs_pointers.reached(storage.git, source.path, tips, workspace, env)
            shared = await storage.catalog.read(lambda tx: lfs.held(tx, plan.source.id, pointers))
            change = Change(
                Destination(address, plan.repo),
                [RefUpdate(plan.repo.head, ZERO_ID, head)],
                entries=await in_thread(
                    self._commit_point.readers.entries_of,
                    [LoggedCommit(head, commit.committer.seconds, commit.message)],
                ),
                lfs=[*shared.values()],
                lfs_source=plan.source.id,
                version=plan.repo.version,
            )
            async with self._commit_point.stored(pack) as packs, storage.catalog.locks.hold(plan.repo.id):
                # The parent is noted first, so that a purge of the source never overlooks this copy.
                await storage.catalog.write(lambda tx: repos.set_parent(tx, plan.repo.id, plan.source.id))
                await self._commit_point.submit(change._replace(packs=packs))
        return done, False

    def _plan(self, tx: Transaction, address: Address, request: ShallowFork) -> _Plan:
        address.destination(tx)
        repo = address.get(tx)
        if barred := address.grant.ref_denial(repo, repo.head):
            raise about_ref(repo.head, barred)
        with pointing_at("/source"):
            namespace = name_rules.check_namespace(request.source.namespace or address.namespace)
            source = Address(address.grant, namespace, name_rules.check_repo(request.source.name)).get(tx)
        with Contents(tx, self._storage.packs, source) as contents:
            source_commit = contents.commit_id(request.commit, "/commit")
            # The source's own message is not among its files, so it stays behind too.
            message = (request.message or f"Shallow fork of {source_commit}").removesuffix("\n") + "\n"
            commit = without_history(contents.objects.read(source_commit).body, message.encode())
        is_repeat = refs.target(tx, repo.id, repo.head) == commit.id
        if not is_repeat and refs.under(tx, repo.id, limit=1):
            raise Conflict(f"{repo.name} is not empty: a shallow fork needs a repo with no refs")
        return _Plan(repo, source, source_commit, commit, is_repeat)
