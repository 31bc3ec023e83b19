"""Carrying out a plan: new objects, one pack of what is left, one transaction, and then erasure."""

from collections.abc import Callable, Sequence
from contextlib import AsyncExitStack
from typing import NamedTuple

from artifacts_server.common.clock import now_ms
from artifacts_server.common.concurrency import in_thread, uninterrupted
from artifacts_server.common.fairness import Slots
from artifacts_server.common.finding import TextFinder
from artifacts_server.errors import Conflict, Forbidden, InvalidInput
from artifacts_server.server.features.declaration import Feature, Rewritten
from artifacts_server.server.features.events import webhooks
from artifacts_server.server.features.forgetting import (
    lfs_files,
    new_history,
    plans,
    purges,
    reports,
    staged_spans,
)
from artifacts_server.server.features.forgetting.erasure import Erasure
from artifacts_server.server.features.forgetting.plans import (
    Before,
    NamedRuns,
    NothingToPurge,
    Plan,
    Target,
    Text,
)
from artifacts_server.server.features.forgetting.scrubbing import Scrubber
from artifacts_server.server.kernel import names, recording
from artifacts_server.server.kernel.auth.access import Address, Destination
from artifacts_server.server.kernel.auth.grants import about_ref
from artifacts_server.server.kernel.catalog import (
    events,
    packs,
    pending_removals,
    purged_texts,
    refs,
    repos,
    shallow,
)
from artifacts_server.server.kernel.catalog.lfs import LfsObject
from artifacts_server.server.kernel.catalog.packs import NewPack
from artifacts_server.server.kernel.catalog.pending_removals import PendingRemoval
from artifacts_server.server.kernel.catalog.repos import Repo, Selection
from artifacts_server.server.kernel.catalog.transaction import Transaction
from artifacts_server.server.kernel.change import Change
from artifacts_server.server.kernel.git.objects import ZERO_ID
from artifacts_server.server.kernel.git.refs import RefUpdate
from artifacts_server.server.kernel.git.rewriter import Rewriter
from artifacts_server.server.kernel.hooks import defined
from artifacts_server.server.kernel.settings import Settings
from artifacts_server.server.kernel.storage.opening import Storage
from artifacts_server.server.kernel.write.commit_point import CommitPoint, replace_lfs, replace_packs
from artifacts_server.wire.rewrites import Purge, Rewrite, Trim


class _NewContents(NamedTuple):
    refs: list[RefUpdate]
    shallow: list[str]
    packs: list[NewPack]
    lost_lfs: set[str]
    new_lfs: list[LfsObject]


class Rewrites:
    """The purges and trims of single repos."""

    def __init__(
        self,
        storage: Storage,
        settings: Settings,
        commit_point: CommitPoint,
        erasure: Erasure,
        secret: bytes,
        features: Sequence[Feature],
    ) -> None:
        """Sets up the rewrites. `secret` keys the new ids of runs whose id held a purged text."""
        self._storage, self._settings, self._secret = storage, settings, secret
        self._commit_point, self._erasure = commit_point, erasure
        self._hooks = defined(each.purged for each in reversed(features))
        self._slots = Slots(running=2, waiting=32, what="purges and trims")

    def scrubber_of(self, text: str) -> Scrubber:
        return plans.scrubber_of(text, self._secret)

    async def rewrite(self, address: Address, request: Purge | Trim) -> Rewrite:
        repo = await address.read(self._storage.catalog, "admin")
        address.grant.require_all_refs("purge or trim")
        try:
            return await self.apply(
                address, repo, await self._target(address, repo, request), request.confirm
            )
        except NothingToPurge as refusal:
            # What a trim or a deletion removed earlier may still be on the disk.
            if not await self._erasure.erase_now(repo.id) and not self._storage.catalog.is_shared:
                refusal.args = (
                    f"{refusal}, but a backup or a clone is keeping deleted data on the disk for now",
                )
            raise

    async def _target(self, address: Address, repo: Repo, request: Purge | Trim) -> Target:
        if isinstance(request, Trim):
            return request
        if request.run and not request.text:
            return NamedRuns([request.run] if isinstance(request.run, str) else request.run)
        if request.run or not request.text:
            raise InvalidInput("give exactly one of text and run")
        scrubber = await in_thread(self.scrubber_of, request.text)
        staged = await staged_spans.purge(
            self._storage.catalog, address.grant, repo.namespace, repo, scrubber, confirm=request.confirm
        )
        return Text(scrubber, is_held_elsewhere=bool(staged))

    async def apply(
        self, address: Address, repo: Repo, target: Target, confirm: bool, *, is_one_of_many: bool = False
    ) -> Rewrite:
        """Rewrites one repo. As one of many, it wipes nothing and looks for copies only in its relatives."""
        storage = self._storage
        async with self._slots.slot(), AsyncExitStack() as repo_locked:
            await repo_locked.enter_async_context(storage.repo_locked(repo.id))
            workspace = await repo_locked.enter_async_context(storage.folder.workspace())
            # This is a write, so that it comes after any run that was checked before the lock was taken.
            before = await storage.catalog.write(
                lambda tx: plans.snapshot(tx, address.confirm(tx, repo, "admin"))
            )
            async with storage.bare.open(before.repo) as folder:
                plan = await plans.make(storage, address.grant, before, folder, target, workspace)
                rewriter = await new_history.rewritten(storage.git, folder, before, plan, workspace)
                _require_unprotected(before, rewriter)
                # The report is made before the rewrite lands, since nothing may fail afterwards.
                report = await reports.report(storage, address.grant, before, plan, rewriter, is_one_of_many)
                if confirm:
                    checked, roots = await new_history.repacked(
                        storage.git, self._settings, folder, before, plan, rewriter, workspace
                    )
                    lost_lfs, lfs_files_gained = await lfs_files.changes(
                        storage.git,
                        folder.path,
                        before.repo,
                        before.refs,
                        checked,
                        plan.lfs_successors,
                        workspace,
                    )

            async def carry_out() -> tuple[Repo, bool]:
                async with (
                    self._commit_point.stored(checked.pack) as new_packs,
                    self._commit_point.stored_lfs(lfs_files_gained) as new_lfs,
                ):
                    after = _NewContents(checked.creations, roots, new_packs, lost_lfs, new_lfs)
                    rewritten, discarded = await storage.catalog.write(
                        lambda tx: _replace(
                            tx, self._commit_point, self._hooks, address, before, after, plan, rewriter
                        )
                    )
                await repo_locked.aclose()
                if plan.is_purge:
                    return rewritten, not is_one_of_many and await self._erasure.erase_now(rewritten.id)
                return rewritten, await self._erasure.after_trim(rewritten, discarded)

            # A caller that leaves must not leave a purged text on the disk.
            repo, erased = await uninterrupted(carry_out()) if confirm else (before.repo, False)
        return report.model_copy(update={"applied": confirm, "erased": erased, "size": repo.total_size})


