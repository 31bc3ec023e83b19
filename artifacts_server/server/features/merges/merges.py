"""Merging a branch, or a fork's, with no clone.

What the target lacks is first copied to a quarantine, as if it had been pushed. The rest is the same.
"""

import asyncio
import stat
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from contextlib import AsyncExitStack, aclosing, asynccontextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

from artifacts_server.common.concurrency import cancelled, in_thread
from artifacts_server.errors import InvalidInput, NotFound, NotMergeable, TooLarge
from artifacts_server.server.features.forgetting import purges
from artifacts_server.server.features.merges import merge_tree, resolving
from artifacts_server.server.features.merges.merge_tree import Attributes, Merged
from artifacts_server.server.features.merges.resolving import Resolved, RunFiles, Side
from artifacts_server.server.features.runs import run_facts
from artifacts_server.server.features.runs.run_files import OWN_FILES
from artifacts_server.server.features.runs.sql import runs as run_rows
from artifacts_server.server.features.runs.sql.runs import NewRun
from artifacts_server.server.kernel.auth import access, credentials
from artifacts_server.server.kernel.auth.access import Address, Destination
from artifacts_server.server.kernel.auth.grants import about_ref
from artifacts_server.server.kernel.catalog import lfs, refs, shallow
from artifacts_server.server.kernel.catalog.repos import Repo
from artifacts_server.server.kernel.catalog.transaction import Transaction
from artifacts_server.server.kernel.change import Change, ObjectsGone, RefsRefused
from artifacts_server.server.kernel.git import lfs_pointers, quarantine, repo_copy
from artifacts_server.server.kernel.git.graph import Graph, LoggedCommit, with_objects_of
from artifacts_server.server.kernel.git.objects import ZERO_ID, GitObject, Kind, build_commit
from artifacts_server.server.kernel.git.packs import PackedObject, PackFiles, SmallPack
from artifacts_server.server.kernel.git.program import GitFailed
from artifacts_server.server.kernel.git.quarantine import MissingObjects, Quarantine
from artifacts_server.server.kernel.git.queries import Queries
from artifacts_server.server.kernel.git.refs import BRANCHES, RefUpdate, name_to_text
from artifacts_server.server.kernel.read import inspection
from artifacts_server.server.kernel.read.content import Contents
from artifacts_server.server.kernel.read.inspection import Chooser
from artifacts_server.server.kernel.redaction.redactor import Redactor
from artifacts_server.server.kernel.settings import Settings
from artifacts_server.server.kernel.storage.object_reader import DraftReader, ObjectReader
from artifacts_server.server.kernel.storage.opening import Storage
from artifacts_server.server.kernel.write import named_refs
from artifacts_server.server.kernel.write.commit_point import CommitPoint
from artifacts_server.server.kernel.write.commits import new_commit, require_head
from artifacts_server.server.kernel.write.file_edits import Edit
from artifacts_server.wire.commits import Conflicts, CreateMerge, Merge, Outcome
from artifacts_server.wire.content import Diff, ReadDiff
from artifacts_server.wire.runs import EXECUTION_TRAILER

# The run that wrote a file is looked for this far back.
NEAR_COMMITS = 1000
MAX_COMPARED_FOLDERS = 100_000
# This is a header of a squash's commit. Git shows it nowhere, and it keeps no object alive.
_SQUASHED = b"\nsquashed %s"
_TRAILER = EXECUTION_TRAILER.lower().encode()
_KEPT_RUN_FILES = (
    "Runs on both sides changed the files of a run, so the target's are kept: the others are in the history"
)


@dataclass
class _Job:
    """One attempt at a merge, once it is authorised."""

    address: Address
    request: CreateMerge
    edits: Sequence[Edit]
    repo: Repo
    branch: bytes
    source: Repo
    theirs: Side
    needs_fetch: bool
    workspace: Path = Path()
    """The quarantine."""
    fetched: SmallPack | PackFiles | None = None
    is_preview: bool = False


class _Plan(NamedTuple):
    outcome: Outcome
    old: str
    new: str
    entries: Sequence[object] = ()
    resolved: Resolved | None = None
    """The merged tree, whose objects include the new commit."""


class Preview(NamedTuple):
    """What a merge would do."""

    outcome: Outcome
    source_hash: str
    conflicts: Conflicts | None
    diff: Callable[[ReadDiff, Chooser], Awaitable[Diff]]
    """Compares the target with the merge's result."""


class Landed(NamedTuple):
    """A merge from another repo that has landed, or that the target had already."""

    source: Repo
    target: Repo
    branch: bytes


