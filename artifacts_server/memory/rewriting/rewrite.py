"""Carrying out a plan: new objects, one pack of what is left, one transaction, and then erasure."""

from collections.abc import Set
from contextlib import AsyncExitStack, ExitStack, closing
from functools import partial
from pathlib import Path
from typing import NamedTuple

from artifacts_server.common.clock import now_ms
from artifacts_server.common.concurrency import Slots, in_thread, uninterrupted
from artifacts_server.core.auth.access import Address, Destination
from artifacts_server.core.events import recording
from artifacts_server.core.repos import copies
from artifacts_server.core.write.change import Change
from artifacts_server.core.write.commit_point import CommitPoint, replace_packs
from artifacts_server.core.write.ref_changes import runs_gained
from artifacts_server.errors import Conflict, InvalidInput
from artifacts_server.git import repo_copy, text_search
from artifacts_server.git.graph import Graph, with_objects_of
from artifacts_server.git.objects import EMPTY_TREE, ZERO_ID, GitObject
from artifacts_server.git.pack_reader import PackReader
from artifacts_server.git.packs import PackFiles
from artifacts_server.git.program import Git
from artifacts_server.git.refs import Ref, RefUpdate, name_to_text
from artifacts_server.git.rewriter import Rewriter
from artifacts_server.memory.rewriting import plans, rows
from artifacts_server.memory.rewriting.erasure import Erasure
from artifacts_server.memory.rewriting.plans import NothingToPurge, Plan
from artifacts_server.memory.runs import run_facts
from artifacts_server.memory.runs.run_files import CALLS_FILE, CODE_FILES, RESULT_FILE
from artifacts_server.settings import Settings
from artifacts_server.storage.bare.bare_folder import BareFolder
from artifacts_server.storage.catalog import events, packs, purges, refs, repos, runs, shallow
from artifacts_server.storage.catalog.packs import NewPack
from artifacts_server.storage.catalog.pending_removals import PendingRemoval
from artifacts_server.storage.catalog.repos import Repo
from artifacts_server.storage.catalog.transaction import Transaction
from artifacts_server.storage.object_reader import ObjectReader
from artifacts_server.storage.opening import Storage
from artifacts_server.wire.rewrites import MovedRef, Purge, Rewrite, Trim

WARNING = (
    "Commit ids will change, so every clone must be made again. "
    "It cannot be undone, and neither can any earlier force-push."
)


class _Before(NamedTuple):
    repo: Repo
    refs: list[Ref]
    shallow: list[str]
    runs: set[str]


class _After(NamedTuple):
    refs: list[RefUpdate]
    shallow: list[str]
    packs: list[NewPack]


