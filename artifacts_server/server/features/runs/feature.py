"""Runs: each is a commit, with a row by which lists, filters and stats find it."""

from bisect import bisect_left
from collections.abc import Container, Iterable, Sequence
from functools import partial

from artifacts_server.common.clock import now_ms
from artifacts_server.server.features.declaration import Feature, Merged, Rewritten
from artifacts_server.server.features.examples.sql import examples
from artifacts_server.server.features.forgetting import purges
from artifacts_server.server.features.forgetting.plans import Plan
from artifacts_server.server.features.runs import list_pages, pages, routes, run_facts
from artifacts_server.server.features.runs.details import Tagging
from artifacts_server.server.features.runs.run_copy import RunCopy
from artifacts_server.server.features.runs.sql import (
    carried_runs,
    expired_runs,
    lineage,
    prices,
    recalls,
    run_tags,
    runs,
    untagged_runs,
)
from artifacts_server.server.features.runs.sql.carried_runs import Carried
from artifacts_server.server.features.runs.sql.expired_runs import RunKey
from artifacts_server.server.features.runs.sql.recalls import Asker, Recall
from artifacts_server.server.features.runs.sql.runs import NewRun
from artifacts_server.server.kernel import recording
from artifacts_server.server.kernel.auth.grants import Grant
from artifacts_server.server.kernel.catalog.database import Catalog
from artifacts_server.server.kernel.catalog.events import Event
from artifacts_server.server.kernel.catalog.repos import Repo
from artifacts_server.server.kernel.catalog.transaction import Transaction
from artifacts_server.server.kernel.change import Change, Outdated
from artifacts_server.server.kernel.git.rewriter import Rewriter
from artifacts_server.server.kernel.hooks import Check, CommitReader, Landing
from artifacts_server.server.kernel.jobs import Job
from artifacts_server.server.kernel.services import Services
from artifacts_server.wire.runs import EXECUTION_TRAILER


class _Landing(Landing):
    """The runs of one batch. A recorded run, which has a digest, must be new; a pushed one need not be."""

    def __init__(self, tx: Transaction) -> None:
        super().__init__(tx)
        self._executions: set[tuple[str, str, str]] = set()
        self._commits: set[tuple[str, str]] = set()
        self._purged: dict[tuple[str, str], set[str]] = {}
        self._expired: dict[RunKey, str] = {}
        self._recalls: dict[Asker, Recall] = {}
        self._staged: list[tuple[Repo, NewRun]] = []

    def load(self, changes: Sequence[tuple[Repo, Change]]) -> None:
        tx, gained = self._tx, [(repo, run) for repo, change in changes for run in change.entries_of(NewRun)]
        self._executions |= runs.executions_among(
            tx, {(repo.id, run.execution_id, run.status) for repo, run in gained if run.digest}
        )
        self._commits |= runs.commits_among(
            tx, {(repo.id, run.sha) for repo, run in gained if not run.digest}
        )
        self._load_recalls((repo.namespace, repo.name, run) for repo, run in gained)
        if doubtful := [
            (repo.id, run.execution_id, run.digest) for repo, run in gained if repo.may_have_lost_commits
        ]:
            self._purged |= purges.kept_commits(tx, (key[:2] for key in doubtful))
            self._expired |= expired_runs.among(tx, doubtful)

    def load_for_names(self, changes: Sequence[Change]) -> None:
        self._load_recalls(
            (change.destination.address.namespace, change.destination.address.name, run)
            for change in changes
            for run in change.entries_of(NewRun)
        )

    def _load_recalls(self, new: Iterable[tuple[str, str, NewRun]]) -> None:
        askers = {Asker.named(namespace, repo, run.session) for namespace, repo, run in new if run.session}
        with self._tx.unguarded():  # A search that is still under way cannot have been shown to these runs.
            self._recalls |= recalls.of_askers(self._tx, askers)

    def check(self, change: Change, repo: Repo) -> None:
        for run in change.entries_of(NewRun):
            kept = self._purged.get((repo.id, run.execution_id))
            if run.digest:
                has_expired = (repo.id, run.execution_id, run.digest) in self._expired
                if kept or has_expired or (repo.id, run.execution_id, run.status) in self._executions:
                    raise Outdated(f"execution {run.execution_id} has been recorded meanwhile")
            elif kept and run.sha not in kept and (repo.id, run.sha) not in self._commits:
                if change.merges and purges.NONE_KEPT not in kept:  # The merge has asked its source.
                    continue
                advice = "Purge it from the source too" if change.merges else "Make a new clone"
                raise purges.refusal(run.execution_id, advice)

    def stage(self, grant: Grant, change: Change, repo: Repo) -> list[Event]:
        events = []
        for run in change.entries_of(NewRun):
            if (repo.id, run.sha) not in self._commits:
                self._commits.add((repo.id, run.sha))
                self._executions.add((repo.id, run.execution_id, run.status))
                self._staged.append((repo, self._with_memory(grant, repo, run)))
                details = {"sha": run.sha, "executionId": run.execution_id, "status": run.status}
                events.append(recording.about(grant, repo, "run.recorded", **details, intent=run.intent))
        return events

    def _with_memory(self, grant: Grant, repo: Repo, run: NewRun) -> NewRun:
        """Adds what the run's session was shown. Its own trailer knows best what reached the model."""
        asker = self._recalls and run.session and Asker.named(repo.namespace, repo.name, run.session)
        if asker and (recall := self._recalls.get(asker)):
            if run.shown is None:
                return run._replace(memory=recall.memory, shown=recall.shown)
            return run._replace(memory=recall.memory, scopes=grant.example_scopes)
        return run._replace(memory="shown", scopes=grant.example_scopes) if run.shown else run

    def guard(self, repo_id: str) -> None:
        new = [run for repo, run in self._staged if repo.id == repo_id]
        recorded = [(run.execution_id, run.status) for run in new if run.digest]
        runs.guard_new(self._tx, repo_id, recorded, [run.sha for run in new if not run.digest])

    def lose(self, repo_id: str, commits: Sequence[str]) -> None:
        runs.remove_commits(self._tx, repo_id, commits)

    def save(self, repo_ids: Container[str]) -> None:
        new = [(repo, run) for repo, run in self._staged if repo.id in repo_ids]
        runs.add(self._tx, new, now_ms())
        lineage.add(self._tx, new)


