"""Opinions: the verdicts of automatic judges. They are kept beside a run's verdict, and never become it."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from artifacts_server.server.features.examples.sql import examples
from artifacts_server.server.features.judgements.sql import judgements
from artifacts_server.server.features.judgements.sql.judgements import COLUMNS, Execution, Judged, Judgement
from artifacts_server.server.features.runs.sql import run_lists
from artifacts_server.server.features.runs.sql.run_lists import RunFilter
from artifacts_server.server.kernel.catalog.repos import Selection
from artifacts_server.server.kernel.catalog.transaction import Transaction
from artifacts_server.wire.runs import MAX_JUDGES, Verdict

Opinions = dict[str, Judgement]
"""An execution's opinions, by the judge's name."""
Record = Counter[tuple[Verdict, Verdict | None]]
"""How many sessions have each pair of a judge's verdict and a plain one."""

_PREFIX = "judge "
IS_OPINION = f"substr(subject, 1, {len(_PREFIX)}) = '{_PREFIX}'"
_SELECT = f"SELECT repo_id, name, subject, {COLUMNS}"


def _by_execution(rows: Iterable[Any]) -> dict[Execution, Opinions]:
    found: dict[Execution, Opinions] = {}
    for repo_id, name, subject, *fields in rows:
        found.setdefault((repo_id, name), {})[subject.removeprefix(_PREFIX)] = Judgement(*fields)
    return found


def of_executions(tx: Transaction, executions: Iterable[Execution]) -> dict[Execution, Opinions]:
    return _by_execution(
        tx.rows_given([*{*executions}], f"{_SELECT} {judgements.OF_GIVEN} WHERE {IS_OPINION}")
    )


def of_repo(tx: Transaction, repo_id: str) -> dict[Execution, Opinions]:
    return _by_execution(tx.rows(f"{_SELECT} FROM judgements WHERE repo_id = ? AND {IS_OPINION}", repo_id))


def edited(given: Opinions, edit: Callable[[str], str]) -> Opinions:
    """Edits the texts that users wrote."""
    return {edit(judge): Judged(each).with_notes(edit).own or each for judge, each in given.items()}


def save(tx: Transaction, given: Mapping[Execution, Opinions]) -> None:
    """Saves these opinions, and keeps those of other judges."""
    rows = [(*key, _PREFIX + judge, *each) for key, own in given.items() for judge, each in own.items()]
    judgements.save_rows(tx, rows)
    examples.note_changed_runs(tx, [key for key, own in given.items() if own])


def save_newer(tx: Transaction, given: Mapping[Execution, Opinions]) -> None:
    """Saves the opinions of another copy of each run, where they supersede this copy's."""
    present, newer = of_executions(tx, given), {}
    for key, own in given.items():
        had = present.get(key, {})
        newer[key] = {
            judge: each for judge, each in own.items() if Judged(each).supersedes(Judged(had.get(judge)))
        }
    save(tx, newer)


def within_limit(given: Opinions, present: Opinions) -> Opinions:
    """Leaves out the new judges for which a run has no room."""
    new = [judge for judge in given if judge not in present]
    left_out = new[max(0, MAX_JUDGES - len(present)) :]
    return {judge: each for judge, each in given.items() if judge not in left_out}


def pass_on(tx: Transaction, pairs: Mapping[Execution, Execution], scrub: Callable[[str], str] = str) -> None:
    """Copies opinions from each execution to the one that it is paired with."""
    save_newer(tx, {pairs[key]: edited(own, scrub) for key, own in of_executions(tx, pairs).items()})


def remove(tx: Transaction, executions: Iterable[Execution]) -> None:
    named = "(repo_id, name) IN (SELECT column1, column2 FROM given)"
    tx.run_given([*executions], f"DELETE FROM judgements WHERE {named} AND {IS_OPINION}")


def records(tx: Transaction, selection: Selection, most_compared: int | None = None) -> dict[str, Record]:
    """Counts each judge's sessions. With `most_compared`, it reads only so many runs that have a verdict."""
    covered, values = selection.condition()
    has_verdict = (
        "AND EXISTS (SELECT 1 FROM judgements AS plain WHERE plain.repo_id = judgements.repo_id "
        f"AND plain.name = judgements.name AND plain.{judgements.OF_RUNS}) LIMIT {most_compared}"
    )
    given = (
        "SELECT repo_id AS in_repo, judgements.name AS of_run, subject AS judge, said AS opinion "
        f"FROM repos CROSS JOIN judgements ON repo_id = repos.id WHERE {covered} AND {IS_OPINION} "
        f"AND said IS NOT NULL {has_verdict if most_compared else ''}"
    )
    only = RunFilter(once_among=selection, with_rollbacks=False)
    start = f"({given}) AS opinions CROSS JOIN runs ON runs.repo_id = in_repo AND execution_id = of_run"
    source = run_lists.source(tx, selection, only, start=start)
    plain, for_plain = run_lists.session_verdict(tx, only)
    session = "judge, in_repo, session, CASE WHEN session IS NULL THEN of_run END"
    steps = (
        f"SELECT judge, opinion, {plain} AS plain, "
        f"row_number() OVER (PARTITION BY {session} ORDER BY seq DESC) AS place {source.sql}"
    )
    sql = f"SELECT judge, opinion, plain, count(*) FROM ({steps}) AS steps WHERE place = 1 GROUP BY 1, 2, 3"
    found: defaultdict[str, Record] = defaultdict(Counter)
    for judge, opinion, verdict, count in tx.rows(sql, *for_plain, *values, *source.values):
        found[judge.removeprefix(_PREFIX)][opinion, verdict] = count
    return found