class Rewrites:
    def __init__(
        self, storage: Storage, settings: Settings, commit_point: CommitPoint, erasure: Erasure, secret: bytes
    ) -> None:
        """`secret` is for the new ids of runs."""
        self._storage, self._settings, self._secret = storage, settings, secret
        self._commit_point, self._erasure = commit_point, erasure
        self._slots = Slots(running=1, waiting=16, what="purges and trims")

    async def rewrite(self, address: Address, request: Purge | Trim) -> Rewrite:
        repo = await address.read(self._storage.catalog, "admin")
        async with self._slots.slot():
            try:
                return await self._rewrite(address, repo, request)
            except NothingToPurge as refusal:
                # What a trim or a deletion removed earlier may still be on the disk.
                if not await self._erasure.erase_now(repo) and not self._storage.catalog.is_shared:
                    refusal.args = (
                        f"{refusal}, but a backup or a clone is keeping deleted data on the disk for now",
                    )
                raise

    async def _rewrite(self, address: Address, repo: Repo, request: Purge | Trim) -> Rewrite:
        storage = self._storage
        async with AsyncExitStack() as writers_held:
            await writers_held.enter_async_context(storage.catalog.locks.hold(repo.id))
            workspace = await writers_held.enter_async_context(storage.folder.workspace())
            # As a write, so that it comes after any run that was judged before the lock was taken.
            before = await storage.catalog.write(lambda tx: _snapshot(tx, address.confirm(tx, repo, "admin")))
            async with storage.bare.open(before.repo) as folder:
                plan = await plans.make(storage, address.grant, before.repo, folder, request, self._secret)
                rewriter = await _rewritten(storage.git, folder, before, plan, workspace)
                if request.confirm:
                    checked, roots = await _repacked(
                        storage.git, self._settings, folder, before, plan, rewriter, workspace
                    )

            async def carry_out() -> tuple[Repo, bool]:
                async with self._commit_point.stored(checked.pack) as new_packs:
                    after = _After(checked.creations, roots, new_packs)
                    rewritten, discarded = await storage.catalog.write(
                        lambda tx: _replace(tx, self._commit_point, address, before, after, plan, rewriter)
                    )
                await writers_held.aclose()
                if plan.is_purge:
                    return rewritten, await self._erasure.erase_now(rewritten)
                return rewritten, await self._erasure.after_trim(rewritten, discarded)

            # A caller that leaves must not leave a purged text on the disk.
            repo, erased = await uninterrupted(carry_out()) if request.confirm else (before.repo, False)
        report = await _report(storage, address, repo, before, plan, rewriter)
        return report.model_copy(update={"applied": request.confirm, "erased": erased})


async def _report(
    storage: Storage, address: Address, repo: Repo, before: _Before, plan: Plan, rewriter: Rewriter
) -> Rewrite:
    holders = await _holders(storage, repo, {*plan.tainted, *plan.dropped} if plan.is_purge else set())
    covered = [each for each in holders if address.grant.covers(each.namespace, each.name, each.id)]
    after = {ref.name: ref.target for ref in rewriter.refs}
    return Rewrite(
        applied=False,
        warning=_warning(plan, before),
        commits_changed=len(rewriter.renamed),
        commits_removed=len(plan.dropped),
        runs_removed=len(plan.dropped & before.runs),
        other_commits_removed=len(plan.dropped - before.runs),
        examples_removed=len(plan.lost_examples),
        refs=[
            MovedRef(name=name_to_text(ref.name), before=ref.target, after=after.get(ref.name))
            for ref in before.refs
            if after.get(ref.name) != ref.target
        ],
        forks=[f"{each.namespace}/{each.name}" for each in covered],
        hidden_forks=len(holders) - len(covered),
        size=repo.size,
        erased=False,
    )


def _warning(plan: Plan, before: _Before) -> str:
    losses = {
        "runs": len(plan.dropped & before.runs),
        "commits that are not runs": len(plan.dropped - before.runs),
        "examples": len(plan.lost_examples),
    }
    listed = ", ".join(f"{what}: {count:,}" for what, count in losses.items() if count)
    return f"{WARNING} It removes {listed}." if listed else WARNING


def _snapshot(tx: Transaction, repo: Repo) -> _Before:
    return _Before(
        repo,
        refs.under(tx, repo.id),
        shallow.roots(tx, repo.id),
        runs.commits(tx, repo.id),
    )


async def _rewritten(git: Git, folder: BareFolder, before: _Before, plan: Plan, workspace: Path) -> Rewriter:
    """Its new objects are left in `workspace`, as in a quarantine."""
    commits = await Graph(git, folder.path).parents_first([ref.target for ref in before.refs])
    sources = [folder.pack_files(name) for name in (*folder.stored, *folder.derived.names)]
    readers: list[PackReader] = []

    def read(oid: str) -> GitObject:
        return (
            EMPTY_TREE
            if oid == EMPTY_TREE.id
            else next(found for each in readers if (found := each.read(oid)))
        )

    rewriter = Rewriter(
        read,
        set(before.shallow),
        dropped=plan.dropped,
        scrub=plan.scrubber,
        tainted=plan.tainted,
        own_files=[*CODE_FILES.values(), CALLS_FILE, RESULT_FILE] if plan.is_purge else [],
        owners=before.runs,
    )

    def run() -> None:
        (workspace / "pack").mkdir()
        with ExitStack() as opened:
            readers.extend(opened.enter_context(closing(PackReader(files))) for files in sources)
            PackFiles(workspace / "pack" / "pack-new.pack").write(rewriter.run(commits, before.refs))

    try:
        await in_thread(run)
    except RecursionError:
        raise InvalidInput("the repo's folders or tags nest too deeply to be rewritten") from None
    return rewriter


