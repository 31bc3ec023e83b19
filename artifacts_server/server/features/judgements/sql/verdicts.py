"""Saving verdicts, with all that follows from them: filters, examples' standing and their records."""

from collections.abc import Collection, Iterable, Mapping, Sequence

from artifacts_server.server.features.examples.sql import examples, outcomes
from artifacts_server.server.features.judgements.sql import judgements
from artifacts_server.server.features.judgements.sql.judgements import Execution, Judged
from artifacts_server.server.features.runs.sql import run_tags, runs
from artifacts_server.server.features.runs.sql.run_tags import Tagged
from artifacts_server.server.kernel.catalog import purged_texts
from artifacts_server.server.kernel.catalog.repos import Repo
from artifacts_server.server.kernel.catalog.transaction import Transaction

_OF_GIVEN = "FROM given CROSS JOIN runs ON repo_id = column1 AND execution_id = column2"


def save(tx: Transaction, judged: Mapping[Execution, Judged]) -> None:
    tx.lock(*{repo_id for repo_id, _ in judged})
    tagged = _tagged(tx, judged)  # An optimistic transaction must read before it writes.
    shown = outcomes.follow(tx, judged)
    judgements.replace(tx, judged)
    _copy_to_runs(tx, judged, tagged)
    examples.note_changes(tx, shown)


def save_without_purged_texts(
    tx: Transaction, by_id: Mapping[str, Repo], judged: Mapping[Execution, Judged]
) -> None:
    """Saves judgements whose notes come from outside their repos."""
    noted = {repo_id for (repo_id, _), both in judged.items() if both.verdict}
    scrubs = {repo_id: purged_texts.scrub_for(tx, by_id[repo_id]) for repo_id in noted}
    save(tx, {key: both.with_notes(scrubs.get(key[0], str)) for key, both in judged.items()})


def refresh(tx: Transaction, executions: Collection[Execution]) -> None:
    """Gives the executions' rows, such as a new rollback, the verdicts that their judgements hold."""
    if found := judgements.of_executions(tx, executions):
        _copy_to_runs(tx, found, _tagged(tx, found))


def _tagged(tx: Transaction, executions: Iterable[Execution]) -> list[tuple[Execution, Tagged]]:
    sql = f"SELECT repo_id, execution_id, {run_tags.COLUMNS} {_OF_GIVEN} WHERE is_tagged"
    return [((row[0], row[1]), Tagged(*row[2:])) for row in tx.rows_given([*executions], sql)]


def _copy_to_runs(
    tx: Transaction, judged: Mapping[Execution, Judged], tagged: Sequence[tuple[Execution, Tagged]]
) -> None:
    run_tags.remove(tx, [row for _, row in tagged])
    run_tags.add(tx, [row._replace(verdict=judged[execution].verdict) for execution, row in tagged])
    tx.run_many(
        "UPDATE runs SET verdict = ? WHERE repo_id = ? AND execution_id = ?",
        [(new.verdict, *execution) for execution, new in judged.items()],
    )
    examples.note_changed_runs(tx, [*judged])


def miscopied(tx: Transaction, repo_id: str) -> dict[Execution, Judged]:
    """Finds the executions whose rows show another verdict than their judgements hold."""
    shown = f"SELECT said {runs.SHOWN_JUDGEMENT}"
    sql = (
        f"SELECT execution_id FROM runs WHERE repo_id = ? AND coalesce(verdict, "
        f"'') != coalesce(({shown}), '')"
    )
    wrong = {(repo_id, execution_id): Judged() for (execution_id,) in tx.rows(sql, repo_id)}
    return wrong | judgements.of_executions(tx, wrong)


def copies(tx: Transaction, repo: Repo, execution_ids: Iterable[str]) -> list[tuple[str, str, str]]:
    """Finds the same runs in the repo's relatives. Gives each one's repo id, execution id and commit."""
    of_kin = (
        "SELECT same.repo_id, same.execution_id, same.sha FROM given CROSS JOIN repos AS kin "
        "ON kin.{} = column3 "
        "CROSS JOIN runs AS same ON same.repo_id = kin.id AND same.execution_id = column2 "
        "CROSS JOIN runs ON runs.repo_id = column1 AND runs.execution_id = column2 "
        f"WHERE kin.id != column1 AND {runs.IS_SAME_RUN}"
    )
    wanted = [(repo.id, each, repo.family or repo.id) for each in execution_ids]
    return tx.rows_given(wanted, " UNION ALL ".join(map(of_kin.format, ("family", "id"))))
