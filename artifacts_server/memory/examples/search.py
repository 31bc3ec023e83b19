"""Searching a scope, through an index that follows the catalog and can be dropped at any time."""

import asyncio
from collections import OrderedDict
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NamedTuple, TypeVar

import numpy as np
from threadpoolctl import threadpool_limits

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
from artifacts_server.memory.examples import features, masking
from artifacts_server.memory.examples.neighbours import GRAPH_STEP, Neighbours, Vector
from artifacts_server.memory.examples.ranking import Ranking
from artifacts_server.memory.examples.scope_index import ScopeIndex
from artifacts_server.memory.examples.solutions import Solutions
from artifacts_server.memory.examples.vectors import STORED_AS, Vectors
from artifacts_server.memory.redaction.redactor import Redactor
from artifacts_server.settings import Settings
from artifacts_server.storage.catalog import examples, shapes
from artifacts_server.storage.catalog.database import Catalog
from artifacts_server.storage.catalog.examples import Candidate, Example
from artifacts_server.storage.catalog.transaction import Transaction, batches
from artifacts_server.wire.examples import SearchExamples

SEARCH_WAIT_SECONDS = 50
CACHED_SCOPES = 256
CACHED_EXAMPLES = 300_000
LOADED_AT_ONCE = 5000

Key = tuple[str, str]
T = TypeVar("T")


class Found(NamedTuple):
    example: Example
    score: float


class _NotEmbedded(Exception):
    pass


class ExampleSearch:
    def __init__(
        self, catalog: Catalog, vectors: Vectors, solutions: Solutions, redactor: Redactor, settings: Settings
    ) -> None:
        self._catalog, self._vectors, self._solutions = catalog, vectors, solutions
        self._redactor, self._settings = redactor, settings
        self._indexes: OrderedDict[Key, ScopeIndex] = OrderedDict()
        self._locks = KeyedLocks()
        self._graph_builds: dict[Neighbours, asyncio.Task[None]] = {}
        threadpool_limits(1, "blas")  # Its threads would fight the server for the cores.

    async def search(self, grant: Grant, namespace: str, request: SearchExamples) -> list[Found]:
        grant.require_examples(namespace, request.scope)
        key = (namespace.lower(), request.scope)
        question = masking.mask(self._redactor.text(request.question))

        def rank(index: ScopeIndex) -> dict[str, float]:
            self._require_same_size(index.vectors.dimensions or len(vector), len(vector))
            ranking = Ranking(
                index, features.of_question(question), vector, self._settings.embedding_unrelated_cosine
            )
            return {each: score for each, score in ranking.best(request) if score >= (request.min_score or 0)}

        def read(tx: Transaction) -> list[Found]:
            credentials.confirmed(tx, grant)  # The namespace may have changed hands while the model loaded.
            found = [example for each in scores if (example := examples.get(tx, each))]
            return [Found(each, scores[each.id]) for each in self._solutions.of(tx, found)]

        try:
            async with asyncio.timeout(SEARCH_WAIT_SECONDS):
                vector = await self._embed_while_loading(key, question.shape)
                while True:
                    try:
                        scores = await self._with_index(key, rank)
                        break
                    except _NotEmbedded:
                        await self._vectors.fill_scope(*key)
        except TimeoutError:
            waiting = f"the model {self._vectors.model} is still loading, or still embedding this scope"
            raise Unavailable(waiting) from None
        if index := self._indexes.get(key):
            self._grow_graph(index.vectors)
        return await self._catalog.read(read)

    async def close(self) -> None:
        await cancelled(*self._graph_builds.values())

    async def _embed_while_loading(self, key: Key, shape: str) -> Vector:
        """After a start, the model and the scope each take a while."""
        if key in self._indexes:
            return await self._vectors.of_question(shape)
        embedding = asyncio.create_task(self._vectors.of_question(shape))
        try:
            with suppress(_NotEmbedded):
                await self._with_index(key, lambda _: None)
            return await embedding
        finally:
            await cancelled(embedding)

    async def _with_index(self, key: Key, use: Callable[[ScopeIndex], T]) -> T:
        def updated(tx: Transaction) -> T:
            self._update(tx, key, index)
            index.vectors.economise()
            return use(index)

        async with self._locks.hold(key):
            index = self._indexes.setdefault(key, ScopeIndex())
            self._indexes.move_to_end(key)
            result = await uninterrupted(self._catalog.read(updated))
        while len(self._indexes) > CACHED_SCOPES or sum(
            map(len, self._indexes.values())
        ) > CACHED_EXAMPLES + len(index):
            self._indexes.popitem(last=False)
        return result

    def _update(self, tx: Transaction, key: Key, index: ScopeIndex) -> None:
        oldest, newest = examples.logged_span(tx)
        if not index.seen_change or index.seen_change < oldest - 1:
            index.withdraw_all()
            after = ""
            while found := examples.candidates(tx, *key, after, LOADED_AT_ONCE):
                self._take_in(tx, index, found)
                after = found[-1].id
        elif index.seen_change != newest:
            for changed in batches(
                sorted(examples.changed_since(tx, *key, index.seen_change)), LOADED_AT_ONCE
            ):
                index.withdraw(changed)
                self._take_in(tx, index, examples.candidates_among(tx, changed))
        index.seen_change = newest

    def _take_in(self, tx: Transaction, index: ScopeIndex, found: Sequence[Candidate]) -> None:
        vectors = {}
        for shape_id, model, vector in shapes.each(tx, sorted(index.shapes_lacking(found))):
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
                f"the model {self._vectors.model} now gives {now} dimensions, but gave {stored} before. "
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
