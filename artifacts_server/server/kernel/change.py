"""A write as plain data. It is planned outside any transaction, and says what its plan relies on."""

from collections.abc import Container, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

from artifacts_server.common.clock import now_ms
from artifacts_server.errors import Conflict, Forbidden, Refusal
from artifacts_server.server.kernel import names
from artifacts_server.server.kernel.auth.access import Address, Destination
from artifacts_server.server.kernel.auth.grants import about_ref
from artifacts_server.server.kernel.catalog.lfs import LfsObject
from artifacts_server.server.kernel.catalog.packs import NewPack
from artifacts_server.server.kernel.catalog.repos import Repo
from artifacts_server.server.kernel.catalog.tokens import Token
from artifacts_server.server.kernel.git.refs import DEFAULT_HEAD, RefUpdate, name_to_text
from artifacts_server.wire.events import EventType

T = TypeVar("T")


class Creation(NamedTuple):
    """A repo whose name must be free. One event tells of it, and none of its first refs."""

    repo: Repo
    event: EventType = "created"
    details: Mapping[str, Any] = {}
    token: Token | None = None


class Change(NamedTuple):
    """All that one write does to one repo. A repo that does not exist is created."""

    destination: Destination
    updates: Sequence[RefUpdate] = ()
    """Each ref must still be at its `old`."""
    fast_forwards: Container[bytes] = ()
    """The names of the updates that are known to lose no commit."""
    packs: Sequence[NewPack] = ()
    entries: Sequence[object] = ()
    """What features store with it, such as runs. Each feature's `Landing` picks out its own."""
    lost: Sequence[str] = ()
    """The commits that no ref reaches afterwards."""
    creation: Creation | None = None
    lfs: Sequence[LfsObject] = ()
    """Their files are durable. The repo may have some of these objects already."""

    runs_ref: bytes | None = None
    """Where the repo takes runs that name no branch, for a plan of runs."""
    generation: int | None = None
    """The repo's, if the packs rely on objects that the updated refs do not reach."""
    version: int | None = None
    """The repo's, if the plan relies on all of its refs."""
    purged_at: int = 0
    """The namespace's, as of the purged texts that its packs and LFS objects are known to be free of."""
    lfs_source: str | None = None
    """The id of the repo whose files `lfs` shares. It must still have them."""
    yields: bool = False
    """Whether its writer lacks the repo's lock, and so must let whoever has it go first."""
    writes: int = 1
    """What it takes from a rate. A later part of a push has been counted already."""
    merges: bool = False
    """A merge may move a protected branch."""
    rewrites: bool = False
    """For a purge, a trim or retention. It needs `admin`, passes limits and read-only, and is silent."""

    @property
    def may_stay_unreached(self) -> bool:
        """Whether it brings objects for some later write to use."""
        return not self.updates and bool(self.packs or self.lfs)

    def entries_of(self, kind: type[T]) -> list[T]:
        return [each for each in self.entries if isinstance(each, kind)]


Write = Sequence[Change]
"""One caller's changes to different repos of a namespace, which land together or not at all."""


def expiry(ttl: int | None) -> int | None:
    return ttl and now_ms() + ttl * 1000


def new_repo(address: Address, **fields: Any) -> Repo:
    now = now_ms()
    repo = Repo(
        names.new_id(), address.namespace, address.name, None, DEFAULT_HEAD, False, None, now, now, 0, 0, 0, 0
    )
    return repo._replace(**fields) if fields else repo


class Outdated(Conflict):
    """Something that the plan relies on has changed, so it is to be made again."""


class LostRace(Refusal):
    """In a cluster: another node wrote between the judging and the saving. The commit point tries again."""

    def __init__(self) -> None:
        super().__init__("the write is to be tried again")


class TakesTheLock(LostRace):
    """It is of a rare kind, which cannot overlap with others."""


class Unscreened(Outdated):
    def __init__(self) -> None:
        super().__init__("a text has just been purged from the repo: try again", retry_after=1)


class ObjectsGone(Outdated):
    def __init__(self) -> None:
        super().__init__("the repo's history has just been rewritten: fetch, and try again")


class StaleRef(Conflict):
    def __init__(self) -> None:
        super().__init__("stale ref: it has changed, fetch first")


class RefsRefused(Conflict):
    def __init__(self, refusals: Mapping[bytes, Refusal]) -> None:
        name, first = next(iter(refusals.items()))
        super().__init__(f"{name_to_text(name)} {first}")
        self.refusals = refusals
        self.is_stale = isinstance(first, StaleRef)
        self.denial = about_ref(name, first) if isinstance(first, Forbidden) else None
