"""Keeping a vector in the catalog for every shape, made by the model that is configured now."""

import asyncio
import hashlib
import logging
import math
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial

import numpy as np
from cachetools import LRUCache, TTLCache

from artifacts_server.common.concurrency import cancelled
from artifacts_server.errors import Unavailable
from artifacts_server.server.features.examples.recall import embedders
from artifacts_server.server.features.examples.recall.embedders import (
    EmbeddingFailed,
    PerhapsRefused,
    TextRefused,
)
from artifacts_server.server.features.examples.recall.neighbours import STORED_AS, Vector
from artifacts_server.server.features.examples.sql import shapes
from artifacts_server.server.kernel.catalog.database import Catalog
from artifacts_server.server.kernel.catalog.transaction import Transaction, batches
from artifacts_server.server.kernel.settings import Settings

log = logging.getLogger(__name__)

BATCH = 16
RECENT_VECTORS = 5000
EMBEDDED_CHARACTERS = 2000
ADD_WAIT_SECONDS = 5
# After a failure, requests are told of it at once rather than each trying again.
FAILURE_REMEMBERED_SECONDS = 2
WANTED = "vectors wanted"
SHORTEST_TRIED_CHARACTERS = 16
# A text that alone keeps failing for this long, with no reason given, is taken to be refused.
DOUBT_SECONDS = 120

_QWEN_INSTRUCTION = "Instruct: Find earlier questions that the same program would answer\nQuery:"


