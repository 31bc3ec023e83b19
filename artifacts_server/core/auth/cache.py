"""Answers about who may do what, kept between requests so that most need no read of the catalog."""

from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

from artifacts_server.storage.catalog.database import Catalog
from artifacts_server.storage.catalog.transaction import RIGHTS, Transaction

T = TypeVar("T")

CAPACITY = 10_000


class AuthCache(Generic[T]):
    """All are forgotten by a write that notifies `RIGHTS`, by the time that `refresh_rights` returns."""

    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._answers: dict[Hashable, T] = {}
        catalog.listen(RIGHTS, self._forget)

    def _forget(self) -> None:
        self._answers = {}

    async def get(
        self, key: Hashable, work: Callable[[Transaction], T], keep: Callable[[T], bool] = bool
    ) -> T:
        # If they are forgotten during the read, its answer goes with them.
        answers = self._answers
        if key in answers:
            return answers[key]
        answer = await self._catalog.read_briefly(work)
        if keep(answer):
            _add(answers, key, answer)
        return answer

    def known(self, key: Hashable) -> T | None:
        return self._answers.get(key)

    def learn(self, tx: Transaction, key: Hashable, answer: T) -> None:
        """From a write, which is answered in turn with those that would make it untrue."""
        if not self._catalog.is_shared:  # Another server's are not.
            tx.after_commit(lambda: _add(self._answers, key, answer))


def _add(answers: dict[Hashable, T], key: Hashable, answer: T) -> None:
    if len(answers) >= CAPACITY:
        answers.clear()
    answers[key] = answer
