"""The report of what a rewrite does, or would do."""

from collections.abc import AsyncIterator, Set
from functools import partial
from typing import NamedTuple

from artifacts_server.server.features.forgetting import plans, purges
from artifacts_server.server.features.forgetting.plans import Before, Plan
from artifacts_server.server.features.merges import handovers
from artifacts_server.server.features.runs.sql import runs
from artifacts_server.server.features.upstreams import upstreams
from artifacts_server.server.kernel.auth.grants import Grant
from artifacts_server.server.kernel.catalog import lfs, repos
from artifacts_server.server.kernel.catalog.database import Catalog
from artifacts_server.server.kernel.catalog.repos import Repo, Selection
from artifacts_server.server.kernel.catalog.transaction import VALUES_AT_ONCE, Transaction
from artifacts_server.server.kernel.git.refs import name_to_text
from artifacts_server.server.kernel.git.rewriter import Rewriter
from artifacts_server.server.kernel.storage.object_reader import ObjectReader
from artifacts_server.server.kernel.storage.opening import Storage
from artifacts_server.wire.rewrites import MovedRef, Rewrite

WARNING = (
    "Commit ids will change, so every clone must be made again. "
    "It cannot be undone, and neither can any earlier force-push."
)


async def report(
    storage: Storage, grant: Grant, before: Before, plan: Plan, rewriter: Rewriter, relatives_only: bool
) -> Rewrite:
    repo = before.repo
    holders = await _holders(storage, grant, repo, plan, rewriter, relatives_only) if plan.is_purge else []
    covered = [each for each in holders if grant.covers(each.namespace, each.name, each.id)]
    upstream = await storage.catalog.read(lambda tx: upstreams.get(tx, repo.id))
    runs_removed = sum(oid in before.runs for oid in plan.dropped)
    after = {ref.name: ref.target for ref in rewriter.refs}
    return Rewrite(
        applied=False,
        warning=_warning(plan, runs_removed),
        commits_changed=len(rewriter.renamed),
        commits_removed=len(plan.dropped),
        runs_removed=runs_removed,
        runs_changed=len(rewriter.scrubbed_owners),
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
        upstream=upstream.url if upstream and plan.is_purge else None,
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


class _Signs(NamedTuple):
    """The signs by which a copy of what is purged is known in another repo."""

    objects: Set[str]
    trees: Set[str]
    """The trees of the purged runs. A shallow fork has one, but so may an unrelated run that did the same."""
    executions: Set[tuple[str, str, int]]
    """The purged runs, each as its id, its status and the second of its time."""


async def _holders(
    storage: Storage, grant: Grant, repo: Repo, plan: Plan, rewriter: Rewriter, relatives_only: bool
) -> list[Repo]:
    """Finds the repos with a copy: by a fork, a shallow fork, a merge, a push or a pushed export."""
    catalog = storage.catalog

    def read_signs(tx: Transaction) -> _Signs:
        commits = {*plan.dropped, *rewriter.scrubbed_owners}
        listed = filter(None, (runs.by_commit(tx, repo.id, sha) for sha in commits))
        # A merge may have given either copy's id a suffix.
        executions = {
            (name, run.status, run.at // 1000)
            for run in listed
            for name in (run.execution_id, handovers.id_apart(tx, run), run.execution_id.rpartition("@")[0])
        }
        with ObjectReader(tx, storage.packs, repo.id) as reader:
            trees = {reader.commit(sha).tree for sha in plan.dropped}
        return _Signs(
            {*plan.tainted, *plan.dropped},
            trees,
            executions,
        )

    def holds(tx: Transaction, other: Repo, is_related: bool) -> bool:
        same = runs.first_of_each(tx, [(other.id, *each[:2]) for each in signs.executions]).values()
        same_runs = [
            run for run in same if (run.execution_id, run.status, run.at // 1000) in signs.executions
        ]
        # The other repo may have purged its own copy already.
        kept = purges.kept_commits(tx, [(other.id, run.execution_id) for run in same_runs])
        if len(kept) < len({run.execution_id for run in same_runs}) or lfs.held(
            tx, other.id, plan.lfs_successors
        ):
            return True
        if is_related and plan.scrubber and plan.scrubber.finds(*plans.texts_beside_git(tx, other)):
            return True
        with ObjectReader(tx, storage.packs, other.id) as reader:
            is_shallow_fork = is_related and not other.family and other.parent_id
            return any(
                map(reader.describe, signs.objects | signs.trees if is_shallow_fork else signs.objects)
            )

    signs, related = await catalog.read(read_signs), await catalog.read(lambda tx: repos.derived(tx, repo))
    found = [each for each in related if await catalog.read(partial(holds, other=each, is_related=True))]
    seen = {repo.id, *(each.id for each in related)}
    if not relatives_only:
        async for other in every_repo(catalog, grant.selection(repo.namespace)):
            if other.id not in seen and await catalog.read(partial(holds, other=other, is_related=False)):
                found.append(other)
    return sorted(found, key=lambda each: (each.namespace, each.name))


async def every_repo(catalog: Catalog, selection: Selection) -> AsyncIterator[Repo]:
    last = ""
    while some := await catalog.read(
        partial(repos.after, selection=selection, name=last, limit=VALUES_AT_ONCE)
    ):
        for repo in some:
            yield repo
        last = some[-1].name
