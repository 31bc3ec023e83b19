"""Examples: runs that are offered to other agents, and the search that recalls them."""

from collections.abc import Container
from functools import partial

from msgspec.structs import replace

from artifacts_server.server.features.declaration import Feature, Merged, Rewritten
from artifacts_server.server.features.examples import expiry, pages, routes, scope_page
from artifacts_server.server.features.examples.confidence import review_page
from artifacts_server.server.features.examples.preparation import Preparation
from artifacts_server.server.features.examples.recall.vectors import WANTED, Vectors
from artifacts_server.server.features.examples.sql import (
    example_changes,
    example_features,
    example_scopes,
    example_texts,
    examples,
    outcomes,
)
from artifacts_server.server.features.examples.sql.example_texts import Method
from artifacts_server.server.features.examples.sql.examples import NewExample
from artifacts_server.server.features.forgetting.plans import Plan
from artifacts_server.server.features.judgements.sql.judgements import Judged
from artifacts_server.server.features.merges import handovers
from artifacts_server.server.features.runs.sql import runs
from artifacts_server.server.features.runs.sql.runs import NewRun
from artifacts_server.server.kernel.auth.grants import Grant
from artifacts_server.server.kernel.catalog.events import Event
from artifacts_server.server.kernel.catalog.repos import Repo
from artifacts_server.server.kernel.catalog.transaction import Transaction
from artifacts_server.server.kernel.change import Change
from artifacts_server.server.kernel.git.rewriter import Rewriter
from artifacts_server.server.kernel.hooks import Check, Landing
from artifacts_server.server.kernel.jobs import Job
from artifacts_server.server.kernel.services import Services
from artifacts_server.server.kernel.upkeep.housekeeping import sweep_seconds


class _Landing(Landing):
    """Stores the examples that come with runs, and withdraws those whose runs are rolled back."""

    def __init__(self, tx: Transaction) -> None:
        super().__init__(tx)
        self._new: list[NewExample] = []
        self._undone: list[tuple[str, str]] = []

    def stage(self, grant: Grant, change: Change, repo: Repo) -> list[Event]:
        self._undone += runs.rollbacks((repo.id, run) for run in change.entries_of(NewRun))
        new = [
            each._replace(row=each.row._replace(namespace=repo.namespace, repo_id=repo.id))
            for each in change.entries_of(NewExample)
        ]
        self._new += new
        return [examples.event(grant, repo, each.row, "example.marked") for each in new if each.row.mark]

    def save(self, repo_ids: Container[str]) -> None:
        examples.note_changed_runs(self._tx, [each for each in self._undone if each[0] in repo_ids])
        examples.add(self._tx, [each for each in self._new if each.row.repo_id in repo_ids])


def _merged(tx: Transaction, merged: Merged) -> None:
    if merged.is_workspace:  # Any other source keeps its examples until it is deleted.
        copies = [*merged.copies, *handovers.of_expired_runs(tx, merged.source)]
        handovers.move_examples(tx, merged.source, merged.target, copies)


def _purged(tx: Transaction, rewritten: Rewritten) -> None:
    repo, plan, rewriter, _ = rewritten
    purged = runs.executions_of_commits(tx, repo.id, plan.dropped if plan.is_purge else ())
    examples.note_changes(
        tx, outcomes.follow(tx, {(repo.id, execution_id): Judged() for execution_id, _ in purged})
    )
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
    """Applies a rewrite to a method: renames its commits, drops purged steps and scrubs its texts."""
    purged = {*plan.executions, *plan.former_runs} if plan.is_purge and not plan.scrubber else set()
    gone = plan.dropped if plan.is_purge else ()
    method = method.with_steps(
        lambda step: (
            None
            if step.execution_id in purged or step.sha in gone
            else replace(step, sha=rewriter.renamed.get(step.sha, step.sha))
        )
    )
    return method.edited(plan.scrubber.text, plan.execution_id) if plan.scrubber else method


def _jobs(services: Services) -> list[Job]:
    sweep, forget = (
        sweep_seconds(services.settings),
        partial(services.storage.catalog.write, example_changes.forget_old),
    )
    return [
        Job("preparing examples", services[Preparation].prepare_waiting),
        Job("embedding examples", services[Vectors].embed_waiting, woken_by=WANTED),
        Job("forgetting old changes of examples", forget, sweep, sweep, woken_by=None),
    ]


def _miscounted(tx: Transaction, repo: Repo) -> dict[str, set[str]]:
    return {"examples have a record that is not the sum of its verdicts": {*outcomes.miscounted(tx, repo.id)}}


FEATURE = Feature(
    name="examples",
    tables=(
        "examples example_texts example_features example_changes example_outcomes example_records "
        "example_scopes shapes"
    ).split(),
    landed=_Landing,
    forked="An example stays in one repo, or a search would find it twice.",
    merged=_merged,
    purged=_purged,
    cut=expiry.outlast,
    checked=Check(_miscounted, lambda tx, repo: examples.note_changes(tx, outcomes.recount(tx, repo.id))),
    deleted=lambda tx, _, repo: examples.remove_of_repo(tx, repo.id),
    namespace_deleted=example_scopes.remove_of_namespace,
    api=routes.api,
    routes=[*pages.routes, *review_page.routes, *scope_page.routes],
    jobs=_jobs,
)