def _merged(tx: Transaction, merged: Merged) -> None:
    commits = {each.sha: each.target_sha for each in merged.copies}
    lineage.follow_merge(tx, merged.source.id, merged.target.id, commits)
    runs.copy_facts_beside_git(tx, merged.source.id, merged.target.id, commits)


def _purged(tx: Transaction, rewritten: Rewritten) -> None:
    repo, plan, rewriter, discarded_id = rewritten
    expired_runs.follow_rewrite(tx, repo.id, rewriter.renamed)
    if not plan.is_purge:  # An old outbox may send a trimmed run again.
        expired_runs.add(tx, repo.id, plan.dropped)
    _follow_lineage(tx, repo, rewriter)
    carried_runs.discard_all(tx, repo.id, discarded_id)
    kept = (row for row in carried_runs.of_repo(tx, discarded_id) if row.sha not in plan.dropped)
    purged = rewritten.purged_commits
    carried_runs.add(tx, repo.id, (_carried(row, plan, rewriter, row.sha in purged) for row in kept))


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


def _follow_lineage(tx: Transaction, repo: Repo, rewriter: Rewriter) -> None:
    old, of_examples = sorted(rewriter.renamed), examples.commits(tx, repo.id)
    offered = {sha for sha, successor in rewriter.renamed.items() if successor in of_examples}
    for prefix in lineage.cited_prefixes(tx, repo.id):
        if (position := bisect_left(old, prefix)) < len(old) and old[position].startswith(prefix):
            lineage.repoint(tx, repo.id, prefix, rewriter.renamed[old[position]])
            offered.add(old[position])
    lineage.follow_rewrite(tx, repo.id, rewriter.renamed, offered)


def _cut(tx: Transaction, repo_id: str, commits: Sequence[str]) -> None:
    expired_runs.add(tx, repo_id, commits)
    runs.remove_commits(tx, repo_id, commits)


def _removed(tx: Transaction, repo_id: str, limit: int) -> bool:
    """Removes some rows of a deleted repo, and says whether more may be left."""
    if runs.remove_some(tx, repo_id, limit) == limit or expired_runs.remove_some(tx, repo_id, limit):
        return True
    lineage.forget_unless_linked(tx, repo_id)
    return False


def _list_again(tx: Transaction, repo: Repo) -> None:
    """Replaces the rows with untagged copies, which then get their tags as pushed runs do."""
    carried_runs.replace_all(tx, repo.id, [*carried_runs.of_repo(tx, repo.id)])


def _namespace_deleted(tx: Transaction, namespace: str) -> None:
    lineage.remove_of_namespace(tx, namespace)
    recalls.remove_of_namespace(tx, namespace)
    prices.replace(tx, namespace, {})


async def _forget_old_recalls(catalog: Catalog) -> None:
    while await catalog.read(recalls.any_old):
        await catalog.write(recalls.remove_some_old)


def _jobs(services: Services) -> list[Job]:
    forget = partial(_forget_old_recalls, services.storage.catalog)
    return [
        Job("reading the details of runs", services[Tagging].tag_waiting),
        Job("forgetting old searches", forget, pause=3600, every=3600, woken_by=None),
    ]


FEATURE = Feature(
    name="runs",
    tables=["runs", "run_tags", "lineage", "former_commits", "expired_runs", "recalls", "prices"],
    landed=_Landing,
    in_commits=CommitReader(EXECUTION_TRAILER, run_facts.find_runs),
    forked="Its rows are too many for one transaction, and are copied ahead.",
    copied_ahead=RunCopy,
    merged=_merged,
    purged=_purged,
    cut=_cut,
    checked=Check(
        lambda tx, repo: {
            "runs are missing from the index of filters": run_tags.commits_lacking(tx, repo.id)
        },
        _list_again,
    ),
    renamed=recalls.follow_rename,
    deleted=lambda tx, _, repo: recalls.remove_of_repo(tx, repo),
    removed=_removed,
    namespace_deleted=_namespace_deleted,
    api=routes.api,
    routes=[*pages.routes, *list_pages.routes],
    jobs=_jobs,
    backlog={"run_details": untagged_runs.count},
)
