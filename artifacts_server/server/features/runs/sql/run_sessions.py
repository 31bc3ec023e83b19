"""Sessions. A session is a name within a repo, and a run with no such name is a session of its own."""

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from artifacts_server.server.features.judgements.sql import judgements
from artifacts_server.server.features.judgements.sql.judgements import Execution, Judged, Judgement
from artifacts_server.server.features.runs.sql import run_lists, runs
from artifacts_server.server.features.runs.sql.run_lists import RunFilter
from artifacts_server.server.kernel.catalog.repos import Selection
from artifacts_server.server.kernel.catalog.transaction import Transaction
from artifacts_server.wire.runs import deciding_step

MAX_STEPS = 5000
"""The most steps that are read of a session. Of a longer one, they are the newest."""


class Session(NamedTuple):
    repo_id: str
    name: str


class Step(NamedTuple):
    execution_id: str
    sha: str
    is_judged: bool


def repos_having(tx: Transaction, selection: Selection, name: str) -> list[str]:
    """Names the repos that have such a session. A fork that only inherited it is not among them."""
    only = RunFilter(tags=[("session", name)], once_among=selection)
    chosen = run_lists.source(tx, selection, only)
    return sorted(repo for (repo,) in tx.rows(f"SELECT DISTINCT repos.name {chosen.sql}", *chosen.values))


def steps(tx: Transaction, session: Session, limit: int = MAX_STEPS) -> list[Step]:
    """Lists the session's executions, oldest first."""
    rows = tx.rows(
        "SELECT execution_id, sha, verdict IS NOT NULL FROM runs INDEXED BY runs_by_session "
        # A merged run whose id was taken is a repeat, and that id is another run's.
        f"WHERE repo_id = ? AND session = ? AND {runs.NOT_A_REPEAT} ORDER BY seq DESC LIMIT ?",
        *session,
        limit,
    )
    firsts: dict[str, Step] = {}
    for row in reversed(rows):
        firsts.setdefault(row[0], Step(*row))
    return [*firsts.values()]


def of_executions(tx: Transaction, executions: Iterable[Execution]) -> list[tuple[str, list[Step]]]:
    """Gives each session that the executions belong to, as its repo's id and its steps."""
    rows = tx.rows_given(
        [*executions],
        "SELECT repo_id, session, execution_id, sha FROM given "
        "CROSS JOIN runs ON repo_id = column1 AND execution_id = column2 WHERE TRUE",
    )
    named = {Session(repo_id, name) for repo_id, name, _, _ in rows if name}
    found = [(session.repo_id, steps(tx, session)) for session in sorted(named)]
    in_sessions = {(repo_id, step.execution_id) for repo_id, listed in found for step in listed}
    alone = {(row[0], row[2]): row[3] for row in rows if not row[1] and (row[0], row[2]) not in in_sessions}
    return found + [(repo_id, [Step(each, sha, True)]) for (repo_id, each), sha in alone.items()]


def by_question(tx: Transaction, repo_id: str, listed: Sequence[Step]) -> list[list[Step]]:
    """Splits a session's steps where they state a new question."""
    sql = "SELECT sha, context FROM given CROSS JOIN runs ON repo_id = column1 AND sha = column2 WHERE TRUE"
    contexts = dict(tx.rows_given([(repo_id, step.sha) for step in listed], sql)) if len(listed) > 1 else {}
    parts: list[list[Step]] = [[]]
    current = None
    for step in listed:
        question = json.loads(contexts.get(step.sha) or "{}").get("question")
        if current and question not in (None, current):
            parts.append([])
        current = question or current
        parts[-1].append(step)
    return parts


def deciding_judgement(
    tx: Transaction, repo_id: str, listed: Sequence[Step], unsaved: Mapping[Execution, Judged] = {}
) -> Judgement | None:
    """Finds the judgement that gives these steps' session its verdict, once `unsaved` is saved."""
    executions = [(repo_id, step.execution_id) for step in listed]
    judged = [each for each, step in zip(executions, listed, strict=True) if step.is_judged]
    stored = judgements.of_executions(tx, [each for each in judged if each not in unsaved][-1:])
    latest = [(unsaved.get(each) or stored.get(each) or Judged()).latest for each in executions]
    return deciding_step(latest, lambda each: each and each.verdict)
