"""Reading what is known about whether each example's run was right."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from artifacts_server.server.features.examples.sql import example_features, examples
from artifacts_server.server.features.examples.sql.example_features import Attempt
from artifacts_server.server.features.judgements.sql import judgements, opinions
from artifacts_server.server.kernel.catalog.repos import Selection
from artifacts_server.server.kernel.catalog.transaction import Transaction
from artifacts_server.wire.runs import Verdict


class Facts(NamedTuple):
    id: str
    is_sound: bool
    verdict: Verdict | None
    """The verdict on its run. A mark that withdraws it counts as "wrong"."""
    judged_by: str | None
    credit: int
    blame: int
    shape_id: int
    attempt: Attempt | None
    opinions: Sequence[tuple[str, Verdict]]
    """Each automatic judge, with its verdict."""


_GIVEN = "given CROSS JOIN examples ON examples.id = column1"
_OF_ITS_RUN = "judgements.repo_id = examples.repo_id AND judgements.name = examples.execution_id"
_FACTS = (
    f"SELECT id, (ok OR {examples.IS_MARKED}) AND NOT gave_up AND NOT {examples.ROLLED_BACK}, "
    f"CASE WHEN NOT ok AND {examples.IS_MARKED} THEN 'wrong' ELSE {examples.VERDICT} END, "
    f"(SELECT min(judged_by) FROM judgements WHERE {_OF_ITS_RUN} AND {judgements.OF_RUNS}), "
    f"coalesce(credit, 0), coalesce(blame, 0), shape_id, attempt "
    f"FROM {_GIVEN} {examples.WITH_FEATURES} WHERE namespace != ''"
)
# A lower scope cannot borrow the record of a judge by taking its name.
_OPINIONS = (
    f"SELECT examples.id, judged_scope || subject, said FROM {_GIVEN} CROSS JOIN judgements "
    f"ON {_OF_ITS_RUN} WHERE {opinions.IS_OPINION} AND said IS NOT NULL"
)


def facts(tx: Transaction, example_ids: Sequence[str]) -> list[Facts]:
    given, said = [*zip(example_ids)], defaultdict(list)
    for example_id, judge, verdict in tx.rows_given(given, _OPINIONS):
        said[example_id].append((judge, verdict))
    return [
        Facts._make([*row, example_features.decoded(attempt), said.get(row[0], ())])
        for *row, attempt in tx.rows_given(given, _FACTS)
    ]


def unverified(tx: Transaction, selection: Selection, scope: str, limit: int) -> list[str]:
    """Lists the examples on offer whose runs, in these repos, wait for a verdict. The newest come first."""
    covered, values = selection.condition()
    sql = (
        "SELECT examples.id FROM examples CROSS JOIN repos ON repos.id = examples.repo_id "
        f"WHERE examples.namespace = ? AND scope = ? AND {covered} AND examples.execution_id IS NOT NULL "
        f"AND {examples.STANDING} = {examples.UNJUDGED} ORDER BY examples.id DESC LIMIT ?"
    )
    return [example_id for (example_id,) in tx.rows(sql, selection.namespace, scope, *values, limit)]


def of_sessions(
    tx: Transaction, sessions: Sequence[tuple[int, str, str | None, str]]
) -> list[tuple[int, str, str]]:
    """Finds the examples of sessions, each given as a number, a repo's id, a name and its last commit.

    Gives the number, the scope and the id of each, the newest last.
    """
    of_steps = (
        "SELECT column1, scope, examples.id FROM given CROSS JOIN runs ON runs.repo_id = column2 "
        "AND runs.{} = column3 CROSS JOIN examples ON examples.repo_id = column2 "
        "AND examples.sha = runs.sha WHERE TRUE"
    )
    named = [(number, repo_id, name) for number, repo_id, name, _ in sessions if name]
    alone = [(number, repo_id, sha) for number, repo_id, name, sha in sessions if not name]
    found = tx.rows_given(named, of_steps.format("session")) + tx.rows_given(alone, of_steps.format("sha"))
    return sorted(found, key=lambda row: row[2])
