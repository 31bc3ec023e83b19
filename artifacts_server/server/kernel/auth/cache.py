"""Answers about who may do what, kept between requests so that most need no read of the catalog."""

from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

from cachetools import LRUCache

from artifacts_server.server.kernel.catalog.database import Catalog
from artifacts_server.server.kernel.catalog.transaction import RIGHTS, Transaction

T = TypeVar("T")

CAPACITY = 10_000


class AuthCache(Generic[T]):
    """A write that notifies `RIGHTS` empties it, by the time that `Catalog.refresh_rights` returns."""

    def __init__(self, catalog: Catalog, capacity: int = CAPACITY) -> None:
        self._catalog, self._capacity = catalog, capacity
        self._forget()
        catalog.listen(RIGHTS, self._forget)

    def _forget(self) -> None:
        self._answers: LRUCache[Hashable, T] = LRUCache(self._capacity)

    async def get(
        self, key: Hashable, work: Callable[[Transaction], T], keep: Callable[[T], bool] = bool
    ) -> T:
        # The answer goes into the cache from before the read. In a newer one, it would outlast a revocation.
        answers = self._answers
        if (answer := answers.get(key)) is None:
            answer = await self._catalog.read_briefly(work)
            if keep(answer):
                answers[key] = answer
        return answer

    def known(self, key: Hashable) -> T | None:
        return self._answers.get(key)

    def learner(self) -> Callable[[Hashable, T], None]:
        """Take it before the reads whose answers it is to keep, for the same reason."""
        return self._answers.__setitem__