async def _repacked(
    git: Git,
    settings: Settings,
    folder: BareFolder,
    before: _Before,
    plan: Plan,
    rewriter: Rewriter,
    workspace: Path,
) -> tuple[copies.Checked, list[str]]:
    tips = [ref.target for ref in rewriter.refs]
    pack = await repo_copy.pack_of(git, folder.path, tips, workspace, with_objects_of(workspace))
    roots = [root for root in before.shallow if root not in rewriter.renamed and root not in plan.dropped]
    checked = await copies.check(git, settings, repo_copy.Copy(pack, rewriter.refs, None, roots), workspace)
    if plan.scrubber and await text_search.objects_holding(git, checked.graph.repo, plan.scrubber.spellings):
        raise Conflict(
            "nothing was changed: that text is also part of git's own format, or of its replacement"
        )
    kept_runs = {rewriter.renamed.get(sha, sha) for sha in before.runs}
    if plan.scrubber and not kept_runs <= {
        run.sha for run in await runs_gained(checked.graph, run_facts.find_runs, tips)
    }:
        raise Conflict("nothing was changed: that text is also part of the trailers that make a commit a run")
    return checked, roots


def _replace(
    tx: Transaction,
    commit_point: CommitPoint,
    address: Address,
    before: _Before,
    after: _After,
    plan: Plan,
    rewriter: Rewriter,
) -> tuple[Repo, PendingRemoval]:
    address.confirm(tx, before.repo, "admin")
    if refs.under(tx, before.repo.id) != before.refs:
        raise Conflict("nothing was changed: the repo was written to meanwhile, so try again")
    kept = {update.name: update for update in after.refs}
    updates = [
        kept.get(ref.name, RefUpdate(ref.name, ZERO_ID, ZERO_ID))._replace(old=ref.target)
        for ref in before.refs
    ]
    repo = commit_point.land_one(tx, Change(Destination(address, before.repo), updates, rewrites=True))
    shallow.replace(tx, repo.id, after.shallow)
    repo = replace_packs(tx, repo, [pack.id for pack in packs.of_repo(tx, repo.id)], after.packs)
    scrub = plan.scrubber.text if plan.scrubber else str
    repo = repo._replace(
        description=repo.description and scrub(repo.description),
        source=repo.source and scrub(repo.source),
        generation=repo.generation + 1,
        new_packs=0,
        updated_at=now_ms(),
    )
    repos.save_settings(tx, repo)
    discarded = rows.follow(tx, repo, plan, rewriter)
    if plan.is_purge:
        purges.add_erasure(tx, repo.id, repo.generation)
    reason, removed = "purge" if plan.is_purge else "trim", rows.follow_events(tx, repo, plan)
    events.add(tx, [recording.about(address.grant, repo, "rewritten", reason=reason, eventsRemoved=removed)])
    return commit_point.publish(tx, repo), discarded


async def _holders(storage: Storage, repo: Repo, objects: Set[str]) -> list[Repo]:
    def holds(tx: Transaction, relative: Repo) -> bool:
        with ObjectReader(tx, storage.packs, relative.id) as reader:
            return any(map(reader.describe, objects))

    relatives = await storage.catalog.read(lambda tx: repos.relatives(tx, repo)) if objects else []
    return [each for each in relatives if await storage.catalog.read(partial(holds, relative=each))]
