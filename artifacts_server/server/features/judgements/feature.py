"""Judgements: who said that a run, a session or an example was right or wrong."""

from collections.abc import Container, Iterable, Sequence
from functools import partial

from artifacts_server.server.features.declaration import Feature, Merged, Rewritten
from artifacts_server.server.features.judgements import judging, routes
from artifacts_server.server.features.judgements.sql import displaced_runs, judgements, opinions, verdicts
from artifacts_server.server.features.judgements.sql.judgements import Judged
from artifacts_server.server.features.merges import handovers
from artifacts_server.server.features.runs.sql import runs
from artifacts_server.server.features.runs.sql.runs import NewRun
from artifacts_server.server.kernel.auth.grants import Grant
from artifacts_server.server.kernel.catalog.events import Event
from artifacts_server.server.kernel.catalog.repos import Repo
from artifacts_server.server.kernel.catalog.transaction import Transaction, batches
from artifacts_server.server.kernel.change import Change
from artifacts_server.server.kernel.hooks import Check, Landing
from artifacts_server.server.kernel.storage.object_reader import ObjectReader
from artifacts_server.server.kernel.storage.opening import Storage


class _Landing(Landing):
    """Gives a run's later commits its verdict, and keeps a force-pushed run's until that may come back."""

    def __init__(self, tx: Transaction) -> None:
        super().__init__(tx)
        self._judged: set[tuple[str, str]] = set()
        self._displaced: set[tuple[str, str]] = set()
        self._staged: list[tuple[str, NewRun]] = []

    def load(self, changes: Sequence[tuple[Repo, Change]]) -> None:
        if self._tx.is_optimistic:
            gained = [each for repo, change in changes for each in _runs_of(change, repo)]
            self._judged.update(judgements.of_executions(self._tx, _maybe_judged(gained)))
            self._displaced |= displaced_runs.among(self._tx, _pushed(gained))

    def needs_lock(self, change: Change, repo: Repo) -> bool:
        new = _runs_of(change, repo)
        return not (self._displaced.isdisjoint(_pushed(new)) and self._judged.isdisjoint(_maybe_judged(new)))

    def stage(self, grant: Grant, change: Change, repo: Repo) -> list[Event]:
        self._staged += _runs_of(change, repo)
        return []

    def guard(self, repo_id: str) -> None:
        runs.guard_unjudged(self._tx, _maybe_judged(each for each in self._staged if each[0] == repo_id))

    def lose(self, repo_id: str, commits: Sequence[str]) -> None:
        displaced_runs.put_aside(self._tx, repo_id, commits)

    def save(self, repo_ids: Container[str]) -> None:
        # An optimistic transaction takes only runs with no verdict or example to get.
        if not self._tx.is_optimistic:
            displaced_runs.bring_back(self._tx, _pushed(self._staged))
            verdicts.refresh(self._tx, _maybe_judged(self._staged))


def _runs_of(change: Change, repo: Repo) -> list[tuple[str, NewRun]]:
    return [(repo.id, run) for run in change.entries_of(NewRun)]


def _maybe_judged(new: Iterable[tuple[str, NewRun]]) -> list[tuple[str, str]]:
    """Picks the executions that the repo may have already: a rollback's, and those of a push or a merge."""
    return [
        (repo_id, run.execution_id) for repo_id, run in new if run.status == "rolled_back" or not run.digest
    ]


def _pushed(new: Iterable[tuple[str, NewRun]]) -> list[tuple[str, str]]:
    return [(repo_id, run.sha) for repo_id, run in new if not run.digest]


def _merged(tx: Transaction, merged: Merged) -> None:
    actor, source, target, copies, _ = merged
    commits = {(target.id, each.target_execution_id): each.target_sha for each in copies}
    newer = handovers.newer_judgements(tx, source, target, copies)
    judging.save_and_announce(tx, actor, {target.id: target}, commits, newer)
    handovers.pass_opinions_on(tx, source, target, copies)


def _purged(tx: Transaction, rewritten: Rewritten) -> None:
    repo, plan = rewritten.repo, rewritten.plan
    displaced_runs.remove_all(tx, repo.id)
    before, scrub = judgements.of_repo(tx, repo.id), plan.scrubber.text if plan.scrubber else str
    listed = runs.commits_of_executions(tx, repo.id, [execution_id for _, execution_id in before])
    after = {
        (repo.id, plan.execution_id(execution_id)): before[repo.id, execution_id].with_notes(scrub)
        for execution_id, sha in listed
        if sha not in plan.dropped
    }
    changed = {each: judged for each, judged in after.items() if before.get(each) != judged}
    judgements.replace(tx, dict.fromkeys(before.keys() - after.keys(), Judged()) | changed)
    given = opinions.of_repo(tx, repo.id)
    opinions.remove(tx, given)
    opinions.save(
        tx,
        {
            (repo.id, plan.execution_id(execution_id)): opinions.edited(given[repo.id, execution_id], scrub)
            for execution_id, sha in runs.commits_of_executions(tx, repo.id, [each for _, each in given])
            if sha not in plan.dropped
        },
    )


async def _collected(storage: Storage, repo_id: str) -> None:
    """Removes the judgements and examples that waited for commits which are now gone."""

    def gone(tx: Transaction) -> list[str]:
        with ObjectReader(tx, storage.packs, repo_id) as reader:
            return [sha for sha in displaced_runs.commits(tx, repo_id) if not reader.describe(sha)]

    for some in batches(await storage.catalog.read(gone)):
        await storage.catalog.write(partial(displaced_runs.remove, repo_id=repo_id, shas=some))


def _miscopied(tx: Transaction, repo: Repo) -> dict[str, set[str]]:
    found = {execution_id for _, execution_id in verdicts.miscopied(tx, repo.id)}
    return {"runs are listed with another verdict than they were given": found}


FEATURE = Feature(
    name="judgements",
    tables=["judgements"],
    landed=_Landing,
    forked="Each is copied with its run's row, by `RunCopy`.",
    merged=_merged,
    purged=_purged,
    cut="Each goes with the last row of its execution, in `runs.remove_commits`.",
    checked=Check(_miscopied, lambda tx, repo: verdicts.save(tx, verdicts.miscopied(tx, repo.id))),
    deleted=lambda tx, _, repo: displaced_runs.remove_all(tx, repo.id),
    collected=_collected,
    api=routes.api,
)
