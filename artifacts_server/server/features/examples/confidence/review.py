"""The review queue: the examples that `picking.py` chooses, and then other sessions that have no verdict."""

from collections.abc import Sequence

from artifacts_server.server.features.examples.confidence.picking import Pick
from artifacts_server.server.features.examples.recall.recall import Recall
from artifacts_server.server.features.examples.sql import example_evidence, examples
from artifacts_server.server.features.figures import session_sums
from artifacts_server.server.features.judgements.sql import opinions
from artifacts_server.server.features.runs.sql import runs
from artifacts_server.server.features.runs.sql.run_lists import RunFilter
from artifacts_server.server.kernel.auth import credentials
from artifacts_server.server.kernel.auth.grants import Grant
from artifacts_server.server.kernel.catalog import repos
from artifacts_server.server.kernel.catalog.database import Catalog
from artifacts_server.server.kernel.catalog.repos import Selection
from artifacts_server.server.kernel.catalog.transaction import Transaction
from artifacts_server.wire.examples import ListReviews, Review

MOST_SCOPES = 100
MOST_EXAMPLES = 50_000
NO_EXAMPLE = "It is not on offer as an example, so its verdict counts in the figures."


class ReviewQueue:
    def __init__(self, catalog: Catalog, recall: Recall) -> None:
        self._catalog, self._recall = catalog, recall

    async def next(self, grant: Grant, namespace: str, query: ListReviews) -> list[Review]:
        """Lists what to judge, best first. With no scope, other unjudged sessions follow the examples."""
        selection, picks = grant.selection(namespace), []
        if query.scope:
            grant.require_examples(namespace, query.scope)
        listed = await self._catalog.read(lambda tx: examples.scopes(tx, namespace, MOST_SCOPES))
        for scope in [query.scope] if query.scope else filter(grant.covers_examples, listed):
            picks += await self._of_scope(selection, scope, query.limit)
        picks = sorted(picks, key=lambda each: -each.gain)[: query.limit]
        served = {each.example_id: each.questions for each in picks}
        found = await self._recall.shown([*served])

        def describe(tx: Transaction) -> list[Review]:
            credentials.confirmed(tx, grant)
            reviews = [
                Review(
                    repo=each.repo_name,
                    session=run.details.session if run.details else None,
                    execution_id=run.execution_id,
                    question=each.question,
                    why=_why(served[each.id], each),
                    scope=each.scope,
                    confidence=each.confidence,
                )
                for each in found
                if (run := runs.by_commit(tx, each.repo_id, each.sha))
            ]
            if not query.scope and len(reviews) < query.limit:
                reviews += _unjudged_sessions(tx, selection, query.limit)
            return _with_skips(tx, selection.namespace, _once_each(reviews)[: query.limit])

        return await self._catalog.read(describe)

    async def _of_scope(self, selection: Selection, scope: str, limit: int) -> list[Pick]:
        waiting = await self._catalog.read(
            lambda tx: example_evidence.unverified(tx, selection, scope, MOST_EXAMPLES)
        )
        if not waiting:
            return []
        key = selection.namespace.lower(), scope
        picks: list[Pick] = await self._recall.ask_index("pick", key, waiting, limit, in_lane=False)
        return picks


def _why(questions: int, example: examples.Example) -> str:
    use = (
        f"If it is right, it gives {questions:,} stored question{'s' * (questions > 1)} of its kind "
        "a first verified example."
        if questions
        else "Its verdict shows how far examples like it can be trusted."
    )
    return f"{use} {example.evidence.summary}" if example.evidence else use


def _unjudged_sessions(tx: Transaction, selection: Selection, limit: int) -> list[Review]:
    only = RunFilter(session_verdict="none", once_among=selection, with_rollbacks=False)
    return [
        Review(
            repo=each.repo,
            session=each.session,
            execution_id=each.execution_id,
            question=each.question,
            why=NO_EXAMPLE,
        )
        for each in session_sums.page(tx, selection, only, None, limit)[0]
    ]


def _once_each(reviews: Sequence[Review]) -> list[Review]:
    firsts: dict[tuple[str, bool, str], Review] = {}
    for each in reviews:
        firsts.setdefault((each.repo, not each.session, each.session or each.execution_id), each)
    return [*firsts.values()]


def _with_skips(tx: Transaction, namespace: str, reviews: Sequence[Review]) -> list[Review]:
    """Adds the notes that came with no verdict. An automatic judge's verdict would sway the reviewer."""
    ids = {repo.name: repo.id for repo in repos.by_names(tx, {(namespace, each.repo) for each in reviews})}
    executions = [(ids.get(each.repo, ""), each.execution_id) for each in reviews]
    skips = {
        execution: {judge: each.note for judge, each in given.items() if each.note and not each.verdict}
        for execution, given in opinions.of_executions(tx, executions).items()
    }
    return [
        each.model_copy(update={"skips": skips.get(execution, {})})
        for each, execution in zip(reviews, executions, strict=True)
    ]
