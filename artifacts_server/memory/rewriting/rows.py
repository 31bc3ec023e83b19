"""Bringing the catalog's rows about a repo into line with its rewritten history."""

from bisect import bisect_left

from artifacts_server.git.rewriter import Rewriter
from artifacts_server.memory.rewriting.plans import Plan
from artifacts_server.repos import names
from artifacts_server.storage.catalog import events, examples, lineage, runs, vacancies
from artifacts_server.storage.catalog.repos import Repo
from artifacts_server.storage.catalog.runs import Carried
from artifacts_server.storage.catalog.transaction import Transaction
from artifacts_server.storage.catalog.vacancies import VacatedName


def follow(tx: Transaction, repo: Repo, plan: Plan, rewriter: Rewriter) -> VacatedName:
    """Returns the owner of the old run rows, which are too many to delete in this transaction."""
    _follow_examples(tx, repo, plan, rewriter)
    _follow_lineage(tx, repo, rewriter)
    events.remove_history(tx, repo.id)
    if plan.scrubber:
        events.remove_holding(tx, repo.id, plan.scrubber.spellings)
    kept = []
    for row in runs.to_carry(tx, repo.id):
        if row.sha in rewriter.edited:
            words = (plan.scrubber.text(text) if plan.scrubber else text for text in row[3:])
            kept.append(Carried(row.seq, rewriter.renamed[row.sha], None, *words))
        elif row.sha not in plan.dropped:
            kept.append(row._replace(sha=rewriter.renamed.get(row.sha, row.sha)))
    discarded = vacancies.add(tx, names.new_id())
    runs.replace_all(tx, repo.id, discarded.repo_id, kept)
    return discarded


def _follow_examples(tx: Transaction, repo: Repo, plan: Plan, rewriter: Rewriter) -> None:
    scrub = plan.scrubber.text if plan.scrubber else str
    for each in examples.of_repo(tx, repo.id):
        if each.sha in plan.dropped or (scrub(each.task), scrub(each.question)) != (each.task, each.question):
            examples.remove(tx, each.id)
        elif new_sha := rewriter.renamed.get(each.sha):
            examples.repoint(
                tx, each.id, new_sha, each.execution_id and scrub(each.execution_id), scrub(each.code)
            )


def _follow_lineage(tx: Transaction, repo: Repo, rewriter: Rewriter) -> None:
    old = sorted(rewriter.renamed)
    for prefix in lineage.cited_prefixes(tx, repo.id):
        if (position := bisect_left(old, prefix)) < len(old) and old[position].startswith(prefix):
            lineage.repoint(tx, repo.id, prefix, rewriter.renamed[old[position]])
