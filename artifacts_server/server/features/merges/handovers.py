"""Passing a run's judgements and examples on to another repo that holds the same run."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import partial
from hashlib import sha256
from typing import NamedTuple

from msgspec.structs import replace

from artifacts_server.server.features.examples import moving
from artifacts_server.server.features.examples.sql import example_texts, examples
from artifacts_server.server.features.examples.sql.example_texts import Step
from artifacts_server.server.features.forgetting import purges
from artifacts_server.server.features.judgements.sql import judgements, opinions, verdicts
from artifacts_server.server.features.judgements.sql.judgements import Execution, Judged
from artifacts_server.server.features.runs.sql import run_sessions, runs
from artifacts_server.server.features.runs.sql.run_sessions import Session
from artifacts_server.server.features.runs.sql.runs import Run
from artifacts_server.server.kernel.catalog import purged_texts, repos
from artifacts_server.server.kernel.catalog.repos import Repo
from artifacts_server.server.kernel.catalog.transaction import Transaction
from artifacts_server.wire import run_context

_IS_LISTED_COPY = f"{runs.IS_SAME_RUN} AND {runs.NOT_A_REPEAT.replace('runs.', 'same.')}"


# A copy is listed within the same second.
# An older repo takes nothing about a run that this one inherited.
_HEIR = (
    "SELECT same.repo_id, runs.execution_id, runs.sha, same.execution_id, same.sha FROM runs "
    "CROSS JOIN runs AS same ON same.namespace = runs.namespace "
    "AND same.listed_at BETWEEN runs.listed_at - 999 AND runs.listed_at + 999 CROSS JOIN repos "
    "ON repos.id = same.repo_id "
    "WHERE runs.repo_id = ? AND runs.sha = ? AND same.repo_id != runs.repo_id "
    f"AND same.execution_id = runs.execution_id AND {_IS_LISTED_COPY} "
    "AND (runs.origin IS NULL OR runs.received_at >= (SELECT created_at FROM repos WHERE id = runs.repo_id) "
    "OR repos.created_at > ?) ORDER BY expires_at IS NOT NULL, repos.created_at LIMIT 1"
)


class Copy(NamedTuple):
    """One run, as the source and the target know it."""

    execution_id: str
    sha: str
    target_execution_id: str
    target_sha: str


def shared(tx: Transaction, source: Repo, target: Repo, *, own_only: bool = False) -> list[Copy]:
    """Finds the source's runs that the target has too, and that have anything to pass on.

    `own_only` leaves out the runs that the source inherited.
    """
    # Few runs have any of these, so the search starts from them.
    wanted = (
        "SELECT name AS id FROM judgements WHERE repo_id = ? AND NOT EXISTS (SELECT 1 "
        "FROM judgements AS copied "
        "WHERE copied.repo_id = ? AND copied.name = judgements.name "
        "AND copied.judged_at = judgements.judged_at) "
        "UNION SELECT execution_id FROM examples WHERE repo_id = ? "
        "UNION SELECT execution_id FROM lineage CROSS JOIN runs ON runs.repo_id = lineage.repo_id "
        "AND runs.sha = lineage.sha WHERE lineage.repo_id = ? AND scopes IS NOT NULL AND origin IS NULL "
        # The commit of a run with no context does not hold its duration.
        "UNION SELECT execution_id FROM runs WHERE repo_id = ? "
        "AND (memory IS NOT NULL OR (context IS NULL AND duration_us IS NOT NULL)) AND NOT EXISTS ("
        "SELECT 1 FROM runs AS same WHERE same.repo_id = ? AND same.execution_id = runs.execution_id "
        "AND (same.memory = runs.memory OR runs.memory IS NULL) "
        "AND (same.duration_us = runs.duration_us OR runs.duration_us IS NULL))"
    )
    rows = tx.rows(
        f"SELECT runs.execution_id, runs.sha, same.execution_id, same.sha FROM ({wanted}) AS wanted "
        "CROSS JOIN runs ON runs.repo_id = ? AND runs.execution_id = wanted.id "
        "CROSS JOIN runs AS same ON same.repo_id = ? AND same.execution_id = wanted.id "
        f"WHERE runs.received_at >= ? AND {_IS_LISTED_COPY}",
        source.id,
        target.id,
        source.id,
        source.id,
        source.id,
        target.id,
        source.id,
        target.id,
        source.created_at if own_only else 0,
    )
    return [*map(Copy._make, rows)]


def lacking(tx: Transaction, source: Repo, target: Repo, after_seq: int, limit: int) -> list[Run]:
    """Lists the source's runs that the target does not list, oldest first."""
    of_target = "same.repo_id = ? AND same.execution_id = runs.execution_id"
    sql = (
        f"{runs.SELECT} WHERE runs.repo_id = ? AND seq > ? AND {runs.NOT_A_REPEAT} "
        f"AND NOT EXISTS (SELECT 1 FROM runs AS same WHERE {of_target} AND {_IS_LISTED_COPY}) "
        f"ORDER BY seq LIMIT ?"
    )
    return [*map(Run.from_row, tx.rows(sql, source.id, after_seq, target.id, limit))]


