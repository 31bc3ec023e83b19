"""The review queue: which verdicts would improve the most future searches.

Future questions are taken to be like the stored ones. Each example is worth its confidence, times the
questions that it would serve better than any verified example does. The queue takes the best, supposes it
verified, and goes on: the greedy method for facility location.
"""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from artifacts_server.common.concurrency import in_thread
from artifacts_server.server.features.examples.confidence.evidence import Assessment, Confidences
from artifacts_server.server.features.examples.methods import Methods
from artifacts_server.server.features.examples.recall import choosing, similarity
from artifacts_server.server.features.examples.recall.arrays import Numbers, Rows, best_of_groups
from artifacts_server.server.features.examples.recall.scope_index import ScopeIndex
from artifacts_server.server.features.examples.recall.search import ExampleSearch
from artifacts_server.server.features.examples.sql import example_evidence, examples
from artifacts_server.server.features.examples.sql.examples import VERIFIED, WITHDRAWN
from artifacts_server.server.features.figures import session_sums
from artifacts_server.server.features.runs.sql import runs
from artifacts_server.server.features.runs.sql.run_lists import RunFilter
from artifacts_server.server.kernel.auth import credentials
from artifacts_server.server.kernel.auth.grants import Grant
from artifacts_server.server.kernel.catalog.database import Catalog
from artifacts_server.server.kernel.catalog.repos import Selection
from artifacts_server.server.kernel.catalog.transaction import Transaction
from artifacts_server.wire.examples import ListReviews, Review

MOST_SCOPES = 100
MOST_EXAMPLES = 50_000
MOST_SHAPES = 1000
"""The queue weighs so many shapes of the newest unverified examples, and so many that are verified."""
NO_EXAMPLE = "It is not on offer as an example, so its verdict counts in the figures."


class _Pick(NamedTuple):
    gain: float
    example_id: str
    questions: int
    """How many stored questions it would serve, which no verified example does."""


class _Shapes(NamedTuple):
    """What the queue needs of an index. The first shapes are those of `best`."""

    best: list[str]
    """For each shape that has an unverified example, the likeliest to be right."""
    is_verified: Rows
    demand: Numbers
    meaning: Numbers
    wording: Numbers


class ReviewQueue:
    def __init__(
        self, catalog: Catalog, search: ExampleSearch, confidences: Confidences, methods: Methods
    ) -> None:
        self._catalog, self._search, self._confidences, self._methods = catalog, search, confidences, methods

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
        found = await self._confidences.assessed(
            await self._catalog.read(lambda tx: self._methods.shown(tx, examples.by_ids(tx, [*served])))
        )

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
            return _once_each(reviews)[: query.limit]

        return await self._catalog.read(describe)

    async def _of_scope(self, selection: Selection, scope: str, limit: int) -> list[_Pick]:
        waiting = await self._catalog.read(
            lambda tx: example_evidence.unverified(tx, selection, scope, MOST_EXAMPLES)
        )
        if not waiting:
            return []
        assessment = await self._confidences.of_scope(selection.namespace, scope)
        shapes = await self._search.with_index(
            (selection.namespace.lower(), scope), partial(_shapes, waiting, assessment)
        )
        return await in_thread(_picks, shapes, waiting, assessment, limit)


def _shapes(waiting: Sequence[str], assessment: Assessment, index: ScopeIndex) -> _Shapes:
    slots = index.slots_of(waiting)
    ids, shape_of = [index.ids[slot] for slot in slots], index.shape_rows.rows
    firsts = np.sort(np.unique(shape_of[slots], return_index=True)[1])[:MOST_SHAPES]
    best = best_of_groups(assessment.confidences(ids), shape_of[slots], len(slots))
    best = best[np.isin(shape_of[slots[best]], shape_of[slots[firsts]])]
    rows, verified = shape_of[slots[best]], np.unique(shape_of[index.standings.rows == VERIFIED])
    rows = np.concatenate([rows, np.setdiff1d(verified, rows)[-MOST_SHAPES:]])
    # Many attempts at one task are one question.
    pairs = np.unique(
        np.column_stack([shape_of, index.tasks.rows])[index.standings.rows != WITHDRAWN], axis=0
    )
    vectors = index.vectors.vectors_at(rows)
    return _Shapes(
        best=[ids[each] for each in best],
        is_verified=np.flatnonzero(np.isin(rows, verified)),
        demand=np.bincount(pairs[:, 0], minlength=index.vectors.count)[rows].astype(np.float32),
        meaning=similarity.ramp(vectors @ vectors.T, 0, 1),
        wording=index.wording.among(rows),
    )


def _picks(shapes: _Shapes, waiting: Sequence[str], assessment: Assessment, limit: int) -> list[_Pick]:
    scores = (shapes.meaning + shapes.wording) / 2
    # A future question is not a stored one, and is as far from that as its closest neighbour is.
    closest = (scores - np.eye(len(scores), dtype=np.float32)).max(axis=1, keepdims=True, initial=0)
    kinship = choosing.kinship(scores, closest)
    np.fill_diagonal(kinship, 1)
    served = kinship[:, shapes.is_verified].max(axis=1, initial=0)
    kinship, confidences = kinship[:, : len(shapes.best)], assessment.confidences(shapes.best)
    picks: list[_Pick] = []
    while len(picks) < min(limit, len(shapes.best)):
        gains = shapes.demand @ np.maximum(kinship - served[:, None], 0) * confidences
        if gains[best := int(gains.argmax())] <= 0:
            break
        questions = shapes.demand @ ((kinship[:, best] >= 0.5) & (served < 0.5))
        picks.append(_Pick(float(gains[best]), shapes.best[best], int(questions)))
        served = np.maximum(served, kinship[:, best])
    # After those, the least certain example teaches the model most.
    doubts, taken = np.abs(assessment.confidences(waiting) - 0.5), {each.example_id for each in picks}
    rest = (each for each in np.argsort(doubts, kind="stable")[:limit] if waiting[each] not in taken)
    return picks + [_Pick(-float(doubts[each]), waiting[each], 0) for each in rest]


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