class Vectors:
    def __init__(self, catalog: Catalog, settings: Settings) -> None:
        self._catalog = catalog
        self._embedder = embedders.choose(settings)
        self.model, self.name = self._embedder.identity, self._embedder.name
        is_qwen = "qwen3-embedding" in settings.embedding_model.lower()
        self._instruction = settings.embedding_instruction or (_QWEN_INSTRUCTION if is_qwen else "")
        self._calls: set[asyncio.Task[Vector]] = set()
        self._fill_lock = asyncio.Lock()
        self._failure: str | None = None
        self._away_until = 0.0
        self._recent: LRUCache[bytes, Vector] = LRUCache(RECENT_VECTORS)
        """The latest vectors by their texts' digests, so that a purge has no text to find here."""
        self._failing_since: TTLCache[str, float] = TTLCache(1000, 100 * DOUBT_SECONDS)
        self.offers_under_way: set[str] = set()
        """The examples that are stored, and whose offers have yet to be answered."""

    @contextmanager
    def offering(self, example_ids: Iterable[str]) -> Iterator[None]:
        """Tells searches that they need not wait for these examples' vectors."""
        self.offers_under_way |= (offered := {*example_ids})
        try:
            yield
        finally:
            self.offers_under_way -= offered

    async def embed_waiting(self) -> None:
        """Embeds whatever a request did not: after a change of model, or while there was none."""
        with suppress(Unavailable):
            await self._fill(lambda tx: shapes.waiting(tx, self.model, BATCH))

    async def close(self) -> None:
        await cancelled(*self._calls)
        await self._embedder.close()

    async def of_question(self, shape: str) -> Vector:
        vector: Vector = (await self.of_texts([self._instruction + shape]))[0]
        return vector

    async def of_texts(self, texts: Sequence[str], *, is_kept: bool = False) -> Vector:
        """Gives a vector for each text, and embeds only those that it has not embedded lately."""
        found = self.recent(texts)
        for some in batches([*dict.fromkeys(text for text in texts if text not in found)], BATCH):
            found.update(zip(some, await self._embed(some, is_kept=is_kept), strict=True))
        return np.array([found[text] for text in texts])

    def recent(self, texts: Iterable[str]) -> dict[str, Vector]:
        """Gives the vectors that need no embedding. An offer usually follows its own search."""
        return {text: self._recent[key] for text in texts if (key := _digest(text)) in self._recent}

    def save(self, tx: Transaction, vectors: Mapping[int, Vector]) -> None:
        """Stores vectors by their shapes' ids."""
        shapes.save_vectors(
            tx, self.model, {each: row.astype(STORED_AS).tobytes() for each, row in vectors.items()}
        )

    async def fill_scope(self, namespace: str, scope: str) -> None:
        """Embeds each shape of a scope that has no vector from the current model."""
        await self._fill(lambda tx: shapes.waiting_in_scope(tx, self.model, namespace, scope, BATCH))

    async def embed_new(self, namespace: str, scopes: set[str]) -> None:
        """Lets whoever adds examples bear the cost of embedding them, but never fails for it."""
        if not self._failure:
            with suppress(TimeoutError, Unavailable):
                async with asyncio.timeout(ADD_WAIT_SECONDS):
                    for scope in scopes:
                        await self.fill_scope(namespace, scope)
                    return
        self._catalog.wake_listeners([WANTED])

    async def _fill(self, waiting: Callable[[Transaction], dict[int, str]]) -> None:
        while await self._catalog.read(waiting):
            async with self._fill_lock:
                if batch := await self._catalog.read(waiting):
                    vectors = await self.of_texts([*batch.values()], is_kept=True)
                    await self._catalog.write_frequent(
                        partial(self.save, vectors=dict(zip(batch, vectors, strict=True)))
                    )

    async def _embed(self, texts: Sequence[str], *, is_kept: bool) -> Vector:
        if self._failure and (left := self._away_until - time.monotonic()) > 0:
            raise Unavailable(self._failure, retry_after=math.ceil(left))
        # A caller that gives up must not interrupt a download, or leave a reply unread in the pipe.
        call = asyncio.create_task(self._call_model(texts, is_kept))
        self._calls.add(call)
        call.add_done_callback(self._forget)
        return await asyncio.shield(call)

    def _forget(self, call: "asyncio.Task[Vector]") -> None:
        self._calls.discard(call)
        if not call.cancelled():
            call.exception()  # Marks it as seen: it has been logged.

    async def _call_model(self, texts: Sequence[str], is_kept: bool) -> Vector:
        try:
            vectors = await self._embed_what_it_takes([text[:EMBEDDED_CHARACTERS] for text in texts], is_kept)
        except (EmbeddingFailed, OSError) as cause:
            failure = f"the embedding model {self.name} is not available: {cause}"
            if failure != self._failure:
                log.warning("%s", failure)
            wait = (isinstance(cause, EmbeddingFailed) and cause.retry_after) or FAILURE_REMEMBERED_SECONDS
            self._failure, self._away_until = failure, time.monotonic() + wait
            raise Unavailable(failure, retry_after=wait) from None
        self._failure = None
        return vectors

    async def _embed_what_it_takes(self, texts: Sequence[str], is_kept: bool) -> Vector:
        """Embeds texts, singly if the service refuses one, so that the others can still be searched."""
        with suppress(TextRefused):
            vectors = await self._ask(texts)
            self._recent.update(zip(map(_digest, texts), vectors, strict=True))
            return vectors
        # If this plain text fails too, the service is at fault.
        no_meaning = np.zeros_like(await self._ask(["Is anything embedded?"]))
        return np.concatenate([await self._embed_start(text, no_meaning, is_kept) for text in texts])

    async def _embed_start(self, text: str, no_meaning: Vector, is_kept: bool) -> Vector:
        """Embeds as much of a text's start as the model takes, or else gives `no_meaning`."""
        length = len(text)
        while True:
            try:
                vector = await self._ask([text[:length]])
            except PerhapsRefused:
                since = self._failing_since.setdefault(text, time.monotonic())
                if is_kept and time.monotonic() < since + DOUBT_SECONDS:
                    raise
            except TextRefused:
                pass
            else:
                if length < len(text):
                    log.warning("the embedding model took only the first %d characters of a question", length)
                return vector
            if (length := length // 2) < SHORTEST_TRIED_CHARACTERS:
                log.warning("the embedding model refused a question, which is matched by its wording alone")
                return no_meaning

    async def _ask(self, texts: Sequence[str]) -> Vector:
        return _unit_rows(await self._embedder.embed(texts), len(texts))


def _digest(text: str) -> bytes:
    return hashlib.sha256(text[:EMBEDDED_CHARACTERS].encode(errors="replace")).digest()


def _unit_rows(numbers: object, count: int) -> Vector:
    with suppress(ValueError, TypeError), np.errstate(over="ignore"):
        rows = np.array(numbers, np.float32)
        if rows.ndim == 2 and len(rows) == count and rows.size and np.isfinite(rows).all():
            unit: Vector = rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), np.float32(1e-12))
            return unit
    raise EmbeddingFailed("it did not give one vector of numbers for each text")
