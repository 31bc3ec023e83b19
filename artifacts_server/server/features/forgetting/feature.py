"""Forgetting: purges, which remove a text or a run for good, and trims."""

from collections import ChainMap

from artifacts_server.server.features.declaration import Feature, Rewritten
from artifacts_server.server.features.forgetting import purges, routes
from artifacts_server.server.features.forgetting.erasure import UNFINISHED, Erasure
from artifacts_server.server.features.runs.sql import runs
from artifacts_server.server.kernel.catalog.transaction import Transaction
from artifacts_server.server.kernel.jobs import Job


def _purged(tx: Transaction, rewritten: Rewritten) -> None:
    """Notes the executions that may not come back, each with the commits that are left of it."""
    repo, plan, rewriter, _ = rewritten
    successors = ChainMap(dict.fromkeys(plan.dropped, purges.NONE_KEPT), rewriter.renamed)
    purges.follow_rewrite(tx, repo.id, successors)
    hit = {
        execution_id for execution_id, _ in runs.executions_of_commits(tx, repo.id, rewritten.purged_commits)
    }
    # An execution's other commit, its rollback, may come back as it is.
    commits = runs.commits_of_executions(tx, repo.id, hit)
    # A run whose id held the text arrives again under its new id, since it is scrubbed on the way in.
    purged = [
        (name, successors.get(sha, sha)) for old, sha in commits for name in {old, plan.execution_id(old)}
    ]
    purges.add_runs(tx, repo.id, [*purged, *((each, purges.NONE_KEPT) for each in plan.former_runs)])


def _removed(tx: Transaction, repo_id: str, _: int) -> bool:
    purges.remove_runs(tx, repo_id)
    return False


FEATURE = Feature(
    name="forgetting",
    tables=["purged_runs", "erasures"],
    landed="The landing of runs refuses those that were purged.",
    forked=lambda tx, parent, fork: purges.copy_runs(tx, parent.id, fork.id),
    merged="A merge is refused if it would bring a purged run back.",
    purged=_purged,
    cut="A purged run must stay out, however old it is.",
    checked="Its rows are digests of what is gone, and have nothing to agree with.",
    deleted="Its rows are removed later, with the repo's runs.",
    removed=_removed,
    api=routes.api,
    jobs=lambda services: [
        Job("erasing purged data", services[Erasure].finish_waiting, 0.1, woken_by=UNFINISHED)
    ],
)
