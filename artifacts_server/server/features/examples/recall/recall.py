"""The server's side of the recall process."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, TypeVar

from artifacts_server.errors import NotFound, Unavailable
from artifacts_server.server.features.examples.confidence.evidence import Assessed
from artifacts_server.server.features.examples.prepared import Prepared
from artifacts_server.server.features.examples.recall.neighbours import Vector
from artifacts_server.server.features.examples.recall.questions import ReadQuestion
from artifacts_server.server.features.examples.recall.scope_cache import Key
from artifacts_server.server.features.examples.recall.vectors import Vectors
from artifacts_server.server.features.examples.sql.examples import Example
from artifacts_server.server.kernel.auth.grants import Grant
from artifacts_server.server.kernel.children import Child
from artifacts_server.server.kernel.settings import Settings
from artifacts_server.wire.examples import Calibration, SearchExamples

T = TypeVar("T")


class NotEmbedded(Unavailable):
    pass


class Search(NamedTuple):
    grant: Grant
    request: SearchExamples
    asked: ReadQuestion
    vector: Vector
    began: float
    """The time, by `time.monotonic`, from before which it must see every write."""


class Found(NamedTuple):
    example: Example
    score: float


class Ranked(NamedTuple):
    found: list[Found]
    waiting: list[str]
    """The ranked examples that have yet to be prepared."""
    is_whole: bool
    """False if a ranked example was left out, because it is no longer on offer or turned out not to fit."""


@dataclass
class FromIndex(Generic[T]):
    result: T
    left_out: list[str]
    """The examples that the index lacked, because they have no vector yet."""


class Recall:
    """The steps of `recall_process.Scopes`. Assessing needs no embedding model."""

    def __init__(self, settings: Settings, admin_token: str, vectors: Vectors) -> None:
        self._vectors = vectors
        module = f"{__package__}.recall_process"
        self._process = Child(
            "the recall process", module, settings, admin_token, vectors.model, vectors.name
        )

    @property
    def is_running(self) -> bool:
        return self._process.is_running

    async def close(self) -> None:
        await self._process.close()

    async def ask(self, step: str, key: Key, *arguments: object, in_lane: bool = True) -> Any:
        return await self._process.ask(step, key, *arguments, lane=key if in_lane else None)

    async def ask_index(self, step: str, key: Key, *arguments: object, in_lane: bool = True) -> Any:
        """Runs a step on an index that has every example whose offer has been answered."""
        is_filled = False
        while True:
            unanswered = {*self._vectors.offers_under_way}
            with suppress(NotEmbedded):
                reply = await self.ask(step, key, *arguments, in_lane=in_lane)
                # What is still left out after a filling was offered later than the caller asked.
                if is_filled or {*reply.left_out} <= unanswered.union(self._vectors.offers_under_way):
                    return reply.result
            await self._vectors.fill_scope(*key)
            is_filled = True

    async def assess(self, namespace: str, scope: str, example_ids: Sequence[str]) -> list[Assessed]:
        assessed: list[Assessed] = await self.ask("assess", (namespace.lower(), scope), example_ids)
        return assessed

    async def prepare(self, example_ids: Sequence[str], with_shown: bool) -> list[Prepared]:
        made: list[Prepared] = await self._process.ask("prepare", example_ids, with_shown)
        return made

    async def shown(self, example_ids: Sequence[str], *, with_confidence: bool = True) -> list[Example]:
        """Gives those of the examples that exist, as others may see them."""
        return await self._process.ask("show", example_ids, with_confidence) if example_ids else []

    async def shown_one(self, example_id: str, *, with_confidence: bool = True) -> Example:
        for example in await self.shown([example_id], with_confidence=with_confidence):
            return example
        raise NotFound("Example not found")

    async def calibration(self, namespace: str, scope: str) -> Calibration | None:
        calibration: Calibration | None = await self.ask("calibrate", (namespace.lower(), scope))
        return calibration