def _require_unprotected(before: Before, rewriter: Rewriter) -> None:
    """Refuses to rewrite a protected ref. The commit point would too, but a preview does not get that far."""
    after = {ref.name: ref.target for ref in rewriter.refs}
    for ref in before.refs:
        if after.get(ref.name) != ref.target and before.repo.protects(ref.name):
            raise about_ref(
                ref.name, Forbidden("it is protected, and this would rewrite it: lift that first")
            )


def _replace(
    tx: Transaction,
    commit_point: CommitPoint,
    hooks: Sequence[Callable[[Transaction, Rewritten], None]],
    address: Address,
    before: Before,
    after: _NewContents,
    plan: Plan,
    rewriter: Rewriter,
) -> tuple[Repo, PendingRemoval]:
    """Swaps the repo's history for the new one. Returns the repo and the removal of its discarded rows."""
    address.confirm(tx, before.repo, "admin")
    if refs.under(tx, before.repo.id) != before.refs:
        raise Conflict("nothing was changed: the repo was written to meanwhile, so try again")
    kept = {update.name: update for update in after.refs}
    updates = [
        kept.get(ref.name, RefUpdate(ref.name, ZERO_ID, ZERO_ID))._replace(old=ref.target)
        for ref in before.refs
    ]
    repo = landed = commit_point.land_one(
        tx, Change(Destination(address, before.repo), updates, rewrites=True)
    )
    shallow.replace(tx, repo.id, after.shallow)
    repo = replace_packs(tx, repo, [pack.id for pack in packs.of_repo(tx, repo.id)], after.packs)
    repo = replace_lfs(tx, repo, after.lost_lfs, after.new_lfs)
    scrub = plan.scrubber.text if plan.scrubber else str
    repo = repo._replace(
        description=repo.description and scrub(repo.description),
        source=repo.source and scrub(repo.source),
        generation=repo.generation + 1,
        new_packs=0,
        updated_at=now_ms(),
    )
    repos.save_settings(tx, repo)
    for name in repos.former_names(tx, repo.id):
        if plan.scrubber and plan.scrubber.finds(name):
            repos.forget_name(tx, repo.id, name)
    discarded = pending_removals.add(tx, names.new_id())
    for hook in hooks:
        hook(tx, Rewritten(repo, plan, rewriter, discarded.repo_id))
    if plan.scrubber and isinstance(plan.scrubber.finder, TextFinder):
        purged_texts.add(tx, Selection(repo.namespace, repo_id=repo.id), plan.scrubber.finder)
    if plan.is_purge:
        purges.add_erasure(tx, repo.id, repo.generation)
    reason, removed = "purge" if plan.is_purge else "trim", _purge_events(tx, repo, plan)
    events.add(tx, [recording.about(address.grant, repo, "rewritten", reason=reason, eventsRemoved=removed)])
    return commit_point.publish(tx, landed, repo), discarded


def _purge_events(tx: Transaction, repo: Repo, plan: Plan) -> int:
    """Scrubs a purged repo's events and removes those that name commits. Returns how many it removed.

    An event stays if a webhook has yet to get it.
    """
    if not plan.is_purge:
        return 0
    events.save_texts(tx, plan.events)
    waiting = [each for each in webhooks.of_namespace(tx, repo.namespace) if webhooks.count_unsent(tx, each)]
    return events.remove_history(tx, repo.id, min((each.position for each in waiting), default=1 << 62))
