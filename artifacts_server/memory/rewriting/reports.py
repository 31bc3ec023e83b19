"""Telling what a rewrite does, or would do."""

from collections.abc import Set
from functools import partial

from artifacts_server.core.auth.access import Address
from artifacts_server.git.refs import name_to_text
from artifacts_server.git.rewriter import Rewriter
from artifacts_server.memory.rewriting.plans import Before, Plan
from artifacts_server.storage.catalog import repos
from artifacts_server.storage.catalog.repos import Repo
from artifacts_server.storage.catalog.transaction import Transaction
from artifacts_server.storage.object_reader import ObjectReader
from artifacts_server.storage.opening import Storage
from artifacts_server.wire.rewrites import MovedRef, Rewrite

WARNING = (
    "Commit ids will change, so every clone must be made again. "
    "It cannot be undone, and neither can any earlier force-push."
)


async def report(
    storage: Storage, address: Address, repo: Repo, before: Before, plan: Plan, rewriter: Rewriter
) -> Rewrite:
    holders = await _holders(storage, repo, {*plan.tainted, *plan.dropped} if plan.is_purge else set())
    covered = [each for each in holders if address.grant.covers(each.namespace, each.name, each.id)]
    runs_removed = sum(oid in before.runs for oid in plan.dropped)
    after = {ref.name: ref.target for ref in rewriter.refs}
    return Rewrite(
        applied=False,
        warning=_warning(plan, runs_removed),
        commits_changed=len(rewriter.renamed),
        commits_removed=len(plan.dropped),
        runs_removed=runs_removed,
        other_commits_removed=len(plan.dropped) - runs_removed,
        examples_removed=len(plan.lost_examples),
        lfs_objects_changed=len(plan.lfs_successors),
        refs=[
            MovedRef(name=name_to_text(ref.name), before=ref.target, after=after.get(ref.name))
            for ref in before.refs
            if after.get(ref.name) != ref.target
        ],
        forks=[f"{each.namespace}/{each.name}" for each in covered],
        hidden_forks=len(holders) - len(covered),
        size=repo.total_size,
        erased=False,
    )


def _warning(plan: Plan, runs_removed: int) -> str:
    losses = {
        "runs": runs_removed,
        "commits that are not runs": len(plan.dropped) - runs_removed,
        "examples": len(plan.lost_examples),
    }
    listed = ", ".join(f"{what}: {count:,}" for what, count in losses.items() if count)
    return f"{WARNING} It removes {listed}." if listed else WARNING


async def _holders(storage: Storage, repo: Repo, objects: Set[str]) -> list[Repo]:
    def holds(tx: Transaction, relative: Repo) -> bool:
        with ObjectReader(tx, storage.packs, relative.id) as reader:
            return any(map(reader.describe, objects))

    relatives = await storage.catalog.read(lambda tx: repos.relatives(tx, repo)) if objects else []
    return [each for each in relatives if await storage.catalog.read(partial(holds, relative=each))]
