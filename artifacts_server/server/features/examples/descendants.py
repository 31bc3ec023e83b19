"""Tracing what came of an example: the runs that were shown it, those that were shown them, and so on."""

from collections import deque
from collections.abc import Hashable, Sequence

from artifacts_server.server.features.examples import records
from artifacts_server.server.features.examples.sql.examples import Example
from artifacts_server.server.features.runs import history
from artifacts_server.server.features.runs.sql import lineage
from artifacts_server.server.kernel.auth.credentials import reading
from artifacts_server.server.kernel.auth.grants import Grant
from artifacts_server.server.kernel.catalog import repos
from artifacts_server.server.kernel.catalog.transaction import Transaction
from artifacts_server.wire.runs import Descendant


@reading
def descendants(tx: Transaction, grant: Grant, example: Example) -> list[Descendant]:
    """Lists an example's descendants, nearest first.

    The walk passes through runs that are gone or that the grant does not cover, but does not show them.
    """
    found = []
    walked = {(example.repo_id, example.sha)}
    counted: set[Hashable] = {example.sha}
    frontier = deque([(example.repo_id, example.sha, 1)])
    while frontier:
        repo_id, sha, depth = frontier.popleft()
        if not (commits := [each for each in lineage.child_commits(tx, repo_id, sha) if each not in walked]):
            continue
        walked.update(commits)
        frontier += [(*commit, depth + 1) for commit in commits]
        # One run may be there several times: in forks and mirrors, or pushed twice. Its oldest row counts.
        for run in sorted(
            lineage.children(tx, repo_id, sha), key=lambda run: (run.origin or run.seq, run.repo_id)
        ):
            identities = {run.sha, run.origin or run.seq, (run.repo_id, run.execution_id)}
            if grant.covers(example.namespace, run.repo_name, run.repo_id):
                if counted.isdisjoint(identities):
                    found.append(Descendant(**dict(history.summary(run)), depth=depth, parent_sha=sha))
                counted |= identities
    return found


@reading
def own_examples(
    tx: Transaction, grant: Grant, namespace: str, found: Sequence[Descendant]
) -> dict[str, list[Example]]:
    """Finds the examples that were made of these descendants, by commit."""
    ids = {repo.name: repo.id for repo in repos.by_names(tx, {(namespace, run.repo) for run in found})}
    return {run.sha: records.of_commit(tx, grant, ids.get(run.repo, ""), run.sha) for run in found}
