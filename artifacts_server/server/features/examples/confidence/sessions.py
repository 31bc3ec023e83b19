"""How likely a session was right: by its verdict, or as its example is, or else by its own signals."""

from collections.abc import Sequence

import numpy as np

from artifacts_server.server.features.examples.confidence import model, signals
from artifacts_server.server.features.examples.recall.recall import Recall
from artifacts_server.server.features.examples.sql import example_evidence
from artifacts_server.server.features.judgements.sql import opinions
from artifacts_server.server.features.judgements.sql.opinions import Record
from artifacts_server.server.kernel.auth.grants import Grant
from artifacts_server.server.kernel.catalog import repos
from artifacts_server.server.kernel.catalog.database import Catalog
from artifacts_server.server.kernel.catalog.repos import Selection
from artifacts_server.server.kernel.catalog.transaction import Transaction
from artifacts_server.wire.run_queries import SessionSummary
from artifacts_server.wire.runs import Opinion, Verdict

MOST_COMPARED = 2000


async def with_confidence(
    catalog: Catalog,
    recall: Recall,
    grant: Grant,
    selection: Selection,
    sessions: Sequence[SessionSummary],
) -> list[SessionSummary]:
    """Fills in each session's `judges` and `confidence`."""

    def read(tx: Transaction) -> tuple[list[SessionSummary], dict[int, tuple[str, str]]]:
        named = repos.by_names(tx, {(selection.namespace, each.repo) for each in sessions})
        ids = {repo.name: repo.id for repo in named}
        last_runs = [(ids.get(each.repo, ""), each.execution_id) for each in sessions]
        given = opinions.of_executions(tx, last_runs)
        records = opinions.records(tx, selection, MOST_COMPARED) if given else {}
        filled = []
        for each, run in zip(sessions, last_runs, strict=True):
            judges = {
                judge: Opinion(verdict=opinion.verdict, note=opinion.note)
                for judge, opinion in given.get(run, {}).items()
                if opinion.verdict
            }
            weights = [_weight(own.verdict, records.get(judge, Record())) for judge, own in judges.items()]
            filled.append(each.model_copy(update={"judges": judges, "confidence": _alone(each, weights)}))
        unjudged = [
            (place, ids.get(each.repo, ""), each.session, each.sha)
            for place, each in enumerate(sessions)
            if not each.verdict
        ]
        offered = example_evidence.of_sessions(tx, unjudged)
        return filled, {
            place: (scope, each) for place, scope, each in offered if grant.covers_examples(scope)
        }

    filled, offered = await catalog.read(read)
    for scope in {scope for scope, _ in offered.values()}:
        ids = {place: example_id for place, (own, example_id) in offered.items() if own == scope}
        for place, assessed in zip(
            ids, await recall.assess(selection.namespace, scope, [*ids.values()]), strict=True
        ):
            filled[place] = filled[place].model_copy(update={"confidence": assessed.confidence})
    return filled


def _weight(said: Verdict, record: Record) -> float:
    other: Verdict = "wrong" if said == "right" else "right"
    cases = record[said, said], record[other, said], record[said, other], record[other, other]
    return float(signals.weight_of_opinion(*cases)) * (1 if said == "right" else -1)


def _alone(session: SessionSummary, judges: Sequence[float]) -> float:
    """Estimates with the model's first weights, since a session that is in no scope has no peers."""
    if session.verdict:
        return float(session.verdict == "right")
    known = {
        "trouble": np.log1p(max(session.failed, session.failed_calls)),
        "is_unsound": session.failed == session.runs,
        "judges": max([0, *judges]) + min([0, *judges]),
    }
    return round(float(model.chance(np.sum([model.PRIOR[name] * each for name, each in known.items()]))), 3)
