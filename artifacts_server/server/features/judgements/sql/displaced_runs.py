"""The judgements and examples of force-pushed runs. They wait by commit id, in case the push is undone."""

from collections.abc import Iterable, Sequence

from artifacts_server.server.features.examples.sql import examples
from artifacts_server.server.features.judgements.sql import judgements, opinions, verdicts
from artifacts_server.server.features.judgements.sql.judgements import Judged, displaced
from artifacts_server.server.features.runs.sql import runs
from artifacts_server.server.kernel.catalog.transaction import Transaction

Commit = tuple[str, str]
"""A repo's id and a commit id."""


def put_aside(tx: Transaction, repo_id: str, shas: Sequence[str]) -> None:
    """Keeps what these commits have, while their runs still have their rows."""
    listed = runs.executions_of_commits(tx, repo_id, shas)
    judged = judgements.of_executions(tx, [(repo_id, execution_id) for execution_id, _ in listed])
    judgements.replace(
        tx,
        {
            (displaced(repo_id), sha): judged[repo_id, each]
            for each, sha in listed
            if (repo_id, each) in judged
        },
    )
    opinions.pass_on(tx, {(repo_id, each): (displaced(repo_id), sha) for each, sha in listed})
    examples.displace(tx, repo_id, shas)


def among(tx: Transaction, commits: Iterable[Commit]) -> set[Commit]:
    """Finds the commits that have anything waiting."""
    return set(
        tx.rows_given(
            [(repo_id, sha, displaced(repo_id)) for repo_id, sha in commits],
            "SELECT column1, column2 FROM given "
            "WHERE EXISTS (SELECT 1 FROM judgements WHERE repo_id = column3 AND name = column2) "
            "OR EXISTS (SELECT 1 FROM examples WHERE repo_id = column3 AND sha = column2)",
        )
    )


def bring_back(tx: Transaction, commits: Iterable[Commit]) -> None:
    """Gives runs that are listed again what they had, unless another run has taken their id meanwhile."""
    for repo_id, sha in among(tx, commits):
        run, key = runs.by_commit(tx, repo_id, sha), (displaced(repo_id), sha)
        if not run or run not in runs.of_execution(tx, run):
            continue
        execution = repo_id, run.execution_id
        found = judgements.of_executions(tx, [key, execution])
        judgements.replace(tx, {key: Judged(), execution: found.get(execution) or found.get(key, Judged())})
        opinions.pass_on(tx, {key: execution})
        opinions.remove(tx, [key])
        for example_id in examples.ids_of_commit(tx, *key):
            examples.move(tx, example_id, repo_id, sha, run.execution_id)
        verdicts.refresh(tx, [execution])


def commits(tx: Transaction, repo_id: str) -> set[str]:
    sql = (
        f"SELECT name FROM judgements WHERE repo_id = ? AND {judgements.WITH_OPINIONS} "
        "UNION SELECT sha FROM examples WHERE repo_id = ?"
    )
    return {sha for (sha,) in tx.rows(sql, *[displaced(repo_id)] * 2)}


def remove(tx: Transaction, repo_id: str, shas: Iterable[str]) -> None:
    for key in [(displaced(repo_id), sha) for sha in shas]:
        judgements.replace(tx, {key: Judged()})
        opinions.remove(tx, [key])
        for example_id in examples.ids_of_commit(tx, *key):
            examples.remove(tx, example_id)


def remove_all(tx: Transaction, repo_id: str) -> None:
    examples.remove_of_repo(tx, displaced(repo_id))
    judgements.remove_of_repo(tx, displaced(repo_id))
