"""Searching a scope, through an index that follows the catalog and can be dropped at any time."""

import asyncio
from collections import OrderedDict

import numpy as np

from artifacts_server.common.concurrency import (
    KeyedLocks,
    cancelled,
    in_thread,
    logged_failure,
    uninterrupted,
)
from artifacts_server.core.auth import credentials
from artifacts_server.core.auth.grants import Grant
from artifacts_server.errors import Unavailable
from artifacts_server.memory.examples import masking
from artifacts_server.memory.examples.neighbours import GRAPH_STEP, Neighbours, Vector
from artifacts_server.memory.examples.scope_index import ScopeIndex
from artifacts_server.memory.examples.vectors import STORED_AS, Vectors
from artifacts_server.memory.redaction.redactor import Redactor
from artifacts_server.storage.catalog import examples, shapes
from artifacts_server.storage.catalog.database import Catalog
from artifacts_server.storage.catalog.examples import Candidate, Example
from artifacts_server.storage.catalog.transaction import Transaction
from artifacts_server.wire.examples import SearchExamples

SEARCH_WAIT_SECONDS = 50
CACHED_SCOPES = 256
CACHED_EXAMPLES = 300_000

Key = tuple[str, str]


class _NotEmbedded(Exception):
    pass


class ExampleSearch:
    def __init__(
        self, catalog: Catalog, vectors: Vectors, redactor: Redactor, graph_after_shapes: int
    ) -> None:
        self._catalog, self._graph_after_shapes = catalog, graph_after_shapes
        self._vectors = vectors
        self._redactor = redactor
        self._indexes: OrderedDict[Key, ScopeIndex] = OrderedDict()
        self._locks = KeyedLocks()
        self._graph_builds: dict[Neighbours, asyncio.Task[None]] = {}

    async def search(
        self, grant: Grant, namespace: str, request: SearchExamples
    ) -> list[tuple[Example, float]]:
        key = (namespace.lower(), request.scope)
        question = masking.mask(self._redactor.text(request.question))
        try:
            async with asyncio.timeout(SEARCH_WAIT_SECONDS):
                vector = await self._vectors.of_question(question.shape)
                while True:
                    try:
                        return await self._search_index(grant, key, request, question, vector)
                    except _NotEmbedded:
                        await self._vectors.fill_scope(*key)
        except TimeoutError:
            waiting = f"the model {self._vectors.model} is still loading, or still embedding this scope"
            raise Unavailable(waiting) from None

    async def close(self) -> None:
        await cancelled(*self._graph_builds.values())

    async def _search_index(
        self, grant: Grant, key: Key, request: SearchExamples, question: masking.Masked, vector: Vector
    ) -> list[tuple[Example, float]]:
        def search(tx: Transaction) -> list[tuple[Example, float]]:
            credentials.confirmed(tx, grant)  # The namespace may have changed hands while the model loaded.
            self._update(tx, key, index, len(vector))
            ranked = index.rank(question, vector, request.k, request.exclude_task)
            close_enough = [each for each in ranked if each.score >= (request.min_score or 0)]
            return [
                (found, score)
                for example_id, score in close_enough
                if (found := examples.get(tx, example_id))
            ]

        async with self._locks.hold(key):
            index = self._indexes.setdefault(key, ScopeIndex())
            self._indexes.move_to_end(key)
            found = await uninterrupted(self._catalog.read(search))
        self._grow_graph(index.vectors)
        while len(self._indexes) > CACHED_SCOPES or sum(
            map(len, self._indexes.values())
        ) > CACHED_EXAMPLES + len(index):
            self._indexes.popitem(last=False)
        return found

    def _update(self, tx: Transaction, key: Key, index: ScopeIndex, dimensions: int) -> None:
        oldest, newest = examples.logged_span(tx)
        changed: list[Candidate] = []
        if not index.seen_change or index.seen_change < oldest - 1:
            index.withdraw_all()
            changed = examples.candidates(tx, *key)
        else:
            for example_id in examples.changed_since(tx, *key, index.seen_change):
                index.withdraw(example_id)
                changed += filter(None, [examples.candidate(tx, example_id)])
        new_shapes = {example.shape_id for example in changed if not index.has_shape(example.shape_id)}
        for shape_id, text, model, vector in shapes.each(tx, sorted(new_shapes)):
            if model != self._vectors.model or not vector:
                raise _NotEmbedded
            self._require_same_size(len(vector) // STORED_AS.itemsize, dimensions)
            index.add_shape(shape_id, text, np.frombuffer(vector, STORED_AS))
        for example in changed:
            index.offer(example)
        self._require_same_size(index.vectors.dimensions or dimensions, dimensions)
        index.seen_change = newest

    def _require_same_size(self, stored: int, now: int) -> None:
        if stored != now:
            raise Unavailable(
                f"the model {self._vectors.model} now gives {now} dimensions, but gave {stored} before. "
                "Give it another name in ARTIFACTS_EMBEDDING_MODEL, so that the examples are embedded again"
            )

    def _grow_graph(self, vectors: Neighbours) -> None:
        is_large = vectors.count >= self._graph_after_shapes
        if is_large and vectors.count - vectors.in_graph >= GRAPH_STEP and vectors not in self._graph_builds:
            self._graph_builds[vectors] = asyncio.create_task(self._build_graph(vectors))

    async def _build_graph(self, vectors: Neighbours) -> None:
        with logged_failure("building an example graph"):
            while vectors.in_graph < vectors.count:
                await in_thread(vectors.extend_graph)
        del self._graph_builds[vectors]
