"""Keeping a copy of each scope in use in memory. A copy follows the log of changes, and can be dropped."""

import math
import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Generic, Protocol, TypeVar

from artifacts_server.server.features.examples.sql import example_changes, examples
from artifacts_server.server.kernel.catalog.transaction import Transaction, batches
from artifacts_server.server.kernel.storage.child_reads import Reads

CACHED_SCOPES = 256
CACHED_EXAMPLES = 300_000
LOADED_AT_ONCE = 2000
WASTED_SHARE = 0.25
"""A copy is built anew once this share of its slots holds examples that are gone."""

Key = tuple[str, str]
"""A namespace in lower case, and a scope."""


class Follower(Protocol):
    def __len__(self) -> int: ...

    @property
    def wasted_slots(self) -> int: ...

    def withdraw(self, example_ids: Iterable[str]) -> None: ...

    def withdraw_all(self) -> None: ...

    def settle(self) -> None:
        """Ends a series of changes."""


F = TypeVar("F", bound=Follower)


@dataclass
class Copy(Generic[F]):
    contents: F
    seen_change: int = 0
    read_at: float = 0
    """When, by `time.monotonic`, its latest update began."""
    left_out: list[str] = field(default_factory=list)
    """The examples that could not be taken in yet. Each update tries them again."""


class ScopeCache(Generic[F]):
    def __init__(
        self,
        reads: Reads,
        new: Callable[[], F],
        take_in: Callable[[Transaction, F, Sequence[str]], list[str]],
    ) -> None:
        """`take_in` adds or updates examples, and returns those that it has to leave out."""
        self._reads, self._new, self._take_in = reads, new, take_in
        self._loaded: OrderedDict[Key, Copy[F]] = OrderedDict()
        self._lock = threading.Lock()

    def current(self, key: Key, as_of: float = math.inf) -> Copy[F]:
        """Gives a scope's copy, with every change made before `as_of`. One thread at a time may use a scope.

        Searches that have waited together can so share one update.
        """
        loaded = self._loaded
        with self._lock:
            copy = loaded[key] = loaded.pop(key) if key in loaded else Copy(self._new())
        if copy.read_at > as_of and not copy.left_out:
            return copy
        if self._update(key, copy) and copy.contents.wasted_slots > WASTED_SHARE * len(copy.contents):
            self._update(key, copy := Copy(self._new()))
        with self._lock:
            loaded[key], room = copy, CACHED_EXAMPLES + len(copy.contents)
            while len(loaded) > CACHED_SCOPES or sum(len(each.contents) for each in loaded.values()) > room:
                loaded.popitem(last=False)
        return copy

    def _update(self, key: Key, copy: Copy[F]) -> bool:
        """Brings a copy up to date, and says whether that changed it."""
        began, copy.read_at = time.monotonic(), 0
        if has_changed := self._reads.read(lambda tx: self._take_changes(tx, key, copy)):
            copy.contents.settle()
        copy.read_at = began
        return has_changed

    def _take_changes(self, tx: Transaction, key: Key, copy: Copy[F]) -> bool:
        oldest, newest = example_changes.span(tx)
        if is_lost := not copy.seen_change or copy.seen_change < oldest - 1:
            copy.contents.withdraw_all()
            changed = examples.ids_of_scope(tx, *key)
        else:
            changed = example_changes.since(tx, *key, copy.seen_change) if copy.seen_change != newest else []
        left_out = []
        for some in batches(changed := sorted({*changed, *copy.left_out}), LOADED_AT_ONCE):
            copy.contents.withdraw(some)
            left_out += self._take_in(tx, copy.contents, some)
        copy.seen_change, copy.left_out = newest, left_out
        return is_lost or bool(changed)
