"""How the runs that were shown an example were judged, and the sums of that: the example's record.

A trial is a session that was shown the example. It counts once, however many forks hold a copy of it.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from hashlib import blake2b
from typing import Any, NamedTuple

from artifacts_server.server.features.judgements.sql.judgements import Execution, Judged
from artifacts_server.server.features.runs.sql import run_sessions
from artifacts_server.server.features.runs.sql.run_sessions import Step
from artifacts_server.server.kernel.catalog.transaction import Transaction
from artifacts_server.wire.runs import Verdict

PLACES_COUNTED = 20
WHOLE_SHARE = 1000
"""One whole trial's share. Shares are integers, so that taking one back leaves no remainder."""


class Record(NamedTuple):
    times_right: int = 0
    times_wrong: int = 0
    credit: int = 0
    """The example's shares of the trials that were right."""
    blame: int = 0


class _Outcome(NamedTuple):
    example_id: str
    trial: int
    execution: int
    step: int
    """Its rank among the copies of one trial, of which the highest counts."""
    place: int
    verdict: Verdict


RECORD_COLUMNS = ", ".join(f"coalesce({name}, 0)" for name in Record._fields)
_OUTCOME_COLUMNS = ", ".join(_Outcome._fields)
_SHOWN = (
    "SELECT column2, examples.id, place, coalesce(family, repos.id), runs.at / 1000, repos.created_at "
    "FROM given CROSS JOIN runs ON runs.repo_id = column1 AND runs.execution_id = column2 "
    "CROSS JOIN lineage ON lineage.repo_id = runs.repo_id AND lineage.sha = runs.sha "
    "CROSS JOIN examples ON examples.repo_id = parent_repo_id "
    "AND examples.sha >= parent_prefix AND examples.sha < parent_prefix || 'g' "
    f"CROSS JOIN repos ON repos.id = runs.repo_id WHERE place <= {PLACES_COUNTED} "
    # A token without the example's scope was not shown it, whatever its run claims.
    "AND (scopes IS NULL OR instr(scopes, ' ' || examples.scope || ' ') > 0)"
)


def follow(tx: Transaction, judged: Mapping[Execution, Judged]) -> set[str]:
    """Counts the sessions of these executions anew, before the judgements are saved.

    Returns the examples whose record may have changed.
    """
    executions, new = {*judged}, []
    for repo_id, steps in run_sessions.of_executions(tx, judged):
        if shown := tx.rows_given([(repo_id, step.execution_id) for step in steps], _SHOWN):
            executions.update((repo_id, row[0]) for row in shown)
            new += _outcomes(tx, repo_id, steps, shown, judged)
    keys = [(_hash("execution", *execution),) for execution in executions]
    of_keys = "FROM given CROSS JOIN example_outcomes ON execution = column1 WHERE TRUE"
    trials = {*tx.rows_given(keys, f"SELECT example_id, trial {of_keys}"), *(each[:2] for each in new)}
    if not trials:
        return set()
    tx.lock(*(example_id for example_id, _ in trials))
    earlier, replaced = _of_trials(tx, trials), {key for (key,) in keys}
    before, after = (
        _sums(earlier),
        _sums([*(each for each in earlier if each.execution not in replaced), *new]),
    )
    tx.run_given(keys, "DELETE FROM example_outcomes WHERE execution IN (SELECT column1 FROM given)")
    tx.insert_all("example_outcomes", new)
    changes = [
        (example_id, *(now - then for now, then in zip(after[example_id], before[example_id], strict=True)))
        for example_id in {*before, *after}
    ]
    added = ", ".join(f"{name} = example_records.{name} + excluded.{name}" for name in Record._fields)
    tx.insert_all("example_records", changes, f"ON CONFLICT (example_id) DO UPDATE SET {added}")
    return {*before, *after}


def _outcomes(
    tx: Transaction,
    repo_id: str,
    steps: Sequence[Step],
    shown: Sequence[Any],
    unsaved: Mapping[Execution, Judged],
) -> list[_Outcome]:
    """Makes one outcome for each example. The step that was first shown it names the trial in every fork."""
    found: dict[str, _Outcome] = {}
    # An example is not to blame for the answer to a later question of the conversation.
    for part in run_sessions.by_question(tx, repo_id, steps):
        order = {step.execution_id: number for number, step in enumerate(part)}
        cited = sorted((row for row in shown if row[0] in order), key=lambda row: (order[row[0]], row[2]))
        deciding = run_sessions.deciding_judgement(tx, repo_id, part, unsaved) if cited else None
        if not deciding or not deciding.verdict:
            continue
        for execution_id, example_id, place, family, second, repo_created_at in cited:
            trial = _hash("trial", family, execution_id, str(second))
            execution = _hash("execution", repo_id, execution_id)
            # The oldest repo's verdict counts, as it does in stats.
            first = _Outcome(example_id, trial, execution, -repo_created_at, place, deciding.verdict)
            found[example_id] = found.get(example_id, first)._replace(verdict=deciding.verdict)
    return [*found.values()]


def _hash(*names: str) -> int:
    """Hashes names to a 64-bit key. No text is kept, so a purge has nothing to find here."""
    return int.from_bytes(blake2b(" ".join(names).encode(), digest_size=8).digest(), signed=True)


def _of_trials(tx: Transaction, trials: Iterable[tuple[str, int]]) -> list[_Outcome]:
    tables = "given CROSS JOIN example_outcomes ON example_id = column1 AND trial = column2"
    return [
        _Outcome(*row)
        for row in tx.rows_given([*trials], f"SELECT {_OUTCOME_COLUMNS} FROM {tables} WHERE TRUE")
    ]


def _sums(outcomes: Sequence[_Outcome]) -> defaultdict[str, Record]:
    sums: defaultdict[str, Record] = defaultdict(Record)
    last_steps = {each[:2]: each for each in sorted(outcomes, key=lambda each: (each.step, each.execution))}
    for each in last_steps.values():
        # Examples that are shown together share one outcome, and the first is the likeliest cause.
        share = WHOLE_SHARE // each.place**2
        right, wrong, credit, blame = sums[each.example_id]
        sums[each.example_id] = (
            Record(right + 1, wrong, credit + share, blame)
            if each.verdict == "right"
            else Record(right, wrong + 1, credit, blame + share)
        )
    return sums


def miscounted(tx: Transaction, repo_id: str) -> dict[str, Record]:
    """Finds a repo's examples whose record is not the sum of their outcomes, each with the true record."""
    of_repo = "FROM examples CROSS JOIN {} ON example_id = id WHERE repo_id = ?"
    rows = tx.rows(f"SELECT {_OUTCOME_COLUMNS} {of_repo.format('example_outcomes')}", repo_id)
    true = _sums([_Outcome(*row) for row in rows])
    rows = tx.rows(f"SELECT id, {RECORD_COLUMNS} {of_repo.format('example_records')}", repo_id)
    stored = {example_id: Record(*record) for example_id, *record in rows}
    return {each: true[each] for each in {*true, *stored} if true[each] != stored.get(each, Record())}


def recount(tx: Transaction, repo_id: str) -> set[str]:
    """Mends the records of a repo's examples, and returns the ids of those that changed."""
    true = miscounted(tx, repo_id)
    tx.run_many("DELETE FROM example_records WHERE example_id = ?", zip(true))
    tx.insert_all("example_records", [(example_id, *record) for example_id, record in true.items()])
    return set(true)
