"""Sharing what is scarce between namespaces, and between the tokens of each."""

import asyncio
import heapq
from collections.abc import AsyncIterator, Callable, Hashable, Iterator
from contextlib import asynccontextmanager
from contextvars import ContextVar
from itertools import count
from typing import Generic, NamedTuple, TypeVar

from artifacts_server.errors import Unavailable

T = TypeVar("T")
Release = Callable[[], None]

# A namespace may hold this many times what is left free, so the first takes at most three quarters.
NAMESPACE_FACTOR = 3
# A token may hold this many times what its namespace can still take, so the first takes at most half.
TOKEN_FACTOR = 2
ALARM_SLACK_SECONDS = 0.001


class Caller(NamedTuple):
    """The namespace and the token for which work is done."""

    namespace: str
    token_id: str
    patience: float | None = None
    """The seconds after which any one wait is refused."""
    ticket: int = 0
    """The request's number. A token's older request goes first, so that half-made replies do not pile up."""

    @property
    def token(self) -> Hashable:
        return self.namespace, self.token_id


BACKGROUND = Caller("", "")
"""The caller of the server's own work, which has no share and waits for as long as it takes."""
CALLER: ContextVar[Caller] = ContextVar("caller", default=BACKGROUND)


def too_long(what: str, seconds: float | None) -> Unavailable:
    """Makes the refusal for a caller whose patience has run out."""
    return Unavailable(f"the server is busy: this waited {seconds:g} s for {what} (ARTIFACTS_WAIT_SECONDS)")


class Shares:
    """Who holds how much of a total. The fuller it is, the less each may have, so a newcomer finds room."""

    def __init__(self, total: int) -> None:
        self.total = self._free = total
        self._held: dict[Hashable, int] = {}

    def fits(self, caller: Caller, amount: int = 1) -> bool:
        """Says whether the caller may take so much more."""
        if amount > self._free:
            return False
        if 2 * (self._free - amount) >= self.total:  # Nobody can be over a share yet.
            return True
        if caller is BACKGROUND or not (of_namespace := self._held.get(caller.namespace)):
            return True
        room = (NAMESPACE_FACTOR * (self._free - amount) - of_namespace - amount) / (NAMESPACE_FACTOR + 1)
        of_token = self._held.get(caller.token)
        return of_token + amount <= TOKEN_FACTOR * room if of_token else room >= 0

    def add(self, caller: Caller, amount: int) -> None:
        self._free -= amount
        for key in (caller.namespace, caller.token):
            if held := self._held.pop(key, 0) + amount:
                self._held[key] = held


class FairQueue(Generic[T]):
    """A queue that serves namespaces round-robin, and likewise the tokens of each."""

    def __init__(self) -> None:
        self._lanes: dict[str, dict[str, list[tuple[int, int, Caller, T]]]] = {}
        self._arrivals = count()

    def __bool__(self) -> bool:
        return bool(self._lanes)

    def __iter__(self) -> Iterator[T]:
        return (each[3] for tokens in self._lanes.values() for lane in tokens.values() for each in lane)

    def add(self, caller: Caller, item: T, *, by_ticket: bool = False) -> None:
        lane = self._lanes.setdefault(caller.namespace, {}).setdefault(caller.token_id, [])
        heapq.heappush(lane, (caller.ticket if by_ticket else 0, next(self._arrivals), caller, item))

    def pop(self, is_ready: Callable[[Caller, T], bool] | None = None) -> tuple[Caller, T] | None:
        """Takes the next item that is ready, and moves its namespace and its token to the back."""
        for namespace, tokens in self._lanes.items():
            for token_id, lane in tokens.items():
                if not is_ready or is_ready(*lane[0][2:]):
                    found = heapq.heappop(lane)[2:]
                    del tokens[token_id], self._lanes[namespace]
                    if lane:
                        tokens[token_id] = lane
                    if tokens:
                        self._lanes[namespace] = tokens
                    return found
        return None


class Slots:
    """A limit on how many run at once and how many more wait. Both are shared out fairly.

    The rest are refused. The slots may be bytes. Whoever wants more than half of them counts as taking half.
    `rest` gives the seconds for which a caller must wait even if a slot is free.
    """

    def __init__(
        self, running: int, waiting: int, what: str, rest: Callable[[Caller], float] = lambda _: 0
    ) -> None:
        self._running, self._room, self._what, self._rest = Shares(running), Shares(waiting), what, rest
        self._alarm: asyncio.TimerHandle | None = None
        self._waiting: FairQueue[tuple[int, asyncio.Future[Release]]] = FairQueue()

    @asynccontextmanager
    async def slot(self) -> AsyncIterator[None]:
        release = await self.take()
        try:
            yield
        finally:
            release()

    def take_now(self, amount: int = 1) -> Release | None:
        """Takes slots if that needs no wait, and returns the function that releases them."""
        caller, amount = CALLER.get(), self._counted(amount)
        return self._hold(caller, amount) if self._may_start(caller, amount) else None

    async def take(self, amount: int = 1) -> Release:
        if release := self.take_now(amount):
            return release
        if not self._room.fits(caller := CALLER.get()):
            raise Unavailable(f"the server is busy: too many {self._what} are waiting")
        granted: asyncio.Future[Release] = asyncio.get_running_loop().create_future()
        self._waiting.add(caller, (self._counted(amount), granted), by_ticket=True)
        self._room.add(caller, 1)
        try:
            async with asyncio.timeout(caller.patience):
                return await granted
        except BaseException as failure:
            if not granted.cancel() and not granted.cancelled():
                granted.result()()
            self._admit()
            if isinstance(failure, TimeoutError):
                raise too_long(f"its turn among the {self._what}", caller.patience) from None
            raise
        finally:
            self._room.add(caller, -1)

    def _counted(self, amount: int) -> int:
        return max(1, min(amount, self._running.total // 2))

    def _hold(self, caller: Caller, amount: int) -> Release:
        def release() -> None:
            self._running.add(caller, -amount)
            self._admit()

        self._running.add(caller, amount)
        return release

    def _admit(self) -> None:
        while (
            self._waiting and self._running.fits(BACKGROUND) and (found := self._waiting.pop(self._is_ready))
        ):
            caller, (amount, granted) = found
            if not granted.cancelled():
                granted.set_result(self._hold(caller, amount))

    def _is_ready(self, caller: Caller, waiter: tuple[int, "asyncio.Future[Release]"]) -> bool:
        return waiter[1].cancelled() or self._may_start(caller, waiter[0])

    def _may_start(self, caller: Caller, amount: int) -> bool:
        """Says whether the caller may start now. If it has to rest, this sets an alarm for the rest's end."""
        if (rest := self._rest(caller)) <= 0:
            return self._running.fits(caller, amount)
        loop = asyncio.get_running_loop()
        if not self._alarm or loop.time() + rest < self._alarm.when() - ALARM_SLACK_SECONDS:
            if self._alarm:
                self._alarm.cancel()
            self._alarm = loop.call_later(rest, self._wake)
        return False

    def _wake(self) -> None:
        self._alarm = None
        self._admit()
