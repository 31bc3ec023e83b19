"""Bringing the catalog's rows about a repo into line with its rewritten history."""

from bisect import bisect_left
from collections import ChainMap

from msgspec.structs import replace

from artifacts_server.server.features.events import webhooks
from artifacts_server.server.features.examples import expiry
from artifacts_server.server.features.examples.sql import example_features, example_texts, examples, outcomes
from artifacts_server.server.features.examples.sql.example_texts import Method
from artifacts_server.server.features.forgetting import purges
from artifacts_server.server.features.forgetting.plans import Plan
from artifacts_server.server.features.judgements.sql import displaced_runs, judgements
from artifacts_server.server.features.judgements.sql.judgements import Judged
from artifacts_server.server.features.runs.sql import carried_runs, expired_runs, lineage, runs
from artifacts_server.server.features.runs.sql.carried_runs import Carried
from artifacts_server.server.kernel import names
from artifacts_server.server.kernel.catalog import events, pending_removals, repos
from artifacts_server.server.kernel.catalog.pending_removals import PendingRemoval
from artifacts_server.server.kernel.catalog.repos import Repo
from artifacts_server.server.kernel.catalog.transaction import Transaction
from artifacts_server.server.kernel.git.rewriter import Rewriter


def follow(tx: Transaction, repo: Repo, plan: Plan, rewriter: Rewriter) -> PendingRemoval:
    """Returns the owner of the old run rows, which are too many to delete in this transaction."""
    expired_runs.follow_rewrite(tx, repo.id, rewriter.renamed)
    _follow_lineage(tx, repo, rewriter)
    _follow_examples(tx, repo, plan, rewriter)
    for name in repos.former_names(tx, repo.id):
        if plan.scrubber and plan.scrubber.finds(name):
            repos.forget_name(tx, repo.id, name)
    displaced_runs.remove_all(tx, repo.id)
    discarded = _follow_runs(tx, repo, plan, rewriter)
    _follow_judgements(tx, repo, plan)
    return discarded


def _follow_judgements(tx: Transaction, repo: Repo, plan: Plan) -> None:
    before = judgements.of_repo(tx, repo.id)
    scrub = plan.scrubber.text if plan.scrubber else str
    after = {
        (repo.id, plan.execution_id(execution_id)): judged.with_notes(scrub)
        for (_, execution_id), judged in before.items()
    }
    changed = {each: judged for each, judged in after.items() if before.get(each) != judged}
    judgements.replace(tx, dict.fromkeys(before.keys() - after.keys(), Judged()) | changed)
    judgements.remove_unlisted(tx, after)


def follow_events(tx: Transaction, repo: Repo, plan: Plan) -> int:
    """A purge removes those that name commits, unless a webhook has yet to get them. Returns how many."""
    if not plan.is_purge:
        return 0
    events.save_texts(tx, plan.events)
    waiting = [each for each in webhooks.of_namespace(tx, repo.namespace) if webhooks.count_unsent(tx, each)]
    return events.remove_history(tx, repo.id, min((each.position for each in waiting), default=1 << 62))


def _follow_runs(tx: Transaction, repo: Repo, plan: Plan, rewriter: Rewriter) -> PendingRemoval:
    successors = ChainMap(dict.fromkeys(plan.dropped, purges.NONE_KEPT), rewriter.renamed)
    # A record's digest covers its example too.
    lost = (each.sha for each in plan.lost_examples)
    of_purged = {*plan.dropped, *rewriter.scrubbed_owners, *lost} if plan.is_purge else set()
    hit = runs.executions_of_commits(tx, repo.id, of_purged)
    unjudged = {(repo.id, execution_id): Judged() for execution_id, sha in hit if sha in plan.dropped}
    examples.note_changes(tx, outcomes.follow(tx, unjudged))
    if not plan.is_purge:  # An old outbox may send a trimmed run again.
        expired_runs.add(tx, repo.id, plan.dropped)
    purges.follow_rewrite(tx, repo.id, successors)
    purged = [(execution_id, purges.NONE_KEPT) for execution_id in plan.former_runs]
    # A run whose id held the text arrives again under its new id, since it is scrubbed on the way in.
    purged += [(name, successors.get(sha, sha)) for old, sha in hit for name in {old, plan.execution_id(old)}]

    discarded = pending_removals.add(tx, names.new_id())
    carried_runs.discard_all(tx, repo.id, discarded.repo_id)
    kept = (row for row in carried_runs.of_repo(tx, discarded.repo_id) if row.sha not in plan.dropped)
    carried_runs.add(tx, repo.id, (_carried(row, plan, rewriter, row.sha in of_purged) for row in kept))
    # An execution's other commit, its rollback, may come back as it is.
    others = runs.commits_of_executions(tx, repo.id, {execution_id for execution_id, _ in purged})
    purges.add_runs(tx, repo.id, purged + others)
    return discarded


def _carried(row: Carried, plan: Plan, rewriter: Rewriter, is_purged: bool) -> Carried:
    scrub = plan.scrubber.text if plan.scrubber else str
    if row.sha in rewriter.edited:
        row = row._replace(
            origin=None,
            execution_id=plan.execution_id(row.execution_id),
            intent=scrub(row.intent),
            connectors=scrub(row.connectors),
        )
    return row._replace(
        sha=rewriter.renamed.get(row.sha, row.sha),
        digest=None if is_purged else row.digest,
        branch=row.branch and scrub(row.branch),
    )


def _follow_examples(tx: Transaction, repo: Repo, plan: Plan, rewriter: Rewriter) -> None:
    scrub = plan.scrubber.text if plan.scrubber else str
    if not plan.is_purge:
        expiry.drop_failed_steps(tx, repo.id, sorted(plan.dropped))
    methods = example_texts.of_repo(tx, repo.id)
    for old in examples.of_repo(tx, repo.id):
        if plan.loses(old):
            examples.remove(tx, old.id)
            continue
        new = old._replace(
            sha=rewriter.renamed.get(old.sha, old.sha),
            execution_id=old.execution_id and plan.execution_id(old.execution_id),
            code=scrub(old.code),
        )
        if new != old:
            examples.update(tx, new)
        method = methods.get(old.id)
        if method and (followed := _followed(method, plan, rewriter)) != method:
            example_texts.save(tx, {old.id: followed})
            if followed.texts() != method.texts():
                example_features.forget(tx, old.id)
                examples.note_changes(tx, [old.id])


def _followed(method: Method, plan: Plan, rewriter: Rewriter) -> Method:
    purged = {*plan.executions, *plan.former_runs} if plan.is_purge and not plan.scrubber else set()
    steps = [
        replace(step, sha=rewriter.renamed.get(step.sha, step.sha))
        for step in method.steps
        if step.execution_id not in purged and not (plan.is_purge and step.sha in plan.dropped)
    ]
    method = replace(method, steps=steps)
    return method.edited(plan.scrubber.text, plan.execution_id) if plan.scrubber else method


def _follow_lineage(tx: Transaction, repo: Repo, rewriter: Rewriter) -> None:
    old, offered = sorted(rewriter.renamed), {each.sha for each in examples.of_repo(tx, repo.id)}
    for prefix in lineage.cited_prefixes(tx, repo.id):
        if (position := bisect_left(old, prefix)) < len(old) and old[position].startswith(prefix):
            lineage.repoint(tx, repo.id, prefix, rewriter.renamed[old[position]])
            offered.add(old[position])
    lineage.follow_rewrite(tx, repo.id, rewriter.renamed, offered)
