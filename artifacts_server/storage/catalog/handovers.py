"""Passing a run's judgements and examples on to another repo that holds the same run."""

from collections.abc import Sequence
from typing import NamedTuple

from artifacts_server.storage.catalog import (
    examples,
    judgements,
    lineage,
    purged_texts,
    repos,
    runs,
    verdicts,
)
from artifacts_server.storage.catalog.judgements import Execution, Judged
from artifacts_server.storage.catalog.repos import Repo
from artifacts_server.storage.catalog.runs import Run
from artifacts_server.storage.catalog.transaction import Transaction

_IS_LISTED_COPY = f"{runs.IS_SAME_RUN} AND {runs.NOT_A_REPEAT.replace('runs.', 'same.')}"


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
        "AND runs.sha = lineage.sha WHERE lineage.repo_id = ? AND scopes IS NOT NULL AND origin IS NULL"
    )
    rows = tx.rows(
        f"SELECT runs.execution_id, runs.sha, same.execution_id, same.sha FROM ({wanted}) AS wanted "
        "CROSS JOIN runs ON runs.repo_id = ? AND runs.execution_id = wanted.id "
        "CROSS JOIN runs AS same ON same.repo_id = ? AND same.execution_id = wanted.id "
        f"WHERE runs.received_at >= ? AND {_IS_LISTED_COPY}",
        *(source.id, target.id, source.id, source.id, source.id, target.id),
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
    return [*map(Run.of, tx.rows(sql, source.id, after_seq, target.id, limit))]


def is_id_taken(tx: Transaction, run: Run, target: Repo) -> bool:
    """Says whether the target uses the run's execution id for another execution."""
    is_shared = (
        "SELECT 1 FROM runs CROSS JOIN runs AS same ON same.repo_id = ? "
        "AND same.execution_id = runs.execution_id "
        f"WHERE runs.repo_id = ? AND runs.execution_id = ? AND {_IS_LISTED_COPY}"
    )
    is_used = runs.latest_of_execution(tx, target.id, run.execution_id)
    return bool(is_used) and not tx.row(is_shared, target.id, run.repo_id, run.execution_id)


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


def move_examples(tx: Transaction, source: Repo, target: Repo, copies: Sequence[Copy]) -> None:
    """Moves the examples of these runs to the target, unless it has the same one or has purged its text."""
    scrub = purged_texts.scrub_for(tx, target) if copies else str
    for copy in copies:
        for example in examples.of_commit(tx, source.id, copy.sha):
            same = examples.find(
                tx, target.id, copy.target_sha, example.scope, example.task, example.question
            )
            texts = example.scope, example.task, example.question, example.code
            if not same and all(scrub(text) == text for text in texts):
                examples.move(tx, example.id, target.id, copy.target_sha, copy.target_execution_id)
                lineage.follow_example(tx, source.id, copy.sha, target.id, copy.target_sha)


def before_deletion(tx: Transaction, repo: Repo) -> None:
    """Leaves a repo's examples and verdicts to its parent or its forks, where those have the same commits.

    A parent takes nothing about the runs that it passed on, since a fork's token has no say in it.
    """
    parent = repos.by_id(tx, repo.parent_id) if repo.parent_id else None
    for heir in [*filter(None, [parent]), *repos.lasting_forks(tx, repo)]:
        if heir.namespace == repo.namespace:
            # A copy with another commit has been rewritten, and must not get back what was purged from it.
            copies = shared(tx, repo, heir, own_only=heir is parent)
            copies = [each for each in copies if each.sha == each.target_sha]
            verdicts.save_without_purged_texts(tx, {heir.id: heir}, newer_judgements(tx, repo, heir, copies))
            move_examples(tx, repo, heir, copies)
