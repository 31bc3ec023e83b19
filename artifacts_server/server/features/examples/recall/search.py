"""Searching a scope: reading and embedding the question, for the recall process to rank."""

import asyncio
import time
from collections.abc import Sequence
from contextlib import suppress

from artifacts_server.common.concurrency import (
    cancelled,
    in_thread,
)
from artifacts_server.errors import Unavailable
from artifacts_server.server.features.examples.preparation import Preparation
from artifacts_server.server.features.examples.recall import preambles, questions
from artifacts_server.server.features.examples.recall.neighbours import Vector
from artifacts_server.server.features.examples.recall.preambles import Tasks
from artifacts_server.server.features.examples.recall.questions import ReadQuestion
from artifacts_server.server.features.examples.recall.recall import Found, NotEmbedded, Ranked, Recall, Search
from artifacts_server.server.features.examples.recall.scope_cache import Key
from artifacts_server.server.features.examples.recall.vectors import Vectors
from artifacts_server.server.features.examples.sql import examples
from artifacts_server.server.features.examples.sql.examples import WITHDRAWN, Candidate
from artifacts_server.server.kernel.auth.grants import Grant
from artifacts_server.server.kernel.catalog.database import Catalog
from artifacts_server.server.kernel.catalog.transaction import Transaction
from artifacts_server.server.kernel.redaction.redactor import Redactor
from artifacts_server.wire.examples import SearchExamples
from artifacts_server.wire.vocabulary import EARLIER_KEPT

SEARCH_WAIT_SECONDS = 50
PREPARING_ROUNDS = 10


class ExampleSearch:
    def __init__(
        self,
        catalog: Catalog,
        vectors: Vectors,
        preparation: Preparation,
        recall: Recall,
        redactor: Redactor,
    ) -> None:
        self._catalog, self._vectors = catalog, vectors
        self._preparation, self._recall, self._redactor = preparation, recall, redactor

    async def search(self, grant: Grant, namespace: str, request: SearchExamples) -> list[Found]:
        grant.require_examples(namespace, request.scope)
        key = namespace.lower(), request.scope
        if request.error:
            return await self._after_error(grant, key, request)
        try:
            async with asyncio.timeout(SEARCH_WAIT_SECONDS):
                # Whether an example fits, and how far it is trusted, is known only once it is prepared.
                tried: list[str] = []
                for _ in range(PREPARING_ROUNDS):
                    found, waiting, is_whole = await self._ranked(grant, key, request)
                    if is_whole and {*waiting} <= {*tried}:
                        break
                    await self._preparation.prepare(tried := waiting)
        except TimeoutError:
            cause = f"the model {self._vectors.name} is still loading, or still embedding this scope"
            raise Unavailable(cause) from None
        return found

    async def _after_error(self, grant: Grant, key: Key, request: SearchExamples) -> list[Found]:
        texts = {"error": request.error or "", "question": request.question}
        redacted = await in_thread(lambda: {name: self._redactor.text(text) for name, text in texts.items()})
        found: list[Found] = await self._recall.ask(
            "after_error", key, grant, request.model_copy(update=redacted)
        )
        return found

    async def _ranked(self, grant: Grant, key: Key, request: SearchExamples) -> Ranked:
        began = time.monotonic()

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
            near = await self._recall.ask_index("closest_in_wording", key, asked.features, request)
            if tasks := await self._catalog.read(
                lambda tx: preambles.without_preamble(question, examples.questions(tx, near))
            ):
                return await self._ranked_by_task(grant, key, tasks, earlier, request)
        vector = await self._embed_while_loading(key, asked.shape)
        ranked: Ranked = await self._recall.ask_index(
            "rank", key, Search(grant, request, asked, vector, began)
        )
        return ranked

    async def _ranked_by_task(
        self, grant: Grant, key: Key, tasks: Tasks, earlier: Sequence[str], request: SearchExamples
    ) -> Ranked:
        """Ranks the closest examples without their shared instructions."""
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

        found, listed = await self._catalog.read(read)
        vectors, vector = await self._vectors.of_texts(listed), await self._vectors.of_question(asked.shape)
        search = Search(grant, request, asked, vector, time.monotonic())
        ranked: Ranked = await self._recall.ask("rank_among", key, search, found, vectors)
        return ranked

    async def _embed_while_loading(self, key: Key, shape: str) -> Vector:
        """Embeds the question while the scope loads, since after a start each takes a while."""
        if self._recall.is_running:
            return await self._vectors.of_question(shape)
        embedding = asyncio.create_task(self._vectors.of_question(shape))
        try:
            with suppress(NotEmbedded):
                await self._recall.ask("load", key)
            return await embedding
        finally:
            await cancelled(embedding)
