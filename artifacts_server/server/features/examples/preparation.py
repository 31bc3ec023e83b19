"""Storing each example's method and features: straight after its offer, or else in the background."""

import asyncio
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import msgspec

from artifacts_server.common.concurrency import logged_failure
from artifacts_server.errors import Unavailable
from artifacts_server.server.features.examples import methods, tools
from artifacts_server.server.features.examples.methods import Methods
from artifacts_server.server.features.examples.recall import programs, questions
from artifacts_server.server.features.examples.recall.vectors import Vectors
from artifacts_server.server.features.examples.sql import example_features, example_texts, examples, shapes
from artifacts_server.server.features.examples.sql.example_features import Features
from artifacts_server.server.features.examples.sql.example_texts import Method
from artifacts_server.server.features.examples.sql.examples import Example
from artifacts_server.server.kernel.catalog import repos
from artifacts_server.server.kernel.catalog.database import Catalog
from artifacts_server.server.kernel.catalog.transaction import Transaction, batches
from artifacts_server.server.kernel.jobs import Load

EXAMPLES_AT_ONCE = 50
BUSY_SECONDS = 1


class _Prepared(NamedTuple):
    example: Example
    generation: int
    """Its repo's generation. A purge or retention raises that, and may have changed the example."""
    method: Method
    features: Features
    new_shape: str | None


class Preparation:
    def __init__(self, catalog: Catalog, methods: Methods, vectors: Vectors, load: Load) -> None:
        self._catalog, self._methods, self._vectors, self._load = catalog, methods, vectors, load

    async def prepare_waiting(self) -> None:
        while await self._prepare(partial(example_features.waiting, limit=EXAMPLES_AT_ONCE)):
            await self._load.quiet(BUSY_SECONDS)

    async def after_offer(self, namespace: str, offered: Mapping[str, str]) -> None:
        """Lets whoever offers examples bear their cost. `offered` has each one's scope by its id."""
        await asyncio.gather(
            self.prepare([*offered]), self._vectors.embed_new(namespace, {*offered.values()})
        )

    async def prepare(self, example_ids: Sequence[str]) -> None:
        """Prepares these examples. It never fails, since an example that waits is shown all the same."""
        with logged_failure("preparing examples"), suppress(Unavailable):
            for some in batches(example_ids, EXAMPLES_AT_ONCE):
                await self._prepare(partial(example_features.waiting_among, example_ids=some))

    async def prepare_repo(self, repo_id: str) -> None:
        """Prepares all of a repo's waiting examples."""
        while await self._prepare(partial(example_features.waiting, limit=EXAMPLES_AT_ONCE, repo_id=repo_id)):
            pass

    async def _prepare(self, waiting: Callable[[Transaction], list[str]]) -> bool:
        """Prepares the examples that `waiting` lists, and says whether there were any."""
        if made := await self._catalog.read(lambda tx: self._make(tx, waiting(tx))):
            is_plain = not any(each.new_shape for each in made)
            await (self._catalog.write_frequent if is_plain else self._catalog.write)(partial(_save, made))
        return bool(made)

    def _make(self, tx: Transaction, example_ids: Sequence[str]) -> list[_Prepared]:
        found = examples.by_ids(tx, example_ids)
        made, generations = self._methods.get_or_make(tx, found), _generations(tx, found)
        stored_shapes = shapes.texts(tx, {each.shape_id for each in found})
        prepared = []
        for example in found:
            method, asked = made[example.id], questions.read(example.question, example.earlier)
            code, language = methods.joined(method.steps, example, True)
            needed = tools.needed(code, language, (call for step in method.steps for call in step.calls))
            whole = asked.features._replace(
                program=programs.signature(code, language, example.question),
                tools="\n".join(needed),
                attempt=method.attempt and msgspec.msgpack.encode(method.attempt),
            )
            new_shape = None if asked.shape == stored_shapes[example.shape_id] else asked.shape
            prepared.append(_Prepared(example, generations[example.repo_id], method, whole, new_shape))
        return prepared


def _generations(tx: Transaction, found: Iterable[Example]) -> dict[str, int]:
    return {repo.id: repo.generation for repo in repos.by_ids(tx, {each.repo_id for each in found})}


def _save(made: Sequence[_Prepared], tx: Transaction) -> None:
    """Stores prepared examples. One that has moved or changed since it was read is left waiting."""
    tx.lock(*(each.example.id for each in made))
    places = examples.places(tx, example_features.waiting_among(tx, [each.example.id for each in made]))
    made = [
        each
        for each in made
        if places.get(each.example.id) == (each.example.repo_id, each.generation, each.example.expired_as)
    ]
    example_texts.save(tx, {each.example.id: each.method for each in made})
    example_features.save(tx, {each.example.id: each.features for each in made})
    examples.note_giving_up(tx, [each.example.id for each in made if each.method.gave_up])
    for each in made:
        if each.new_shape:
            examples.reshape(tx, each.example, each.new_shape)
    examples.note_changes(tx, [each.example.id for each in made])
