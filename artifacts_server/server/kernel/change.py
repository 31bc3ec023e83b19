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
    """A new repo, whose name must be free. One event reports it, and its first refs get no events."""

    repo: Repo
    event: EventType = "created"
    details: Mapping[str, Any] = {}
    token: Token | None = None


class Change(NamedTuple):
    """All that one write does to one repo. A repo that does not exist is created."""

    destination: Destination
    updates: Sequence[RefUpdate] = ()
    """The refs to move. Each must still be at its `old`."""
    fast_forwards: Container[bytes] = ()
    """The names of the updates that are known to lose no commit."""
    packs: Sequence[NewPack] = ()
    entries: Sequence[object] = ()
    """What features store with it, such as runs. Each feature's `Landing` picks out its own."""
    lost: Sequence[str] = ()
    """The commits that no ref reaches afterwards."""
    creation: Creation | None = None
    lfs: Sequence[LfsObject] = ()
    """The LFS objects, whose files are already durable. The repo may have some of them already."""

    runs_ref: bytes | None = None
    """Where the repo takes runs that name no branch, for a plan of runs."""
    generation: int | None = None
    """The repo's generation, if the packs rely on objects that the updated refs do not reach."""
    version: int | None = None
    """The repo's version, if the plan relies on all of its refs."""
    purged_at: int = 0
    """The namespace's `purged_at` when the packs and LFS objects were screened for purged texts."""
    lfs_source: str | None = None
    """The id of the repo whose files `lfs` shares. It must still have them."""
    yields: bool = False
    """Whether its writer lacks the repo's lock, and so must let whoever has it go first."""
    writes: int = 1
    """How many writes it counts as against a rate. A later part of a push has been counted already."""
    merges: bool = False
    """Whether it is a merge, which may move a protected branch."""
    rewrites: bool = False
    """Whether it is a purge, a trim or retention, which needs `admin` but ignores limits and read-only.

    Its ref updates make no events.
    """

    @property
    def may_stay_unreached(self) -> bool:
        """Says whether it brings objects for some later write to use."""
        return not self.updates and bool(self.packs or self.lfs)

    def entries_of(self, kind: type[T]) -> list[T]:
        return [each for each in self.entries if isinstance(each, kind)]


Write = Sequence[Change]
"""One caller's changes to different repos of a namespace, which land together or not at all."""


def expiry(ttl: int | None) -> int | None:
    """Turns a time to live in seconds into the time of expiry in milliseconds."""
    return ttl and now_ms() + ttl * 1000


def new_repo(address: Address, **fields: Any) -> Repo:
    now = now_ms()
    repo = Repo(
        names.new_id(), address.namespace, address.name, None, DEFAULT_HEAD, False, None, now, now, 0, 0, 0, 0
    )
    return repo._replace(**fields) if fields else repo


class Outdated(Conflict):
    """Something that the plan relies on has changed, so the plan must be made again."""


class LostRace(Refusal):
    """Another node of a cluster wrote between the check and the save. The commit point tries again."""

    def __init__(self) -> None:
        super().__init__("the write is to be tried again")


class TakesTheLock(LostRace):
    """The write is of a rare kind that cannot overlap with others, so it must take the catalog's lock."""


class Unscreened(Outdated):
    """A purge came after the change was screened for purged texts."""

    def __init__(self) -> None:
        super().__init__("a text has just been purged from the repo: try again", retry_after=1)


class ObjectsGone(Outdated):
    """Objects that the change relies on may have been removed since it was planned."""

    def __init__(self) -> None:
        super().__init__("the repo's history has just been rewritten: fetch, and try again")


class StaleRef(Conflict):
    def __init__(self) -> None:
        super().__init__("stale ref: it has changed, fetch first")


class RefsRefused(Conflict):
    """Some of a change's ref updates were refused, each for its own reason."""

    def __init__(self, refusals: Mapping[bytes, Refusal]) -> None:
        name, first = next(iter(refusals.items()))
        super().__init__(f"{name_to_text(name)} {first}")
        self.refusals = refusals
        self.is_stale = isinstance(first, StaleRef)
        self.denial = about_ref(name, first) if isinstance(first, Forbidden) else None
