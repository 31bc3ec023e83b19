"""Searching a scope, through an index that follows the catalog and can be dropped at any time."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple, TypeVar

import numpy as np
from threadpoolctl import threadpool_limits

from artifacts_server.common.concurrency import (
    cancelled,
    in_thread,
    logged_failure,
)
from artifacts_server.errors import Unavailable
from artifacts_server.server.features.examples import tools
from artifacts_server.server.features.examples.confidence.evidence import Assessment, Confidences
from artifacts_server.server.features.examples.methods import Methods
from artifacts_server.server.features.examples.preparation import Preparation
from artifacts_server.server.features.examples.recall import preambles, questions
from artifacts_server.server.features.examples.recall.neighbours import GRAPH_STEP, Neighbours, Vector
from artifacts_server.server.features.examples.recall.preambles import Tasks
from artifacts_server.server.features.examples.recall.questions import ReadQuestion
from artifacts_server.server.features.examples.recall.ranking import Ranked, Ranking, closest_in_wording
from artifacts_server.server.features.examples.recall.scope_cache import Key, ScopeCache
from artifacts_server.server.features.examples.recall.scope_index import ScopeIndex
from artifacts_server.server.features.examples.recall.vectors import STORED_AS, Vectors
from artifacts_server.server.features.examples.sql import example_features, examples, shapes
from artifacts_server.server.features.examples.sql.examples import WITHDRAWN, Candidate, Example
from artifacts_server.server.features.examples.tools import Toolbox
from artifacts_server.server.kernel.auth import credentials
from artifacts_server.server.kernel.auth.grants import Grant
from artifacts_server.server.kernel.catalog.database import Catalog
from artifacts_server.server.kernel.catalog.transaction import Transaction
from artifacts_server.server.kernel.redaction.redactor import Redactor
from artifacts_server.server.kernel.settings import Settings
from artifacts_server.wire.examples import SearchExamples
from artifacts_server.wire.runs import EARLIER_KEPT

SEARCH_WAIT_SECONDS = 50
PREPARING_ROUNDS = 10

T = TypeVar("T")


class Found(NamedTuple):
    example: Example
    score: float


class _NotEmbedded(Exception):
    pass


def _fits(example: Example, request: SearchExamples) -> bool:
    """Says whether an example is on offer, and needs only tools that the asker has."""
    needed = tools.needed(example.code, example.language, example.calls)
    return example.is_offered and (request.tools is None or Toolbox(request.tools).has_all(needed))


class ExampleSearch:
    def __init__(
        self,
        catalog: Catalog,
        vectors: Vectors,
        methods: Methods,
        preparation: Preparation,
        confidences: Confidences,
        redactor: Redactor,
        settings: Settings,
    ) -> None:
        self._catalog, self._vectors, self._methods = catalog, vectors, methods
        self._preparation, self._redactor, self._settings = preparation, redactor, settings
        self._confidences = confidences
        self._indexes = ScopeCache(catalog, ScopeIndex, self._take_in)
        self._graph_builds: dict[Neighbours, asyncio.Task[None]] = {}
        threadpool_limits(1, "blas")  # Its threads would fight the server for the cores.

    async def search(self, grant: Grant, namespace: str, request: SearchExamples) -> list[Found]:
        grant.require_examples(namespace, request.scope)
        key = (namespace.lower(), request.scope)

        def read(tx: Transaction, scores: Mapping[str, float]) -> tuple[list[Found], list[str]]:
            credentials.confirmed(tx, grant)  # The namespace may have changed hands while the model loaded.
            waiting = example_features.waiting_among(tx, scores)
            shown = self._methods.shown(tx, examples.by_ids(tx, [*scores]))
            fitting = [each for each in shown if each.id not in waiting or _fits(each, request)]
            return [Found(each, scores[each.id]) for each in fitting], waiting

        try:
            async with asyncio.timeout(SEARCH_WAIT_SECONDS):
                # The index cannot tell whether an example fits until that has been prepared.
                for _ in range(PREPARING_ROUNDS):
                    assessment = await self._confidences.of_scope(*key)
                    ranked = await self._ranked(key, request, assessment)
                    scores = {each: score for each, score in ranked if score >= (request.min_score or 0)}
                    found, waiting = await self._catalog.read(partial(read, scores=scores))
                    await self._preparation.prepare(waiting)
                    if len(found) == len(scores) or not waiting:
                        break
        except TimeoutError:
            cause = f"the model {self._vectors.name} is still loading, or still embedding this scope"
            raise Unavailable(cause) from None
        if index := self._indexes.loaded.get(key):
            self._grow_graph(index.vectors)
        return [Found(assessment.assessed(example), score) for example, score in found]

    async def _ranked(self, key: Key, request: SearchExamples, assessment: Assessment) -> list[Ranked]:
        def read_question() -> tuple[str, list[str], ReadQuestion]:
            *earlier, question = map(
                self._redactor.text, [*(request.earlier or [])[-EARLIER_KEPT:], request.question]
            )
            return question, earlier, questions.read(question, earlier)

        is_long = len(request.question) > preambles.SHORTEST_PREAMBLE
        question, earlier, asked = (
            await in_thread(read_question) if is_long or request.earlier else read_question()
        )
        if is_long:
            near = await self.with_index(
                key, lambda index: closest_in_wording(index, asked.features, request)
            )
            if tasks := await self._catalog.read(
                lambda tx: preambles.without_preamble(question, examples.questions(tx, near))
            ):
                return await self._ranked_by_task(tasks, earlier, request, assessment)
        vector = await self._embed_while_loading(key, asked.shape)
        return await self.with_index(key, partial(self._rank, asked, vector, request, assessment))

    async def _ranked_by_task(
        self, tasks: Tasks, earlier: Sequence[str], request: SearchExamples, assessment: Assessment
    ) -> list[Ranked]:
        """Ranks in an index of its own, of the closest examples without their shared instructions."""
        asked = await in_thread(questions.read, tasks.asked, earlier)

        def read(tx: Transaction) -> tuple[list[Candidate], list[str]]:
            numbers: dict[str, int] = {}
            found, before = [], {each.id: each.earlier for each in examples.by_ids(tx, [*tasks.stored])}
            for each in examples.candidates_among(tx, [*before]):
                if each.standing != WITHDRAWN:
                    shape, own = questions.read(tasks.stored[each.id], before[each.id])
                    number = numbers.setdefault(shape, len(numbers))
                    found.append(
                        each._replace(
                            shape_id=number,
                            terms=own.terms,
                            literals=own.literals,
                            negated=own.negated,
                            question=None,
                        )
                    )
            return found, [*numbers]

        def rank() -> list[Ranked]:
            index = ScopeIndex()
            index.update(found, range(len(listed)), vectors)
            index.settle()
            return self._rank(asked, vector, request, assessment, index)

        found, listed = await self._catalog.read(read)
        vectors, vector = (
            await self._vectors.of_unstored(listed),
            await self._vectors.of_question(asked.shape),
        )
        return await in_thread(rank)

    def _rank(
        self,
        asked: ReadQuestion,
        vector: Vector,
        request: SearchExamples,
        assessment: Assessment,
        index: ScopeIndex,
    ) -> list[Ranked]:
        self._require_same_size(index.vectors.dimensions or len(vector), len(vector))
        return Ranking(index, asked, vector, self._settings.embedding_unrelated_cosine).best(
            request, assessment.confidences
        )

    async def close(self) -> None:
        await cancelled(*self._graph_builds.values())

    async def _embed_while_loading(self, key: Key, shape: str) -> Vector:
        """Embeds the question while the scope loads, since after a start each takes a while."""
        if key in self._indexes.loaded:
            return await self._vectors.of_question(shape)
        embedding = asyncio.create_task(self._vectors.of_question(shape))
        try:
            with suppress(_NotEmbedded):
                await self._indexes.use(key, lambda _: None)
            return await embedding
        finally:
            await cancelled(embedding)

    async def with_index(self, key: Key, use: Callable[[ScopeIndex], T]) -> T:
        def economically(index: ScopeIndex) -> T:
            index.vectors.economise()
            return use(index)

        while True:
            try:
                return await self._indexes.use(key, economically)
            except _NotEmbedded:
                await self._vectors.fill_scope(*key)

    def _take_in(self, tx: Transaction, index: ScopeIndex, example_ids: Sequence[str]) -> None:
        found, vectors = examples.candidates_among(tx, example_ids), {}
        for shape_id, model, vector in shapes.vectors(tx, sorted(index.shapes_lacking(found))):
            if model != self._vectors.model or not vector:
                raise _NotEmbedded
            vectors[shape_id] = vector
        sizes = [len(vector) // STORED_AS.itemsize for vector in vectors.values()]
        dimensions = index.vectors.dimensions or next(iter(sizes), 1)
        for size in set(sizes):
            self._require_same_size(dimensions, size)
        index.update(
            found, [*vectors], np.frombuffer(b"".join(vectors.values()), STORED_AS).reshape(-1, dimensions)
        )

    def _require_same_size(self, stored: int, now: int) -> None:
        if stored != now:
            raise Unavailable(
                f"the model {self._vectors.name} now gives {now} dimensions, but gave {stored} before. "
                "Give it another name in ARTIFACTS_EMBEDDING_MODEL, so that the examples are embedded again"
            )

    def _grow_graph(self, vectors: Neighbours) -> None:
        is_large = vectors.count >= self._settings.graph_after_shapes
        if is_large and vectors.count - vectors.in_graph >= GRAPH_STEP and vectors not in self._graph_builds:
            self._graph_builds[vectors] = asyncio.create_task(self._build_graph(vectors))

    async def _build_graph(self, vectors: Neighbours) -> None:
        with logged_failure("building an example graph"):
            while vectors.in_graph < vectors.count:
                await in_thread(vectors.extend_graph)
        del self._graph_builds[vectors]
