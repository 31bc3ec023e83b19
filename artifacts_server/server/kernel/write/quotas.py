"""The rates and quotas of namespaces and tokens."""

import math
import threading
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping

from cachetools import TTLCache

from artifacts_server.errors import UNTIL_MENDED_SECONDS, OverLimit
from artifacts_server.server.kernel.auth.grants import Grant
from artifacts_server.server.kernel.catalog import namespaces, repos
from artifacts_server.server.kernel.catalog.namespaces import Namespace
from artifacts_server.server.kernel.catalog.tokens import Limit
from artifacts_server.server.kernel.catalog.transaction import Transaction

MINUTE = 60
REMEMBERED_RATES = 100_000


class Rates:
    """This process's rate limiters. Each allows a minute's writes at once, and refills evenly."""

    def __init__(self) -> None:
        self._spent: TTLCache[str, tuple[float, float]] = TTLCache(REMEMBERED_RATES, MINUTE)
        """The writes that each owner has spent, and the time of that count."""
        self._lock = threading.Lock()

    def spend(self, writes: int, rates: Mapping[str, int], *, only_ask: bool = False) -> None:
        """Spends writes from all the rates or from none. Each is keyed by the words that name its owner."""
        with self._lock:
            now, after = time.monotonic(), {}
            for owner, rate in rates.items():
                spent, then = self._spent.get(owner, (0, now))
                after[owner] = (
                    total := max(0, min(spent, rate) - (now - then) * rate / MINUTE) + writes,
                    now,
                )
                if total > rate:
                    named = f"{owner} has a rate of {rate:,} writes a minute (writes_per_minute)"
                    if writes > rate:
                        raise OverLimit(f"{named}, so send fewer runs at once", retry_after=MINUTE)
                    wait = math.ceil((total - rate) * MINUTE / rate)
                    raise OverLimit(f"{named}: try again in {wait} s", retry_after=wait)
            if not only_ask:
                self._spent.update(after)


class Quotas:
    """What some writers have used, as of one transaction and with the writes that it has admitted."""

    def __init__(
        self, tx: Transaction, rates: Rates, names: Iterable[str], creators: Iterable[Grant]
    ) -> None:
        self._rates = rates
        self._namespaces = namespaces.by_names(tx, {name.lower() for name in names})
        self._made = Counter(
            repos.count_by_maker(tx, {each for grant in creators for each in _makers(grant)})
        )
        self._new_repos: Counter[str] = Counter()
        self._new_bytes: Counter[str] = Counter()

    def spelling(self, name: str) -> str:
        """Returns a namespace's name in the case that it was first given."""
        return self._namespaces.setdefault(name.lower(), Namespace(name, "", 0, 0, 0)).name

    def purged_at(self, name: str) -> int:
        return namespace.purged_at if (namespace := self._namespaces.get(name.lower())) else 0

    def admit(
        self,
        grant: Grant,
        name: str,
        *,
        writes: int,
        size: int = 0,
        new_repos: int = 0,
        only_ask: bool = False,
    ) -> None:
        """Checks the quotas, and spends the writes. Bytes and repos count once they are `added`."""
        if namespace := self._namespaces.get(name.lower()):
            self._require_room(namespace, size, new_repos)
        for limit in grant.limits if new_repos else ():
            if limit.max_repos is not None and self._made[limit.owner] + new_repos > limit.max_repos:
                raise _over_quota(f"{_owner_label(limit)} may make {limit.max_repos:,} repos (max_repos)")
        if writes and (rates := dict(_rates_of(grant, namespace))):
            self._rates.spend(writes, rates, only_ask=only_ask)

    def _require_room(self, namespace: Namespace, size: int, new_repos: int) -> None:
        name, max_bytes, max_repos = namespace.name, namespace.max_bytes, namespace.max_repos
        if (
            size
            and max_bytes is not None
            and (used := namespace.used_bytes + self._new_bytes[name]) + size > max_bytes
        ):
            raise _over_quota(f"the namespace {name} uses {used:,} of its {max_bytes:,} bytes (max_bytes)")
        count = namespace.repo_count + self._new_repos[name]
        if new_repos and max_repos is not None and count + new_repos > max_repos:
            raise _over_quota(f"the namespace {name} has {count:,} of its {max_repos:,} repos (max_repos)")

    def refund(self, grant: Grant, name: str, writes: int) -> None:
        self._rates.spend(-writes, dict(_rates_of(grant, self._namespaces.get(name.lower()))))

    def added(self, grant: Grant, namespace: str, size: int, is_new: bool) -> list[str]:
        """Counts new use, and returns the tokens and issuers whose `max_repos` a new repo counts against."""
        self._new_bytes[namespace] += size
        if not is_new:
            return []
        self._new_repos[namespace] += 1
        self._made.update(makers := _makers(grant))
        return makers


def _owner_label(limit: Limit) -> str:
    return f"the token or issuer {limit.owner}"


def _makers(grant: Grant) -> list[str]:
    return [limit.owner for limit in grant.limits if limit.max_repos is not None]


def _rates_of(grant: Grant, namespace: Namespace | None) -> Iterator[tuple[str, int]]:
    for limit in grant.limits:
        if limit.writes_per_minute:
            yield _owner_label(limit), limit.writes_per_minute
    if namespace and namespace.writes_per_minute:
        yield f"the namespace {namespace.name}", namespace.writes_per_minute


def _over_quota(cause: str) -> OverLimit:
    return OverLimit(f"this write would pass a quota: {cause}", retry_after=UNTIL_MENDED_SECONDS)
