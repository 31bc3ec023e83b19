"""In a cluster, a batch is judged with no lock. Each repo's writes are then a part that may be lost alone."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from artifacts_server.server.kernel.auth.grants import Grant
from artifacts_server.server.kernel.catalog import guards, repos
from artifacts_server.server.kernel.catalog.database import Catalog
from artifacts_server.server.kernel.catalog.lfs import LfsObject
from artifacts_server.server.kernel.catalog.repos import Repo
from artifacts_server.server.kernel.catalog.transaction import Transaction
from artifacts_server.server.kernel.hooks import Landing
from artifacts_server.server.kernel.write import rules
from artifacts_server.server.kernel.write.change import Change
from artifacts_server.server.kernel.write.staged import Staged


class Loaded(NamedTuple):
    """As the batch read it, before any of its writes."""

    refs: Mapping[str, Mapping[bytes, str]]
    lfs: Mapping[tuple[str, str], LfsObject]
    landings: Sequence[Landing]


class Part:
    """One repo's accepted changes."""

    def __init__(self, number: int) -> None:
        self.number = number
        """Shared by the repos of a write that lands in several, or in none."""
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
                *(tx, after.namespace),
                grows=bool(staged.new_bytes),
                gains_repos=not before,
                makers={owner: most for owner, most in limits.items() if most is not None},
            )

    def _guard_repo(
        self, tx: Transaction, catalog: Catalog, before: Repo, after: Repo, max_repo_bytes: int
    ) -> None:
        added = after.total_size - before.total_size
        guards.repo_is_unchanged(
            *(tx, before),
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
