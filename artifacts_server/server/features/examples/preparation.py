"""Storing each example's method and features: straight after its offer, or else in the background."""

from collections.abc import Mapping, Sequence
from contextlib import suppress

from artifacts_server.common.concurrency import logged_failure
from artifacts_server.errors import Unavailable
from artifacts_server.server.features.examples import prepared
from artifacts_server.server.features.examples.prepared import Prepared
from artifacts_server.server.features.examples.recall.recall import Recall
from artifacts_server.server.features.examples.recall.vectors import Vectors
from artifacts_server.server.features.examples.sql import example_features, shapes
from artifacts_server.server.features.examples.sql.examples import Example
from artifacts_server.server.kernel.catalog.database import Catalog
from artifacts_server.server.kernel.catalog.transaction import Transaction, batches
from artifacts_server.server.kernel.jobs import Load

EXAMPLES_AT_ONCE = 50
BUSY_SECONDS = 1


class Preparation:
    def __init__(self, catalog: Catalog, recall: Recall, vectors: Vectors, load: Load) -> None:
        self._catalog, self._recall, self._vectors, self._load = catalog, recall, vectors, load

    async def prepare_waiting(self) -> float | None:
        """Prepares the examples that no offer is preparing."""
        while waiting := await self._waiting():
            if not (unclaimed := [each for each in waiting if each not in self._vectors.offers_under_way]):
                return BUSY_SECONDS
            await self._prepare(unclaimed)
            await self._load.quiet(BUSY_SECONDS)
        return None

    async def prepare_repo(self, repo_id: str) -> None:
        """Prepares all of a repo's waiting examples."""
        while waiting := await self._waiting(repo_id):
            await self._prepare(waiting)

    async def after_offer(
        self, namespace: str, offered: Mapping[str, str], *, with_shown: bool = False
    ) -> list[Example]:
        """Lets whoever offers examples bear their cost. `offered` has each one's scope by its id.

        If asked, it gives those that it has prepared, as others may see them.
        """
        with self._vectors.offering(offered):
            made = await self.prepare([*offered], with_shown=with_shown)
            if sum(
                each.keeps_shape and each.stored_shape.model == self._vectors.model for each in made
            ) < len(offered):
                await self._vectors.embed_new(namespace, {*offered.values()})
        return [each.shown for each in made if each.shown]

    async def prepare(self, example_ids: Sequence[str], *, with_shown: bool = False) -> list[Prepared]:
        """Prepares these examples. It never fails, since an example that waits is shown all the same."""
        made = []
        with logged_failure("preparing examples"), suppress(Unavailable):
            for some in batches(example_ids, EXAMPLES_AT_ONCE):
                made += await self._prepare(some, with_shown)
        return made

    async def _waiting(self, repo_id: str | None = None) -> list[str]:
        return await self._catalog.read(lambda tx: example_features.waiting(tx, EXAMPLES_AT_ONCE, repo_id))

    async def _prepare(self, example_ids: Sequence[str], with_shown: bool = False) -> list[Prepared]:
        """Stores the examples' methods and features, and each vector that a search has made already."""
        if not (made := await self._recall.prepare(example_ids, with_shown)):
            return []
        model = self._vectors.model
        lacking = {each.example.shape_id: each.shape for each in made if each.stored_shape.model != model}
        recent = self._vectors.recent(lacking.values())

        def save(tx: Transaction) -> None:
            # A shape's id may have gone to another text since it was read.
            stored = shapes.by_ids(tx, lacking if recent else ())
            if vectors := {each: recent[text] for each, (text, _) in stored.items() if text in recent}:
                self._vectors.save(tx, vectors)
            prepared.save(tx, made)

        is_plain = all(each.keeps_shape for each in made)
        await (self._catalog.write_frequent if is_plain else self._catalog.write)(save)
        return [
            each._replace(stored_shape=each.stored_shape._replace(model=model))
            if each.shape in recent
            else each
            for each in made
        ]
