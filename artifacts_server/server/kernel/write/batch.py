"""The writes of one transaction: checked in memory, one after another, and saved table by table."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from artifacts_server.common.clock import now_ms
from artifacts_server.errors import Conflict
from artifacts_server.server.kernel import recording
from artifacts_server.server.kernel.auth.grants import Grant
from artifacts_server.server.kernel.catalog import packs, refs, repos
from artifacts_server.server.kernel.catalog.database import Catalog
from artifacts_server.server.kernel.catalog.packs import StoredPack
from artifacts_server.server.kernel.catalog.repos import Repo
from artifacts_server.server.kernel.catalog.transaction import Transaction
from artifacts_server.server.kernel.change import (
    Change,
    ObjectsGone,
    Outdated,
    RefsRefused,
    TakesTheLock,
    Unscreened,
    Write,
    new_repo,
)
from artifacts_server.server.kernel.git.refs import BRANCHES, RefUpdate, name_to_text
from artifacts_server.server.kernel.hooks import Hooks, defined
from artifacts_server.server.kernel.write import rules
from artifacts_server.server.kernel.write.loading import Known
from artifacts_server.server.kernel.write.quotas import Rates
from artifacts_server.server.kernel.write.staged import Loaded, Part, Staged

# Git opens every pack file, while small packs share a few, so a file brings compaction nearer.
FILE_PACK_WEIGHT = 10
# Guarding more refs than this would cost more than the catalog's lock does.
MOST_GUARDED_REFS = 250


class _Checked(NamedTuple):
    """A change that the rules allow."""

    change: Change
    grant: Grant
    repo: Repo | None
    pack_bytes: int
    lfs_bytes: int

    @property
    def counted_bytes(self) -> int:
        """The bytes that quotas count. A fork counts in full, since it keeps packs that its parent drops."""
        creation = self.change.creation
        return self.pack_bytes + self.lfs_bytes + (creation.repo.total_size if creation else 0)


class Batch:
    """The writes of one transaction. Each is checked against the state that the earlier ones leave."""

    def __init__(
        self,
        tx: Transaction,
        catalog: Catalog,
        rates: Rates,
        features: Sequence[Hooks],
        changes: Sequence[Change],
        max_repo_bytes: int,
    ) -> None:
        self._tx, self._catalog, self._max_repo_bytes, self._now = tx, catalog, max_repo_bytes, now_ms()
        self._landings = [landing(tx) for landing in defined(each.landed for each in features)]
        with tx.unguarded():
            self._known = known = Known(tx, catalog, rates, self._landings, changes)
        self._loaded = Loaded(
            {repo_id: dict(own) for repo_id, own in known.refs.items()}, dict(known.lfs), self._landings
        )
        self.changed: dict[str, Repo] = {}
        self._staged = Staged()
        self._refunds: list[tuple[str, Callable[[], None]]] = []
        self._parts: dict[str, Part] = {}
        """The parts by repo id. Only an optimistic transaction has any, and they hold what is staged."""

    # Checking.

    def add(self, write: Write) -> list[Repo]:
        """Checks and stages a write, and returns its repos as it leaves them. A refusal stages nothing."""
        found = [*map(self._known.repo_of, write)]
        if self._tx.is_optimistic and any(map(self._is_rare, write, found)):
            raise TakesTheLock
        checked = [*map(self._check, write, found)]
        if len(write) > 1 and len(ids := [repo.id for repo in found if repo]) > len(set(ids)):
            raise Conflict("two of those names have come to mean the same repo")
        grant, namespace = checked[0].grant, write[0].destination.address.namespace
        writes, size = sum(map(_writes_charged, write)), sum([each.counted_bytes for each in checked])
        if not write[0].rewrites:
            self._known.quotas.admit(grant, namespace, writes=writes, size=size, new_repos=found.count(None))
        landed = [*map(self._stage, checked)]
        if self._tx.is_optimistic:
            self._join_parts(landed)
        if writes and not write[0].rewrites:
            self._refunds.append((landed[0].id, partial(self._known.quotas.refund, grant, namespace, writes)))
        return landed

    def _is_rare(self, change: Change, repo: Repo | None) -> bool:
        """Says whether saving a change takes reads, or too many guards."""
        if change.lost or change.rewrites or len(change.updates) > MOST_GUARDED_REFS:
            return True
        return repo is not None and any(each.needs_lock(change, repo) for each in self._landings)

    def _join_parts(self, landed: Sequence[Repo]) -> None:
        if len(numbers := {self._parts[repo.id].number for repo in landed}) > 1:
            for part in self._parts.values():
                part.number = min(numbers) if part.number in numbers else part.number

    def has_lost(self, write: Write) -> bool:
        """Says, once the transaction has ended, whether a write has lost a race to another node.

        A refused write counts too, since a lost one may have caused the refusal.
        """
        if not self._tx.lost:
            return False
        parts = (self._parts.get(repo.id) for repo in map(self._known.repo_of, write) if repo)
        return any(part and part.number in self._tx.lost for part in parts)

    def _check(self, change: Change, repo: Repo | None) -> _Checked:
        address = change.destination.address
        grant = self._known.grants.confirm(address.grant)
        if change.creation:
            address.require_free(grant, repo)
        elif change.rewrites:
            address.still_covered(grant, repo, "admin")
        else:
            change.destination.require_writable(grant, repo)
        if repo:
            self._require_current(change, repo)
        if refusals := rules.ref_refusals(grant, repo, change, self._known.refs[repo.id] if repo else {}):
            raise RefsRefused(refusals)
        if repo:
            for landing in self._landings:
                landing.check(change, repo)
        if (change.packs or change.lfs) and change.purged_at != self._known.quotas.purged_at(
            address.namespace
        ):
            raise Unscreened
        if change.lfs_source and any(
            self._known.lfs.get((change.lfs_source, each.oid)) != each for each in change.lfs
        ):
            raise ObjectsGone
        pack_bytes, lfs_bytes = sum(map(packs.size_of, change.packs)), self._lfs_gained(change, repo)
        rules.require_room(repo.total_size if repo else 0, pack_bytes + lfs_bytes, self._max_repo_bytes)
        return _Checked(change, grant, repo, pack_bytes, lfs_bytes)

    def _lfs_gained(self, change: Change, repo: Repo | None) -> int:
        if not change.lfs:
            return 0
        return sum(
            [each.size for each in change.lfs if not repo or (repo.id, each.oid) not in self._known.lfs]
        )

    def _require_current(self, change: Change, repo: Repo) -> None:
        if change.yields and repo.id in self._known.locked:
            raise Outdated("another change to the repo is under way")
        if change.generation not in (None, repo.generation):
            raise ObjectsGone
        if change.runs_ref not in (None, repo.runs_ref) or change.version not in (None, repo.version):
            raise Outdated("the repo has changed meanwhile")

    # Staging.

    def _stage(self, checked: _Checked) -> Repo:
        change, grant, found, creation = checked.change, checked.grant, checked.repo, checked.change.creation
        repo = found or self._create(creation.repo if creation else new_repo(change.destination.address))
        staged = self._staged_for(grant, change, repo)
        if not found and not creation:
            staged.events.append(recording.with_state(grant, repo, "created"))
        self._count(staged, grant, repo, checked.counted_bytes, is_new=not found)
        repo = self._updated_repo(staged, checked, repo)
        if change.lfs:
            repo = self._stage_lfs(staged, checked, repo)
        self._known.repos[repo.id] = self.changed[repo.id] = repo
        staged.repos[repo.id] = staged.repos.get(repo.id, (found,))[0], repo
        staged.packs += [(repo.id, pack) for pack in change.packs]
        if change.may_stay_unreached:
            staged.displacing.add(repo.id)
        if creation:
            staged.events.append(recording.repo_created(grant, repo, creation.event, creation.details))
        self._stage_refs(staged, grant, change, repo)
        if change.lost:
            staged.lost.append((repo.id, change.lost))
        for landing in self._landings:
            staged.events += landing.stage(grant, change, repo)
        if creation and creation.token:
            staged.tokens.append(token := creation.token._replace(namespace=repo.namespace))
            staged.events.append(recording.token_created(grant, token))
        return repo

    def _staged_for(self, grant: Grant, change: Change, repo: Repo) -> Staged:
        if not self._tx.is_optimistic:
            return self._staged
        if not (part := self._parts.get(repo.id)):
            part = self._parts[repo.id] = Part(len(self._parts) + 1)
        part.changes.append((grant, change))
        return part.staged

    def _count(self, staged: Staged, grant: Grant, repo: Repo, size: int, is_new: bool) -> None:
        for maker in self._known.quotas.added(grant, repo.namespace, size, is_new):
            staged.makers.append((maker, repo.id))
        if size:
            staged.new_bytes[repo.namespace] += size
        if is_new:
            staged.new_repos[repo.namespace] += 1

    def _create(self, planned: Repo) -> Repo:
        namespace = self._known.quotas.spelling(planned.namespace)
        repo = planned._replace(namespace=namespace, created_at=self._now, updated_at=self._now)
        self._known.ids[repos.name_key(namespace, repo.name)] = repo.id
        return repo

    def _updated_repo(self, staged: Staged, checked: _Checked, repo: Repo) -> Repo:
        change, is_new = checked.change, not checked.repo
        is_a_fork = is_new and repo.family
        if change.rewrites or is_a_fork or not (change.updates or change.packs):
            return repo._replace(version=repo.version + 1)
        weight = sum([FILE_PACK_WEIGHT if isinstance(pack, StoredPack) else 1 for pack in change.packs])
        return repo._replace(
            # A run's branch is chosen so that the default branch stays free for other work.
            head=repo.head
            if change.runs_ref
            else self._head_after(staged, checked.grant, change, repo, is_new),
            updated_at=self._now,
            last_push_at=self._now,
            version=repo.version + 1,
            size=repo.size + checked.pack_bytes,
            new_packs=repo.new_packs + weight,
        )

    def _head_after(self, staged: Staged, grant: Grant, change: Change, repo: Repo, is_new: bool) -> bytes:
        """Picks the default branch. If a repo's first branches lack it, a clone would check nothing out."""
        branches = [each for each in change.updates if each.name.startswith(BRANCHES)]
        created = [each.name for each in branches if each.creates and not each.deletes]
        created = [name for name in created if name != BRANCHES + b"HEAD"]
        if (
            not created
            or repo.head in created
            or grant.ref_denial(repo, repo.head)
            or self._keeps_a_branch(staged, branches, repo, is_new)
        ):
            return repo.head
        return next(
            (name for name in (BRANCHES + b"main", BRANCHES + b"master") if name in created), created[0]
        )

    def _keeps_a_branch(self, staged: Staged, updates: Sequence[RefUpdate], repo: Repo, is_new: bool) -> bool:
        deleted = {each.name for each in updates if each.deletes}
        deleted |= {name for (owner, name), each in staged.moved.items() if owner == repo.id and each.deletes}
        names = {name for name in self._known.refs[repo.id] if name.startswith(BRANCHES)}
        if not is_new and names <= deleted:
            with self._tx.unguarded():
                names |= {ref.name for ref in refs.under(self._tx, repo.id, BRANCHES, limit=len(deleted) + 1)}
        return not names <= deleted

    def _stage_lfs(self, staged: Staged, checked: _Checked, repo: Repo) -> Repo:
        for each in checked.change.lfs:
            staged.lfs[repo.id, each.oid] = self._known.lfs.setdefault((repo.id, each.oid), each)
        return repo._replace(lfs_size=repo.lfs_size + checked.lfs_bytes)

    def _stage_refs(self, staged: Staged, grant: Grant, change: Change, repo: Repo) -> None:
        current, is_a_push = self._known.refs[repo.id], not (change.creation or change.rewrites)
        for update in change.updates:
            staged.moved[repo.id, update.name] = update
            if update.deletes:
                current.pop(update.name, None)
            else:
                current[update.name] = update.new
            if is_a_push and update.old != update.new:
                if change.lost or update.deletes or not (update.creates or update.name.startswith(BRANCHES)):
                    staged.displacing.add(repo.id)
                ref = name_to_text(update.name)
                staged.events.append(
                    recording.about(grant, repo, "pushed", ref=ref, before=update.old, after=update.new)
                )

    # Saving.

    def save(self) -> None:
        for repo_id, refund in self._refunds:
            self._tx.if_lost(self._parts[repo_id].number if self._parts else 0, refund)
        if not self._tx.is_optimistic:
            self._staged.save(self._tx, self._landings, self._now)
        for part in self._parts.values():
            part.save(self._tx, self._catalog, self._loaded, self._max_repo_bytes, self._now)


def _writes_charged(change: Change) -> int:
    """Counts what a change takes from a rate. Deleting is free, so that a writer can always clean up."""
    if not (change.creation or change.packs or change.lfs) and all(
        update.deletes for update in change.updates
    ):
        return 0
    return change.writes