def id_apart(tx: Transaction, run: Run) -> str:
    """Makes the id under which an execution is merged into a repo that uses its own id for another."""
    first = runs.of_execution(tx, run)[0]
    return run_context.fitted_name(f"{run.execution_id}@{sha256(f'{first.at}'.encode()).hexdigest()[:8]}")


def id_in_target(tx: Transaction, run: Run, target: Repo) -> str:
    """Gives the id that a run of another repo has in the target, or is to get there."""
    is_shared = (
        "SELECT 1 FROM runs CROSS JOIN runs AS same ON same.repo_id = ? "
        "AND same.execution_id = runs.execution_id "
        f"WHERE runs.repo_id = ? AND runs.execution_id = ? AND {_IS_LISTED_COPY}"
    )
    if tx.row(is_shared, target.id, run.repo_id, run.execution_id):
        return run.execution_id
    apart = id_apart(tx, run)
    is_taken = any(runs.latest_of_execution(tx, target.id, each) for each in (run.execution_id, apart))
    return apart if is_taken or purges.kept_commits(tx, [(target.id, apart)]) else run.execution_id


def session_in_target(tx: Transaction, source: Repo, name: str, target: Repo) -> str:
    """Gives the name under which a session is merged. The target may have another of the same name."""
    steps = run_sessions.steps(tx, Session(source.id, name))
    if first := next(filter(None, (runs.by_commit(tx, source.id, step.sha) for step in steps[:1])), None):
        copy = runs.latest_of_execution(tx, target.id, id_in_target(tx, first, target))
        if copy and copy.details and copy.details.session:
            return copy.details.session
        has_arrived = runs.commits_among(tx, [(target.id, step.sha) for step in steps])
        if not has_arrived and run_sessions.steps(tx, Session(target.id, name), 1):
            return run_context.merged_session(name, first.sha)
    return name


def joined_sessions(tx: Transaction, source: Repo, target: Repo) -> int:
    """Counts the source's sessions whose commits have joined a session of the same name in the target."""
    arrived = (
        "SELECT DISTINCT runs.session AS name FROM runs CROSS JOIN runs AS same ON same.repo_id = ? "
        "AND same.sha = runs.sha WHERE runs.repo_id = ? AND runs.received_at >= ? "
        "AND runs.session IS NOT NULL"
    )
    has_others = (
        "SELECT 1 FROM runs INDEXED BY runs_by_session WHERE repo_id = ? AND session = arrived.name "
        "AND NOT EXISTS (SELECT 1 FROM runs AS same WHERE same.repo_id = ? "
        "AND same.execution_id = runs.execution_id)"
    )
    sql = f"SELECT name FROM ({arrived}) AS arrived WHERE EXISTS ({has_others})"
    return len(tx.rows(sql, target.id, source.id, source.created_at, target.id, source.id))


