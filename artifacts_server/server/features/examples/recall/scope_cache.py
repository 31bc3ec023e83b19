"""Keeping a copy of each scope in use in memory. A copy follows the log of changes, and can be dropped."""

from collections import OrderedDict
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Generic, Protocol, TypeVar

from artifacts_server.common.concurrency import KeyedLocks, uninterrupted
from artifacts_server.server.features.examples.sql import examples
from artifacts_server.server.kernel.catalog.database import Catalog
from artifacts_server.server.kernel.catalog.transaction import Transaction, batches

CACHED_SCOPES = 256
CACHED_EXAMPLES = 300_000
LOADED_AT_ONCE = 5000
WASTED_SHARE = 0.25
"""A copy is built anew once this share of its slots holds examples that are gone."""

Key = tuple[str, str]
"""A namespace in lower case, and a scope."""


class Follower(Protocol):
    seen_change: int

    def __len__(self) -> int: ...

    @property
    def wasted_slots(self) -> int: ...

    def withdraw(self, example_ids: Iterable[str]) -> None: ...

    def withdraw_all(self) -> None: ...

    def settle(self) -> None:
        """Ends a series of changes."""


F = TypeVar("F", bound=Follower)
T = TypeVar("T")


class ScopeCache(Generic[F]):
    def __init__(
        self, catalog: Catalog, new: Callable[[], F], take_in: Callable[[Transaction, F, Sequence[str]], None]
    ) -> None:
        self._catalog, self._new, self._take_in = catalog, new, take_in
        self.loaded: OrderedDict[Key, F] = OrderedDict()
        self._locks = KeyedLocks()

    async def use(self, key: Key, use: Callable[[F], T]) -> T:
        """Brings a scope's copy up to date, and calls `use` with it in a thread, under the scope's lock."""

        def updated(copy: F, tx: Transaction) -> tuple[F, T]:
            if self._update(tx, key, copy) and copy.wasted_slots > WASTED_SHARE * len(copy):
                self._update(tx, key, copy := self._new())
            return copy, use(copy)

        loaded = self.loaded
        async with self._locks.hold(key):
            copy = loaded[key] = loaded.pop(key) if key in loaded else self._new()
            copy, result = await uninterrupted(self._catalog.read(partial(updated, copy)))
            loaded[key] = copy
        while len(loaded) > CACHED_SCOPES or sum(map(len, loaded.values())) > CACHED_EXAMPLES + len(copy):
            loaded.popitem(last=False)
        return result

    def _update(self, tx: Transaction, key: Key, copy: F) -> bool:
        """Brings a copy up to date, and says whether that changed it."""
        oldest, newest = examples.logged_span(tx)
        if is_lost := not copy.seen_change or copy.seen_change < oldest - 1:
            copy.withdraw_all()
            changed = examples.ids_of_scope(tx, *key)
        else:
            changed = examples.changed_since(tx, *key, copy.seen_change) if copy.seen_change != newest else []
        for some in batches(sorted(changed), LOADED_AT_ONCE):
            copy.withdraw(some)
            self._take_in(tx, copy, some)
        if has_changed := is_lost or bool(changed):
            copy.settle()
        copy.seen_change = newest
        return has_changed