AfterMerge = Callable[[Address, Landed, Callable[[str], None]], Awaitable[None]]


class Merges:
    def __init__(
        self,
        storage: Storage,
        settings: Settings,
        commit_point: CommitPoint,
        redactor: Redactor,
        after_merge: AfterMerge,
    ) -> None:
        self._storage, self._settings, self._commit_point = storage, settings, commit_point
        self._find_runs = partial(run_facts.find_runs, redact=redactor.text)
        self._after_merge = after_merge

    async def merge(
        self, address: Address, request: CreateMerge, edits: Sequence[Edit], tell: Callable[[str], None]
    ) -> Merge:
        merge_tree.require_support(self._storage.git)
        try:
            job, plan = await self._attempt(address, request, edits)
        except ObjectsGone:  # A collection or a purge came between.
            job, plan = await self._attempt(address, request, edits)
        if plan.resolved and plan.resolved.kept_run_files:
            tell(_KEPT_RUN_FILES)
        if edits and plan.outcome == "up_to_date":
            tell("Ignored the resolutions: there is nothing to merge")
        if job.source.id != job.repo.id and not request.dry_run:
            await self._after_merge(address, Landed(job.source, job.repo, job.branch), tell)
        elif job.source.id != job.repo.id and plan.outcome == "up_to_date":
            tell("A dry run compares only commits. The merge also brings runs, verdicts and examples")
        return Merge(
            result=plan.outcome,
            hash=None if request.dry_run and plan.new not in (plan.old, job.theirs.commit) else plan.new,
            source_hash=job.theirs.commit,
            target_hash=None if plan.old == ZERO_ID else plan.old,
            dry_run=request.dry_run,
        )

    @asynccontextmanager
    async def preview(
        self, address: Address, request: CreateMerge, tell: Callable[[str], None]
    ) -> AsyncIterator[Preview]:
        """Makes a merge in a quarantine, where it can be looked at until the context ends."""
        storage = self._storage
        merge_tree.require_support(storage.git)
        job = await storage.catalog.read(lambda tx: self._authorise(tx, address, request, ()))
        async with storage.folder.workspace() as job.workspace:
            job.is_preview, job.fetched = True, await self._fetch(job) if job.needs_fetch else None
            ours, attributes = await storage.catalog.read(lambda tx: self._target(tx, job))
            async with storage.bare.open(job.repo) as folder:
                plan = await self._plan_in_time(job, folder.path, ours, attributes)
                if resolved := plan.resolved:
                    await _quarantine_made(job, plan, resolved.objects)
                    if resolved.kept_run_files:
                        tell(_KEPT_RUN_FILES)
                git = Queries(storage.git, folder.path, with_objects_of(job.workspace))
                conflict = resolved.conflict if resolved else None
                yield Preview(
                    plan.outcome,
                    job.theirs.commit,
                    Conflicts.model_validate(conflict.result) if conflict else None,
                    partial(inspection.compare, git, None if ours == ZERO_ID else ours, plan.new),
                )

    async def _attempt(
        self, address: Address, request: CreateMerge, edits: Sequence[Edit]
    ) -> tuple[_Job, _Plan]:
        storage = self._storage
        job = await storage.catalog.read(lambda tx: self._authorise(tx, address, request, edits))
        async with AsyncExitStack() as held:
            job.workspace = await held.enter_async_context(storage.folder.workspace())
            if job.needs_fetch:
                job.fetched = await self._fetch(job)
            if not request.dry_run:
                await held.enter_async_context(storage.repo_locked(job.repo.id))
            while True:
                ours, attributes = await storage.catalog.read(lambda tx: self._target(tx, job))
                async with storage.bare.open(job.repo) as folder:
                    plan = await self._plan_in_time(job, folder.path, ours, attributes)
                    try:
                        if not request.dry_run and plan.outcome != "up_to_date":
                            await self._land(job, folder.path, plan)
                        return job, plan
                    except RefsRefused as refused:
                        if not refused.is_stale:
                            raise (refused.denial or refused) from None

    def _authorise(
        self, tx: Transaction, address: Address, request: CreateMerge, edits: Sequence[Edit]
    ) -> _Job:
        credentials.confirmed(tx, address.grant)  # Its body may have been long in coming.
        repo = address.get(tx)
        branch = named_refs.full_name(request.target, "/target") if request.target else repo.head
        if not branch.startswith(BRANCHES):
            raise InvalidInput("Invalid target: only a branch can be merged into", pointer="/target")
        if edits and request.strategy == "ff_only":
            raise InvalidInput("Invalid resolutions: a fast-forward can have none", pointer="/resolutions")
        if not request.dry_run:
            address.destination(tx)
            if barred := address.grant.ref_denial(repo, branch, merges=True):
                raise about_ref(branch, barred)
        source = inspection.source_of(tx, address, request.source_repo)
        with Contents(tx, self._storage.packs, source) as contents:
            theirs = contents.commit_id(request.source, "/source")
        if source.id == repo.id:
            return _Job(address, request, edits, repo, branch, source, Side(theirs, request.source), False)
        with Contents(tx, self._storage.packs, repo) as contents:
            side = Side(theirs, f"{source.name}:{request.source}")
            return _Job(address, request, edits, repo, branch, source, side, not contents.kind(theirs))

    async def _fetch(self, job: _Job) -> SmallPack | PackFiles | None:
        storage = self._storage
        known = await storage.catalog.read(
            lambda tx: {f"^{ref.target}" for ref in refs.under(tx, job.repo.id)}
        )
        async with inspection.joined_repos(storage, job.repo, job.source) as (path, env):
            try:
                pack = await repo_copy.pack_of(
                    storage.git, path, [job.theirs.commit, *known], job.workspace, env
                )
                return await Quarantine(storage.git, path, job.workspace, self._settings).admit_packed(pack)
            except MissingObjects:
                raise NotMergeable(
                    "the source's history is cut short, before it meets the target's"
                ) from None
            except GitFailed:
                await storage.catalog.read(lambda tx: _require_unchanged(tx, job.repo, job.source))
                raise

    def _target(self, tx: Transaction, job: _Job) -> tuple[str, Attributes]:
        """Reads the target's commit, and those of its `.gitattributes` that the merge can need."""
        _require_unchanged(tx, job.repo)
        ours = refs.target(tx, job.repo.id, job.branch)
        require_head(job.branch, ours, job.request.expected_head)
        if ours == ZERO_ID:
            if job.branch != job.repo.head:
                raise NotFound(f"Branch not found: {name_to_text(job.branch)}", pointer="/target")
            return ours, {}
        fetched = quarantine.files_in(job.workspace) if job.fetched else None
        with DraftReader(tx, self._storage.packs, job.repo.id, {}, fetched) as reader:
            return ours, _attributes(reader, ours, job.theirs.commit)

    async def _plan_in_time(self, job: _Job, path: Path, ours: str, attributes: Attributes) -> _Plan:
        try:
            async with asyncio.timeout(seconds := self._settings.query_seconds):
                return await self._plan(job, path, ours, attributes)
        except TimeoutError:
            raise TooLarge(
                f"the merge took more than the limit of {seconds:g} s (ARTIFACTS_QUERY_SECONDS)"
            ) from None

    async def _plan(self, job: _Job, path: Path, ours: str, attributes: Attributes) -> _Plan:
        git, strategy, theirs = self._storage.git, job.request.strategy, job.theirs.commit
        graph = Graph(git, path, job.workspace)
        if ours == ZERO_ID:
            if strategy == "squash" or job.edits:
                raise NotMergeable("the target has no commits yet, so it can only be fast-forwarded")
            return _Plan(
                "fast_forward", ours, theirs, await self._commit_point.readers.gained(graph, [theirs])
            )
        # The merge and the log run at once, since starting git is most of what either takes.
        merging = asyncio.create_task(merge_tree.merge(git, path, job.workspace, ours, theirs, attributes))
        try:
            parents, runs = await self._incoming(graph, ours, theirs)
            if parents is None:
                return _Plan("up_to_date", ours, ours)
            if ours in parents and strategy != "squash" and not job.edits:
                return _Plan("fast_forward", ours, theirs, runs)
            merged = None if strategy == "ff_only" else await merging
        finally:
            await cancelled(merging)
        if await self._storage.catalog.read(lambda tx: self._is_squashed_already(tx, job, ours, merged)):
            return _Plan("up_to_date", ours, ours)
        plan, is_same = await self._storage.catalog.read(lambda tx: self._finish(tx, job, ours, merged, runs))
        # Where dates run backwards, git lists commits as incoming that the target has.
        if (is_same or job.edits) and (
            (is_same and strategy == "squash") or await graph.is_ancestor(theirs, ours)
        ):
            return _Plan("up_to_date", ours, ours)
        if not plan:
            raise NotMergeable("the target has commits that the source lacks, so it cannot be fast-forwarded")
        return plan

    def _is_squashed_already(self, tx: Transaction, job: _Job, ours: str, merged: Merged | None) -> bool:
        """Says whether the target has a squash of the source already.

        It looks only where a repeat could be the cause: the merge changes nothing, or cannot be made.
        """
        with ObjectReader(tx, self._storage.packs, job.repo.id) as reader:
            is_suspect = not merged or merged.conflicts or merged.tree == reader.commit(ours).tree
            return bool(is_suspect) and _was_squashed(tx, reader, job.repo, ours, job.theirs.commit)

    async def _incoming(self, graph: Graph, ours: str, theirs: str) -> tuple[set[str] | None, list[NewRun]]:
        """Returns the parents and the runs of the commits that the target would gain.

        The parents are None if it would gain no commit.
        """
        parents: set[str] | None = None
        runs: list[NewRun] = []
        async with aclosing(graph.log(theirs, ours)) as incoming:
            async for some in incoming:
                parents = parents or set()
                parents.update(oid for _, own in some for oid in own)
                if likely := [each for each, _ in some if _TRAILER in each.message.lower()]:
                    runs += await in_thread(self._find_runs, likely)
        return parents, runs

    def _finish(
        self, tx: Transaction, job: _Job, ours: str, merged: Merged | None, runs: Sequence[NewRun]
    ) -> tuple[_Plan | None, bool]:
        """Plans the merge's commit, and says whether the target's files stay as they are."""
        if not merged:
            return None, True
        request, is_squash = job.request, job.request.strategy == "squash"
        target = Side(ours, name_to_text(job.branch.removeprefix(BRANCHES)))
        _require_unchanged(tx, job.repo)
        _require_unpurged(tx, job, runs)
        fetched = quarantine.files_in(job.workspace) if job.fetched else None
        with DraftReader(tx, self._storage.packs, job.repo.id, merged.objects, fetched) as reader:
            run_files = RunFiles(OWN_FILES if runs else (), _likely_writers(tx, reader, job.repo, ours, runs))
            resolved = resolving.resolve(reader, merged, target, job.theirs, run_files, job.edits)
            if resolved.conflict and not job.is_preview:
                raise resolved.conflict
            is_same = not resolved.conflict and resolved.tree == reader.commit(ours).tree
        if any(each.describe().size > self._settings.max_file_bytes for each in resolved.objects):
            raise TooLarge.over("a merged file", self._settings.max_file_bytes, "MAX_FILE_BYTES")
        message = (
            request.message or f"{'Squash' if is_squash else 'Merge'} {job.theirs.name} into {target.name}"
        )
        parents = [ours] if is_squash else [ours, job.theirs.commit]
        commit = new_commit(job.address.grant, request.author, resolved.tree, parents, message)
        body = build_commit(commit).body
        if is_squash:
            body = body.replace(b"\n\n", _SQUASHED % job.theirs.commit.encode() + b"\n\n", 1)
        packed = PackedObject.from_object(GitObject(Kind.COMMIT, body))
        own = self._find_runs([LoggedCommit(packed.id, commit.committer.seconds, commit.message)])
        resolved.objects.append(packed)
        plan = _Plan(
            "squashed" if is_squash else "merged",
            ours,
            packed.id,
            [*(() if is_squash else runs), *own],
            resolved,
        )
        return plan, is_same

    async def _land(self, job: _Job, path: Path, plan: _Plan) -> None:
        storage, made = self._storage, plan.resolved.objects if plan.resolved else []
        new: list[Sequence[PackedObject] | SmallPack | PackFiles | None] = [job.fetched, made or None]
        folder, tip = job.workspace, job.theirs.commit
        # A squash must leave the source's history behind, with whatever that once held.
        if plan.resolved and (plan.resolved.needs_git or (plan.outcome == "squashed" and job.fetched)):
            folder, tip = job.workspace / plan.new, plan.new
            new = [await self._repacked(job, path, plan, made, folder)]
        update = RefUpdate(job.branch, plan.old, plan.new)
        change = Change(
            Destination(job.address, job.repo), [update], [job.branch], entries=plan.entries, merges=True
        )
        if job.source.id != job.repo.id and job.source.lfs_size:
            revisions = [tip] if plan.old == ZERO_ID else [tip, f"^{plan.old}"]
            pointers = await lfs_pointers.reached(
                storage.git, path, revisions, folder, with_objects_of(folder)
            )
            shared = await storage.catalog.read(lambda tx: lfs.held(tx, job.source.id, pointers))
            change = change._replace(lfs=[*shared.values()], lfs_source=job.source.id)
        async with AsyncExitStack() as stored:
            packs = [
                each
                for pack in new
                for each in await stored.enter_async_context(self._commit_point.stored(pack))
            ]
            await self._commit_point.submit(change._replace(packs=packs, generation=job.repo.generation))

    async def _repacked(
        self, job: _Job, path: Path, plan: _Plan, made: Sequence[PackedObject], folder: Path
    ) -> SmallPack | PackFiles | None:
        """Packs just what the new commit needs, and has git check it."""
        git = self._storage.git
        await _quarantine_made(job, plan, made)
        await in_thread(folder.mkdir, exist_ok=True)
        known = [plan.old] if job.fetched or plan.outcome == "squashed" else [plan.old, job.theirs.commit]
        revisions = [plan.new, *(f"^{oid}" for oid in known)]
        pack = await repo_copy.pack_of(git, path, revisions, folder, with_objects_of(job.workspace))
        try:
            return await Quarantine(git, path, folder, self._settings).admit_packed(pack)
        except InvalidInput as refusal:
            raise InvalidInput(
                f"git would refuse the merged files: {refusal}", pointer="/resolutions"
            ) from None


