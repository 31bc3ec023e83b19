"""The hooks by which the kernel calls features. It knows features in no other way."""

from collections.abc import (
    Awaitable,
    Callable,
    Collection,
    Container,
    Hashable,
    Iterable,
    Mapping,
    Sequence,
    Set,
)
from contextlib import aclosing
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Protocol, Self, TypeVar

from artifacts_server.common.concurrency import in_thread
from artifacts_server.server.kernel.auth.grants import Grant
from artifacts_server.server.kernel.catalog.events import Event
from artifacts_server.server.kernel.catalog.repos import Repo
from artifacts_server.server.kernel.catalog.transaction import Transaction
from artifacts_server.server.kernel.change import Change
from artifacts_server.server.kernel.git.graph import Graph, LoggedCommit
from artifacts_server.server.kernel.storage.opening import Storage

T = TypeVar("T")

Unaffected = str
"""In place of a hook, the reason why the feature has nothing to do."""


def defined(hooks: Iterable[T | Unaffected | None]) -> list[T]:
    """Picks the hooks that are there to be called."""
    return [hook for hook in hooks if hook is not None and not isinstance(hook, str)]


class Landing:
    """A feature's share in one batch of writes. It reads and saves with one statement for each table."""

    def __init__(self, tx: Transaction) -> None:
        self._tx = tx

    def load(self, changes: Sequence[tuple[Repo, Change]]) -> None:
        """Reads what `check` needs. It may be called again, with the same changes or with more."""

    def load_for_names(self, changes: Sequence[Change]) -> None:
        """Reads what the changes need whose repo may not exist yet."""

    def needs_lock(self, change: Change, repo: Repo) -> bool:
        """Says whether saving the change takes reads, which a cluster's overlapping writes cannot make."""
        return False

    def check(self, change: Change, repo: Repo) -> None:
        """Raises a refusal if the change must not land."""

    def stage(self, grant: Grant, change: Change, repo: Repo) -> Iterable[Event]:
        """Notes the rows of an accepted change, and gives the events that tell of them."""
        return ()

    def guard(self, repo_id: str) -> None:
        """Has a cluster confirm under its locks that what `load` read of a repo still holds."""

    def lose(self, repo_id: str, commits: Sequence[str]) -> None:
        """Removes the rows about commits that no ref reaches any more."""

    def save(self, repo_ids: Container[str]) -> None:
        """Stores what was staged for these repos."""


class CommitReader(NamedTuple):
    """Finds a feature's entries in the commits that a repo gains, however they arrive."""

    marker: str
    """A text without which a commit's message is of no interest."""
    read: Callable[[Sequence[LoggedCommit], Callable[[str], str]], Sequence[object]]
    """Makes entries of commits. It is also given the function that redacts secrets."""


class RowCopy(Protocol):
    """A copy of a repo's rows to its fork, for rows that are too many for one transaction."""

    def __init__(self, parent: Repo, fork: Repo, left_out: Set[str]) -> None: ...

    @staticmethod
    def has_rows(tx: Transaction, repo_id: str) -> bool: ...

    @property
    def is_done(self) -> bool: ...

    def step(self, tx: Transaction, rows: int) -> Self:
        """Copies some more, and gives the new state. This one stays, since a transaction may run again."""

    def finish(self, tx: Transaction, left_out: Set[str]) -> None:
        """Catches up with the parent, in the transaction that lands the fork."""


class Check(NamedTuple):
    """A feature's part in `artifacts check` and `repair`."""

    find: Callable[[Transaction, Repo], Mapping[str, Set[str]]]
    """Gives the names of what is wrong, each set under the words that describe it."""
    mend: Callable[[Transaction, Repo], None]


@dataclass(frozen=True, kw_only=True)
class Hooks:
    """What a feature declares to the kernel.

    Hooks that add rows run in the order of the features, and those that remove rows in reverse.
    """

    name: str
    tables: Sequence[str]

    landed: type[Landing] | Unaffected
    forked: Callable[[Transaction, Repo, Repo], None] | Unaffected
    checked: Check | Unaffected
    deleted: Callable[[Transaction, Grant, Repo], None] | Unaffected

    opening: Callable[[Path], None] | None = None
    """Prepares its files in one machine's state folder, before the catalog's readers attach them."""
    in_commits: CommitReader | None = None
    copied_ahead: type[RowCopy] | None = None
    renamed: Callable[[Transaction, Repo, Repo], None] | None = None
    removed: Callable[[Transaction, str, int], bool] | None = None
    """Removes up to so many rows of a deleted repo, and says whether there may be more."""
    collected: Callable[[Storage, str], Awaitable[None]] | None = None
    """Runs after a repo's unreachable objects have gone."""
    namespace_deleted: Callable[[Transaction, str], str | None] | None = None
    """Removes the feature's data of a deleted namespace. It may return a message for the caller."""
    overdue: Callable[[Transaction, int], Mapping[Hashable, str]] | None = None
    """Describes the removals that are due at a start or a jump of the clock, which are then held back."""
    clock_set: Callable[[Transaction, int], None] | None = None
    """Makes due the work that a clock which ran ahead has put off to the far future."""


class CommitReaders:
    """Finds every feature's entries in new commits."""

    def __init__(self, features: Sequence[Hooks], redact: Callable[[str], str]) -> None:
        self._readers, self._redact = defined(each.in_commits for each in features), redact

    def entries_of(self, commits: Sequence[LoggedCommit]) -> list[object]:
        return [entry for reader in self._readers for entry in reader.read(commits, self._redact)]

    async def gained(self, graph: Graph, tips: Sequence[str], known: Collection[str] = ()) -> list[object]:
        """Finds the entries of the commits that `tips` reach and `known` do not, parents first."""
        found: list[object] = []
        for reader in self._readers:
            async with aclosing(graph.mentioning(reader.marker, tips, known)) as gained:
                async for commits in gained:
                    found += await in_thread(reader.read, commits, self._redact)
        return found