def newer_judgements(
    tx: Transaction, source: Repo, target: Repo, copies: Sequence[Copy]
) -> dict[Execution, Judged]:
    """Gives the source's judgements that supersede the target's, by the target's executions."""
    pairs = {(source.id, each.execution_id): (target.id, each.target_execution_id) for each in copies}
    found = judgements.of_executions(tx, [*pairs, *pairs.values()])
    return {
        ours: found[theirs]
        for theirs, ours in pairs.items()
        if theirs in found and found[theirs].supersedes(found.get(ours, Judged()))
    }


def pass_opinions_on(tx: Transaction, source: Repo, target: Repo, copies: Iterable[Copy]) -> None:
    pairs = {(source.id, each.execution_id): (target.id, each.target_execution_id) for each in copies}
    opinions.pass_on(tx, pairs, purged_texts.scrub_for(tx, target))


def move_examples(tx: Transaction, source: Repo, target: Repo, copies: Sequence[Copy]) -> None:
    """Moves the examples of these runs to the target, unless it has the same one or has purged its text."""
    scrub = purged_texts.scrub_for(tx, target) if copies else str
    moved_step = partial(_step_in_target, tx, source, target)
    for copy in copies:
        for example in examples.of_commit(tx, source.id, copy.sha):
            method = example_texts.of_examples(tx, [example.id]).get(example.id)
            texts = [*example.texts, example.code, *(method.texts() if method else ())]
            if all(scrub(text) == text for text in texts):
                execution_id = copy.target_execution_id or None
                moving.move(tx, example, target.id, copy.target_sha, execution_id, moved_step)


def _step_in_target(tx: Transaction, source: Repo, target: Repo, step: Step) -> Step | None:
    """Points a step at its copy in the target. Returns None if the target has purged it."""
    if not (run := runs.by_commit(tx, source.id, step.sha)):
        return step
    name = id_in_target(tx, run, target)
    if copy := runs.first_of_each(tx, [key := (target.id, name, run.status)]).get(key):
        return replace(step, sha=copy.sha, execution_id=name)
    return None if purges.kept_commits(tx, [(target.id, run.execution_id)]) else step


def of_expired_runs(tx: Transaction, source: Repo) -> list[Copy]:
    """Lists the examples that have outlasted their runs as copies, so that they move as the others do."""
    return [Copy("", sha, "", sha) for sha in {each.sha for each in examples.expired(tx, source.id)}]


def before_deletion(tx: Transaction, repo: Repo) -> dict[Repo, dict[Copy, Judged]]:
    """Leaves a repo's examples, and a fork's own verdicts, to the other repos that list the same runs.

    It overrules no verdict, since the repo's tokens may have no say there. Returns the verdicts that it gave.
    """
    left: defaultdict[str, list[Copy]] = defaultdict(list)
    for sha in sorted(examples.commits(tx, repo.id)):
        if heir_row := tx.row(_HEIR, repo.id, sha, repo.created_at):
            left[heir_row[0]].append(Copy(*heir_row[1:]))
    parent = repos.by_id(tx, repo.parent_id) if repo.parent_id else None
    if parent and parent.namespace == repo.namespace:
        left[parent.id] += shared(tx, repo, parent, own_only=True)
    given = {}
    for heir in repos.by_ids(tx, left):
        purged = purges.kept_commits(tx, [(heir.id, each.execution_id) for each in left[heir.id]])
        copies = {(heir.id, each.execution_id): each for each in reversed(left[heir.id])}
        copies = {execution: each for execution, each in copies.items() if execution not in purged}
        present = judgements.of_executions(tx, copies)
        newer = newer_judgements(tx, repo, heir, [*copies.values()])
        verdicts.save_without_purged_texts(
            tx, {heir.id: heir}, new := {key: each for key, each in newer.items() if key not in present}
        )
        pass_opinions_on(tx, repo, heir, copies.values())
        # An example that was judged wrong here must not be offered as right from there.
        fitting = [
            each
            for key, each in copies.items()
            if key in new or key not in newer or newer[key].verdict != "wrong"
        ]
        move_examples(tx, repo, heir, fitting)
        given[heir] = {copies[key]: each for key, each in new.items()}
    return given