async def _quarantine_made(job: _Job, plan: _Plan, made: Sequence[PackedObject]) -> None:
    """Writes the objects that the merge made where git can see them."""
    await in_thread((job.workspace / "pack").mkdir, exist_ok=True)
    await in_thread(PackFiles(job.workspace / "pack" / f"pack-{plan.new}.pack").write, made)


def _attributes(reader: ObjectReader, ours: str, theirs: str) -> Attributes:
    """Reads our `.gitattributes` in each folder where the two sides differ."""
    found = {}
    waiting: list[tuple[tuple[bytes, ...], str, str | None]] = [
        ((), reader.commit(ours).tree, reader.commit(theirs).tree)
    ]
    for _ in range(MAX_COMPARED_FOLDERS):
        if not waiting:
            break
        path, our_id, their_id = waiting.pop()
        entries, others = reader.tree(our_id), reader.tree(their_id) if their_id else {}
        if (own := entries.get(b".gitattributes")) and stat.S_ISREG(own.mode):
            found[path] = reader.read(own.id).body
        for name, entry in entries.items():
            if entry.is_folder and entry != (other := others.get(name)):
                waiting.append(((*path, name), entry.id, other.id if other and other.is_folder else None))
    if waiting:
        raise TooLarge(f"the two sides differ in more than the limit of {MAX_COMPARED_FOLDERS:,} folders")
    return found


