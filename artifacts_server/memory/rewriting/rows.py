"""Bringing the catalog's rows about a repo into line with its rewritten history."""

from bisect import bisect_left

from artifacts_server.core import names
from artifacts_server.git.rewriter import Rewriter
from artifacts_server.memory.rewriting.plans import Plan
from artifacts_server.storage.catalog import (
    events,
    examples,
    expired_runs,
    lineage,
    outcomes,
    pending_removals,
    purges,
    repos,
    runs,
    webhooks,
)
from artifacts_server.storage.catalog.pending_removals import PendingRemoval
from artifacts_server.storage.catalog.repos import Repo
from artifacts_server.storage.catalog.transaction import Transaction


def follow(tx: Transaction, repo: Repo, plan: Plan, rewriter: Rewriter) -> PendingRemoval:
    """Returns the owner of the old run rows, which are too many to delete in this transaction."""
    expired_runs.follow_rewrite(tx, repo.id, rewriter.renamed)
    _follow_lineage(tx, repo, rewriter)
    _follow_examples(tx, repo, plan, rewriter)
    for name in repos.former_names(tx, repo.id):
        if plan.scrubber and plan.scrubber.finds(name):
            repos.forget_name(tx, repo.id, name)
    return _follow_runs(tx, repo, plan, rewriter)


def follow_events(tx: Transaction, repo: Repo, plan: Plan) -> int:
    """A purge removes those that name commits, unless a webhook has yet to get them. Returns how many."""
    if not plan.is_purge:
        return 0
    events.save_texts(tx, plan.events)
    waiting = [each for each in webhooks.of_namespace(tx, repo.namespace) if webhooks.count_unsent(tx, each)]
    return events.remove_history(tx, repo.id, min((each.position for each in waiting), default=1 << 62))


def _follow_runs(tx: Transaction, repo: Repo, plan: Plan, rewriter: Rewriter) -> PendingRemoval:
    scrub = plan.scrubber.text if plan.scrubber else str
    successors = rewriter.renamed | dict.fromkeys(plan.dropped, purges.NONE_KEPT)
    # A record's digest covers its example too.
    of_purged = {*plan.dropped, *rewriter.scrubbed_owners, *(each.sha for each in plan.lost_examples)}
    unjudged: dict[tuple[str, str], None] = {}
    kept, purged = [], [(execution_id, purges.NONE_KEPT) for execution_id in plan.former_runs]
    for row in runs.to_carry(tx, repo.id):
        sha = successors.get(row.sha, row.sha)
        if plan.is_purge and row.sha in of_purged:
            purged.append((row.execution_id, sha))
            row = row._replace(digest=None)
            if row.sha in plan.dropped:
                unjudged[repo.id, row.execution_id] = None
        if row.sha in rewriter.edited:
            row = row._replace(
                origin=None,
                execution_id=plan.execution_id(row.execution_id),
                intent=scrub(row.intent),
                connectors=scrub(row.connectors),
            )
        if row.sha not in plan.dropped:
            kept.append(
                row._replace(
                    sha=sha, branch=row.branch and scrub(row.branch), note=row.note and scrub(row.note)
                )
            )
    examples.note_changes(tx, outcomes.follow(tx, unjudged))
    purges.follow_rewrite(tx, repo.id, successors)
    # An execution's other commit, its rollback, may come back as it is.
    barred = {execution_id for execution_id, _ in purged}
    purges.add_runs(
        tx, repo.id, purged + [(row.execution_id, row.sha) for row in kept if row.execution_id in barred]
    )
    discarded = pending_removals.add(tx, names.new_id())
    runs.replace_all(tx, repo.id, discarded.repo_id, kept)
    return discarded


def _follow_examples(tx: Transaction, repo: Repo, plan: Plan, rewriter: Rewriter) -> None:
    scrub = plan.scrubber.text if plan.scrubber else str
    for each in examples.of_repo(tx, repo.id):
        if plan.loses(each):
            examples.remove(tx, each.id)
        elif new_sha := rewriter.renamed.get(each.sha):
            examples.repoint(
                tx,
                each,
                new_sha,
                each.execution_id and plan.execution_id(each.execution_id),
                scrub(each.code),
            )


def _follow_lineage(tx: Transaction, repo: Repo, rewriter: Rewriter) -> None:
    old, offered = sorted(rewriter.renamed), {each.sha for each in examples.of_repo(tx, repo.id)}
    for prefix in lineage.cited_prefixes(tx, repo.id):
        if (position := bisect_left(old, prefix)) < len(old) and old[position].startswith(prefix):
            lineage.repoint(tx, repo.id, prefix, rewriter.renamed[old[position]])
            offered.add(old[position])
    lineage.follow_rewrite(tx, repo.id, rewriter.renamed, offered)
