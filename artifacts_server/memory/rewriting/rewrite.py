"""Carrying out a plan: new objects, one pack of what is left, one transaction, and then erasure."""

from collections.abc import Set
from contextlib import AsyncExitStack, ExitStack, closing
from functools import partial
from pathlib import Path
from typing import NamedTuple

from artifacts_server.common.clock import now_ms
from artifacts_server.common.concurrency import in_thread, uninterrupted
from artifacts_server.core.auth.access import Address
from artifacts_server.core.backend import Backend
from artifacts_server.core.events import recording
from artifacts_server.core.repos import copies
from artifacts_server.core.upkeep import removal
from artifacts_server.core.write import commit_point
from artifacts_server.errors import Conflict, InvalidInput
from artifacts_server.git import repo_copy, text_search
from artifacts_server.git.graph import Graph, with_objects_of
from artifacts_server.git.objects import EMPTY_TREE, GitObject
from artifacts_server.git.pack_reader import PackReader
from artifacts_server.git.packs import PackFiles
from artifacts_server.git.refs import Ref, name_to_text
from artifacts_server.git.rewriter import Rewriter
from artifacts_server.memory.rewriting import plans, rows
from artifacts_server.memory.rewriting.erasure import Erasure, wipe_old_copies
from artifacts_server.memory.rewriting.plans import NothingToPurge, Plan
from artifacts_server.memory.runs import run_rows
from artifacts_server.memory.runs.run_files import CALLS_FILE, CODE_FILES, RESULT_FILE
from artifacts_server.storage.bare.bare_folder import BareFolder
from artifacts_server.storage.catalog import packs, purges, refs, repos, runs, shallow
from artifacts_server.storage.catalog.pending_removals import PendingRemoval
from artifacts_server.storage.catalog.repos import Repo
from artifacts_server.storage.catalog.transaction import Transaction
from artifacts_server.storage.object_reader import ObjectReader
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


async def rewrite(backend: Backend, erasure: Erasure, address: Address, request: Purge | Trim) -> Rewrite:
    repo = await backend.catalog.read(lambda tx: address.get(tx, "admin"))
    async with backend.rewrites.slot():
        try:
            return await _rewrite(backend, erasure, address, repo, request)
        except NothingToPurge as refusal:
            # What a trim or a deletion removed earlier may still be on the disk.
            if not await erasure.erase_now(repo) and not backend.catalog.is_shared:
                refusal.args = (
                    f"{refusal}, but a backup or a clone is keeping deleted data on the disk for now",
                )
            raise


async def _rewrite(
    backend: Backend, erasure: Erasure, address: Address, repo: Repo, request: Purge | Trim
) -> Rewrite:
    async with AsyncExitStack() as writers_held:
        await writers_held.enter_async_context(backend.catalog.locks.hold(repo.id))
        workspace = await writers_held.enter_async_context(backend.folder.workspace())
        # As a write, so that it comes after the runs that are already on their way.
        before = await backend.catalog.write(lambda tx: _snapshot(tx, address.confirm(tx, repo, "admin")))
        async with backend.bare.open(before.repo) as folder:
            plan = await plans.make(backend, address.grant, before.repo, folder, request)
            rewriter = await _rewritten(backend, folder, before, plan, workspace)
            if request.confirm:
                checked, roots = await _repacked(backend, folder, before, plan, rewriter, workspace)

        async def carry_out() -> tuple[Repo, bool]:
            rewritten, discarded = await _replace(backend, address, before, plan, rewriter, checked, roots)
            await writers_held.aclose()
            if plan.is_purge:
                return rewritten, await erasure.erase_now(rewritten)
            await removal.remove_one(backend, discarded)
            return rewritten, await wipe_old_copies(backend, [rewritten.id])

        # A caller that leaves must not leave a purged text on the disk.
        repo, erased = await uninterrupted(carry_out()) if request.confirm else (before.repo, False)
    holders = await _holders(backend, repo, {*plan.tainted, *plan.dropped} if plan.is_purge else set())
    covered = [each for each in holders if address.grant.covers(each.namespace, each.name, each.id)]
    after = {ref.name: ref.target for ref in rewriter.refs}
    return Rewrite(
        applied=request.confirm,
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
        erased=erased,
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


async def _rewritten(
    backend: Backend, folder: BareFolder, before: _Before, plan: Plan, workspace: Path
) -> Rewriter:
    """Its new objects are left in `workspace`, as in a quarantine."""
    commits = await Graph(backend.git, folder.path).parents_first([ref.target for ref in before.refs])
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
    backend: Backend, folder: BareFolder, before: _Before, plan: Plan, rewriter: Rewriter, workspace: Path
) -> tuple[copies.Checked, list[str]]:
    tips = [ref.target for ref in rewriter.refs]
    pack = await repo_copy.pack_of(backend.git, folder.path, tips, workspace, with_objects_of(workspace))
    roots = [root for root in before.shallow if root not in rewriter.renamed and root not in plan.dropped]
    checked = await copies.check(backend, repo_copy.Copy(pack, rewriter.refs, None, roots), workspace)
    if plan.scrubber and await text_search.objects_holding(
        backend.git, checked.graph.repo, plan.scrubber.spellings
    ):
        raise Conflict(
            "nothing was changed: that text is also part of git's own format, or of its replacement"
        )
    kept_runs = {rewriter.renamed.get(sha, sha) for sha in before.runs}
    if plan.scrubber and not kept_runs <= (await run_rows.in_history(checked.graph, tips)).keys():
        raise Conflict("nothing was changed: that text is also part of the trailers that make a commit a run")
    return checked, roots


async def _replace(
    backend: Backend,
    address: Address,
    before: _Before,
    plan: Plan,
    rewriter: Rewriter,
    checked: copies.Checked,
    roots: list[str],
) -> tuple[Repo, PendingRemoval]:
    def save(tx: Transaction) -> tuple[Repo, PendingRemoval]:
        repo = address.confirm(tx, before.repo, "admin")
        if refs.under(tx, repo.id) != before.refs:
            raise Conflict("nothing was changed: the repo was written to meanwhile, so try again")
        refs.remove_all(tx, repo.id)
        copies.create_refs(tx, repo, checked.creations)
        shallow.replace(tx, repo.id, roots)
        repo = commit_point.replace_packs(
            tx, repo, [pack.id for pack in packs.of_repo(tx, repo.id)], new_packs
        )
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
        tx.after_commit(backend.note_vacated_name)
        if plan.is_purge:
            purges.add_erasure(tx, repo.id, repo.generation)
        reason, removed = "purge" if plan.is_purge else "trim", rows.follow_events(tx, repo, plan)
        recording.record(tx, address.grant, repo, "rewritten", reason=reason, eventsRemoved=removed)
        return commit_point.publish(tx, backend, repo), discarded

    async with commit_point.durable(backend, checked.pack) as new_packs:
        return await backend.catalog.write(save)


async def _holders(backend: Backend, repo: Repo, objects: Set[str]) -> list[Repo]:
    def holds(tx: Transaction, relative: Repo) -> bool:
        with ObjectReader(tx, backend.packs, relative.id) as reader:
            return any(map(reader.describe, objects))

    relatives = await backend.catalog.read(lambda tx: repos.relatives(tx, repo)) if objects else []
    return [each for each in relatives if await backend.catalog.read(partial(holds, relative=each))]