def _was_squashed(tx: Transaction, reader: ObjectReader, repo: Repo, ours: str, theirs: str) -> bool:
    """Says whether a recent commit of the target is the squash of exactly that source commit."""
    header = _SQUASHED % theirs.encode() + b"\n"
    return any(
        header in reader.read(oid).body.partition(b"\n\n")[0] + b"\n"
        for oid in _first_parents(tx, reader, repo, ours)
    )


def _first_parents(tx: Transaction, reader: ObjectReader, repo: Repo, tip: str) -> list[str]:
    """Lists a commit and its nearest first parents."""
    line, roots = [tip], shallow.roots(tx, repo.id)
    while len(line) < NEAR_COMMITS and line[-1] not in roots and (parents := reader.commit(line[-1]).parents):
        line.append(parents[0])
    return line


def _likely_writers(
    tx: Transaction, reader: ObjectReader, repo: Repo, ours: str, incoming: Sequence[NewRun]
) -> Iterator[str]:
    """Yields the runs that may have written either side's run files, the likeliest first.

    After a squash, the target has the files of an earlier incoming run.
    """
    yield from (run.sha for run in incoming[-1:])
    line = _first_parents(tx, reader, repo, ours)
    own = run_rows.commits_among(tx, [(repo.id, oid) for oid in line])
    yield from (oid for oid in line if (repo.id, oid) in own)
    if newest := run_rows.newest(tx, repo.id):
        yield newest.sha
    yield from (run.sha for run in reversed(incoming[-NEAR_COMMITS:]))


def _require_unpurged(tx: Transaction, job: _Job, incoming: Sequence[NewRun]) -> None:
    """Refuses a merge that would bring back a purged run.

    A run that both repos have purged of a text may have another commit in each, and is let through.
    """
    kept = purges.kept_commits(
        tx, [(repo.id, run.execution_id) for run in incoming for repo in (job.repo, job.source)]
    )
    for run in incoming:
        ours, theirs = (kept.get((repo.id, run.execution_id), set()) for repo in (job.repo, job.source))
        if ours and run.sha not in ours and (purges.NONE_KEPT in ours or run.sha not in theirs):
            raise purges.refusal(run.execution_id, "Purge it from the source too")


def _require_unchanged(tx: Transaction, *repos: Repo) -> None:
    if any(access.latest(tx, repo).generation != repo.generation for repo in repos):
        raise ObjectsGone
