"""The rows that checked writes add, saved with one statement for each table."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from artifacts_server.server.kernel.auth.grants import Grant
from artifacts_server.server.kernel.catalog import (
    displacements,
    events,
    guards,
    lfs,
    namespaces,
    packs,
    refs,
    repos,
    tokens,
)
from artifacts_server.server.kernel.catalog.database import Catalog
from artifacts_server.server.kernel.catalog.events import Event
from artifacts_server.server.kernel.catalog.lfs import LfsObject
from artifacts_server.server.kernel.catalog.packs import NewPack
from artifacts_server.server.kernel.catalog.repos import Repo
from artifacts_server.server.kernel.catalog.tokens import Token
from artifacts_server.server.kernel.catalog.transaction import Transaction
from artifacts_server.server.kernel.change import Change
from artifacts_server.server.kernel.git.refs import RefUpdate
from artifacts_server.server.kernel.hooks import Landing
from artifacts_server.server.kernel.write import rules


class Staged:
    def __init__(self) -> None:
        self.repos: dict[str, tuple[Repo | None, Repo]] = {}
        """Each repo as it was loaded (None if it is new), and as it is to be."""
        self.new_repos: Counter[str] = Counter()
        self.new_bytes: Counter[str] = Counter()
        """The bytes that each namespace gains. `new_repos` is keyed by namespace too."""
        self.makers: list[tuple[str, str]] = []
        self.moved: dict[tuple[str, bytes], RefUpdate] = {}
        self.packs: list[tuple[str, NewPack]] = []
        self.lfs: dict[tuple[str, str], LfsObject] = {}
        self.tokens: list[Token] = []
        self.lost: list[tuple[str, Sequence[str]]] = []
        self.displacing: set[str] = set()
        self.events: list[Event] = []

    def save(self, tx: Transaction, landings: Sequence[Landing], now: int) -> None:
        repos.save_contents(tx, self.repos.values())
        repos.add_makers(tx, self.makers)
        tokens.bind_waiting(tx, [repo for before, repo in self.repos.values() if not before])
        tokens.add(tx, self.tokens)
        refs.save(tx, self.moved)
        # Collection keeps a former tip by its event's time. An earlier time here would have it look too soon,
        # find nothing to remove, and never look again.
        displacements.note(tx, self.displacing, max([now, *(event.at for event in self.events)]))
        packs.add(tx, self.packs)
        lfs.add(tx, self.lfs, now)
        for repo_id, lost in self.lost:
            for landing in reversed(landings):
                landing.lose(repo_id, lost)
        for landing in landings:
            landing.save(self.repos)
        events.add(tx, self.events)
        namespaces.count_use(tx, self.new_repos, self.new_bytes, now)


class Loaded(NamedTuple):
    """The rows as the batch read them, before any of its writes."""

    refs: Mapping[str, Mapping[bytes, str]]
    lfs: Mapping[tuple[str, str], LfsObject]
    landings: Sequence[Landing]


class Part:
    """One repo's accepted changes in an optimistic transaction, which are saved with their guards."""

    def __init__(self, number: int) -> None:
        self.number = number
        """The part's number. The repos of one write share it, so that all of them land or none."""
        self.staged = Staged()
        self.changes: list[tuple[Grant, Change]] = []

    def save(self, tx: Transaction, catalog: Catalog, loaded: Loaded, max_repo_bytes: int, now: int) -> None:
        staged = self.staged
        [(before, after)] = staged.repos.values()
        tx.lock(after.id if before else repos.name_key(after.namespace, after.name))
        with tx.part(self.number):
            guards.tokens_stand(
                tx, {grant.token_id: grant.repo_id for grant, _ in self.changes if grant.namespace}
            )
            if before:
                self._guard_repo(tx, catalog, before, after, max_repo_bytes)
                self._guard_contents(tx, before, loaded)
            else:
                guards.name_is_free(tx, after)
            owned = {
                (owner, each.oid)
                for _, change in self.changes
                for each in change.lfs
                for owner in (after.id, change.lfs_source)
                if owner
            }
            guards.lfs_is_unchanged(
                tx, {key: loaded.lfs[key].file if key in loaded.lfs else "" for key in owned}
            )
            staged.save(tx, loaded.landings, now)
            limits = {} if before else {each.owner: each.max_repos for each in self.changes[0][0].limits}
            guards.quotas_hold(
                tx,
                after.namespace,
                grows=bool(staged.new_bytes),
                gains_repos=not before,
                makers={owner: most for owner, most in limits.items() if most is not None},
            )

    def _guard_repo(
        self, tx: Transaction, catalog: Catalog, before: Repo, after: Repo, max_repo_bytes: int
    ) -> None:
        added = after.total_size - before.total_size
        guards.repo_is_unchanged(
            tx,
            before,
            exactly=before.head != after.head
            or any(change.version is not None for _, change in self.changes),
            largest=max_repo_bytes - added if added else 1 << 62,
        )
        if any(change.yields for _, change in self.changes):
            catalog.require_unlocked(tx, before.id)

    def _guard_contents(self, tx: Transaction, repo: Repo, loaded: Loaded) -> None:
        spans = {
            span
            for _, change in self.changes
            for each in change.updates
            for span in rules.ranges_to_load(each)
        }
        known = sorted(loaded.refs.get(repo.id, {}).items())
        targets = {
            span: "".join([target for name, target in known if span[0] <= name < span[1]]) for span in spans
        }
        guards.refs_are_unchanged(tx, repo.id, targets)
        for landing in loaded.landings:
            landing.guard(repo.id)
