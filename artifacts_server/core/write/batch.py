"""The writes of one transaction: loaded at once, judged in memory, and saved table by table."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from functools import partial

from artifacts_server.common.clock import now_ms
from artifacts_server.core.auth.credentials import Confirmation
from artifacts_server.core.auth.grants import Grant
from artifacts_server.core.events import recording
from artifacts_server.core.write import rules
from artifacts_server.core.write.change import (
    Change,
    ObjectsGone,
    Outdated,
    RefsRefused,
    TakesTheLock,
    Write,
    new_repo,
)
from artifacts_server.core.write.parts import Loaded, Part
from artifacts_server.core.write.quotas import Quotas, Rates
from artifacts_server.core.write.staged import Staged, rolled_back
from artifacts_server.errors import Conflict
from artifacts_server.git.refs import BRANCHES, RefUpdate, name_to_text
from artifacts_server.storage.catalog import (
    expired_runs,
    lfs,
    packs,
    purges,
    refs,
    repos,
    runs,
    verdicts,
)
from artifacts_server.storage.catalog.database import Catalog
from artifacts_server.storage.catalog.expired_runs import RunKey
from artifacts_server.storage.catalog.lfs import LfsObject
from artifacts_server.storage.catalog.packs import StoredPack
from artifacts_server.storage.catalog.repos import Repo
from artifacts_server.storage.catalog.transaction import Transaction

# Git opens every pack file, while small packs share a few, so a file brings compaction nearer.
FILE_PACK_WEIGHT = 10


# Guarding more refs than this would cost more than the catalog's lock does.
MOST_GUARDED_REFS = 250


class Batch:
    """Each write is judged by the state that the earlier ones leave, as if each had its own transaction."""

    def __init__(
        self, tx: Transaction, catalog: Catalog, rates: Rates, changes: Sequence[Change], max_repo_bytes: int
    ) -> None:
        self._tx, self._catalog, self._max_repo_bytes, self._now = tx, catalog, max_repo_bytes, now_ms()
        self._refs: dict[str, dict[bytes, str]] = defaultdict(dict)
        self._executions: set[tuple[str, str, str]] = set()
        self._run_commits: set[tuple[str, str]] = set()
        self._purged: dict[tuple[str, str], set[str]] = {}
        self._expired: dict[RunKey, str] = {}
        self._judged: set[tuple[str, str]] = set()
        self._lfs: dict[tuple[str, str], LfsObject] = {}
        self._locked: set[Hashable] = set()
        with tx.unguarded():
            self._load(rates, changes)
        self._loaded = Loaded({repo_id: dict(own) for repo_id, own in self._refs.items()}, dict(self._lfs))
        self.changed: dict[str, Repo] = {}
        self._staged = Staged()
        self._refunds: list[tuple[str, Callable[[], None]]] = []
        self._parts: dict[str, Part] = {}
        """By repo id. Only an optimistic transaction has any, and then they hold what is staged."""

    # Loading.

    def _load(self, rates: Rates, changes: Sequence[Change]) -> None:
        """In one round trip, unless a name turns out to have a repo, or a repo to have lost objects."""
        tx = self._tx
        presumed = [(change.destination.repo, change) for change in changes if change.destination.repo]

        def load_all() -> None:
            self._grants = Confirmation(tx, (change.destination.address.grant for change in changes))
            self._load_repos(changes)
            self._quotas = Quotas(
                *(tx, rates, {change.destination.address.namespace for change in changes}),
                creators=[
                    change.destination.address.grant for change in changes if not change.destination.repo
                ],
            )
            self._load_contents(presumed)
            shared = {
                (change.lfs_source, each.oid)
                for change in changes
                if change.lfs_source
                for each in change.lfs
            }
            self._lfs |= lfs.among(tx, shared)

        tx.together(load_all)
        found = ((self._find(change), change.destination.repo, change) for change in changes)
        if late := [
            (repo, change)
            for repo, known, change in found
            if repo and (not known or _may_have_lost_runs(repo) != _may_have_lost_runs(known))
        ]:
            tx.together(lambda: self._load_contents(late))

    def _load_repos(self, changes: Sequence[Change]) -> None:
        known = {change.destination.repo.id for change in changes if change.destination.repo}
        named = [change.destination.address for change in changes if not change.destination.repo]
        found = repos.by_ids(self._tx, known) + repos.by_names(self._tx, {each[1:] for each in named})
        self._repos = {repo.id: repo for repo in found}
        self._ids: dict[Hashable, str] = {
            repos.name_key(repo.namespace, repo.name): repo.id for repo in found
        }

    def _load_contents(self, found: Sequence[tuple[Repo, Change]]) -> None:
        tx = self._tx
        ranges = {
            (repo.id, *span)
            for repo, change in found
            for update in change.updates
            for span in rules.ranges_to_load(update)
        }
        # If the default branch exists, a new branch need not look for others.
        ranges |= {
            (repo.id, repo.head, repo.head + b"\0")
            for repo, change in found
            if not change.runs_ref and any(update.creates for update in change.updates)
        }
        for repo_id, name, target in refs.in_ranges(tx, ranges):
            self._refs[repo_id][name] = target
        gained = [(repo, run) for repo, change in found for run in change.runs]
        self._executions.update(
            runs.first_of_each(
                tx, {(repo.id, run.execution_id, run.status) for repo, run in gained if run.digest}
            )
        )
        self._run_commits |= runs.commits_among(
            tx, {(repo.id, run.sha) for repo, run in gained if not run.digest}
        )
        doubtful = [
            (repo.id, run.execution_id, run.digest) for repo, run in gained if _may_have_lost_runs(repo)
        ]
        self._purged |= purges.kept_commits(tx, (key[:2] for key in doubtful))
        self._expired |= expired_runs.among(tx, doubtful)
        self._lfs |= lfs.among(tx, {(repo.id, each.oid) for repo, change in found for each in change.lfs})
        self._locked |= self._catalog.locked_among(tx, {repo.id for repo, change in found if change.yields})
        if tx.is_optimistic:
            self._judged.update(verdicts.of_executions(tx, rolled_back(gained)))

    def _lfs_gained(self, change: Change, repo: Repo | None) -> int:
        return sum([each.size for each in change.lfs if not repo or (repo.id, each.oid) not in self._lfs])

    def _bytes_counted(self, change: Change, repo: Repo | None) -> int:
        """A fork counts in full, since it keeps its packs when its parent lets go of them."""
        inherited = change.creation.repo.total_size if change.creation else 0
        return _size(change) + self._lfs_gained(change, repo) + inherited

    def _find(self, change: Change) -> Repo | None:
        destination = change.destination
        return self._repos.get(
            destination.repo.id if destination.repo else self._ids.get(destination.key, "")
        )

    # Judging.

    def add(self, write: Write) -> list[Repo]:
        """Returns the repos as the write leaves them. One that is refused leaves nothing behind."""
        found = [self._find(change) for change in write]
        if self._tx.is_optimistic and any(map(self._is_rare, write, found)):
            raise TakesTheLock
        grants = [self._judge(change, repo) for change, repo in zip(write, found, strict=True)]
        if len(write) > 1 and len(ids := [repo.id for repo in found if repo]) > len(set(ids)):
            raise Conflict("two of those names have come to mean the same repo")
        namespace, writes = write[0].destination.address.namespace, sum(map(_writes, write))
        if not write[0].rewrites:
            self._quotas.admit(
                *(grants[0], namespace),
                writes=writes,
                size=sum(map(self._bytes_counted, write, found)),
                new_repos=found.count(None),
            )
        landed = [self._stage(*each) for each in zip(grants, write, found, strict=True)]
        if self._tx.is_optimistic:
            self._join_parts(landed)
            self._refunds.append((landed[0].id, partial(self._quotas.refund, grants[0], namespace, writes)))
        return landed

    def _is_rare(self, change: Change, repo: Repo | None) -> bool:
        """Whether saving it takes reads, or too many guards."""
        if change.lost or change.rewrites or len(change.updates) > MOST_GUARDED_REFS:
            return True
        return repo is not None and not self._judged.isdisjoint(
            rolled_back([(repo, run) for run in change.runs])
        )

    def _join_parts(self, landed: Sequence[Repo]) -> None:
        if len(numbers := {self._parts[repo.id].number for repo in landed}) > 1:
            for part in self._parts.values():
                part.number = min(numbers) if part.number in numbers else part.number

    def has_lost(self, write: Write) -> bool:
        """Once the transaction has ended. A write that was refused may have been so because of a lost one."""
        parts = (self._parts.get(repo.id) for repo in map(self._find, write) if repo) if self._tx.lost else ()
        return any(part and part.number in self._tx.lost for part in parts)

    def _judge(self, change: Change, repo: Repo | None) -> Grant:
        address = change.destination.address
        grant = self._grants.of(address.grant)
        if change.creation:
            address.require_free(grant, repo)
        elif change.rewrites:
            address.still_covered(grant, repo, "admin")
        else:
            change.destination.require_writable(grant, repo)
        if repo:
            self._require_current(change, repo)
        if refusals := rules.ref_refusals(grant, repo, change, self._refs[repo.id] if repo else {}):
            raise RefsRefused(refusals)
        if repo:
            self._require_new_runs(change, repo)
        if change.lfs_source and any(
            self._lfs.get((change.lfs_source, each.oid)) != each for each in change.lfs
        ):
            raise ObjectsGone
        added = _size(change) + self._lfs_gained(change, repo)
        rules.require_room(repo.total_size if repo else 0, added, self._max_repo_bytes)
        return grant

    def _require_current(self, change: Change, repo: Repo) -> None:
        if change.yields and repo.id in self._locked:
            raise Outdated("another change to the repo is under way")
        if change.generation not in (None, repo.generation):
            raise ObjectsGone
        if change.runs_ref not in (None, repo.runs_ref) or change.version not in (None, repo.version):
            raise Outdated("the repo has changed meanwhile")

    def _require_new_runs(self, change: Change, repo: Repo) -> None:
        for run in change.runs:
            kept = self._purged.get((repo.id, run.execution_id))
            if run.digest:
                has_expired = (repo.id, run.execution_id, run.digest) in self._expired
                if kept or has_expired or (repo.id, run.execution_id, run.status) in self._executions:
                    raise Outdated(f"execution {run.execution_id} has been recorded meanwhile")
            elif kept and run.sha not in kept and (repo.id, run.sha) not in self._run_commits:
                advice = ": purge it from the source too" if change.merges else ": make a new clone"
                raise rules.purged(run.execution_id, advice)

    # Staging.

    def _stage(self, grant: Grant, change: Change, found: Repo | None) -> Repo:
        creation = change.creation
        repo = found or self._create(creation.repo if creation else new_repo(change.destination.address))
        staged = self._staged_for(grant, change, repo)
        if not found and not creation:
            staged.events.append(recording.with_state(grant, repo, "created"))
        self._count(staged, grant, repo, self._bytes_counted(change, found), is_new=not found)
        repo = self._after(staged, grant, change, repo, is_new=not found)
        if change.lfs:
            repo = self._stage_lfs(staged, change, repo)
        self._repos[repo.id] = self.changed[repo.id] = repo
        staged.repos[repo.id] = staged.repos.get(repo.id, (found,))[0], repo
        staged.packs += [(repo.id, pack) for pack in change.packs]
        if change.may_stay_unreached:
            staged.displacing.add(repo.id)
        if creation:
            staged.events.append(recording.repo_created(grant, repo, creation.event, creation.details))
        self._stage_refs(staged, grant, change, repo)
        self._stage_runs(staged, grant, change, repo)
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
        makers = self._quotas.added(grant, repo.namespace, size, is_new)
        staged.makers += [(maker, repo.id) for maker in makers]
        if size:
            staged.new_bytes[repo.namespace] += size
        if is_new:
            staged.new_repos[repo.namespace] += 1

    def _create(self, planned: Repo) -> Repo:
        namespace = self._quotas.spelling(planned.namespace)
        repo = planned._replace(namespace=namespace, created_at=self._now, updated_at=self._now)
        self._ids[repos.name_key(namespace, repo.name)] = repo.id
        return repo

    def _after(self, staged: Staged, grant: Grant, change: Change, repo: Repo, is_new: bool) -> Repo:
        is_a_fork = is_new and repo.family
        if change.rewrites or is_a_fork or not (change.updates or change.packs):
            return repo._replace(version=repo.version + 1)
        weight = sum(FILE_PACK_WEIGHT if isinstance(pack, StoredPack) else 1 for pack in change.packs)
        return repo._replace(
            head=self._head_after(staged, grant, change, repo, is_new),
            updated_at=self._now,
            last_push_at=self._now,
            version=repo.version + 1,
            size=repo.size + _size(change),
            new_packs=repo.new_packs + weight,
        )

    def _head_after(self, staged: Staged, grant: Grant, change: Change, repo: Repo, is_new: bool) -> bytes:
        """When a repo's first branches do not include its default, a clone would check nothing out."""
        branches = [each for each in change.updates if each.name.startswith(BRANCHES)]
        created = [each.name for each in branches if each.creates and not each.deletes]
        created = [name for name in created if name != BRANCHES + b"HEAD"]
        # A run's branch is chosen so that the default branch stays free for other work.
        if (
            change.runs_ref
            or not created
            or repo.head in created
            or grant.barrier(repo, repo.head)
            or self._keeps_a_branch(staged, branches, repo, is_new)
        ):
            return repo.head
        return next(
            (name for name in (BRANCHES + b"main", BRANCHES + b"master") if name in created), created[0]
        )

    def _keeps_a_branch(self, staged: Staged, updates: Sequence[RefUpdate], repo: Repo, is_new: bool) -> bool:
        deleted = {each.name for each in updates if each.deletes}
        deleted |= {name for (of, name), each in staged.moved.items() if of == repo.id and each.deletes}
        names = {name for name in self._refs[repo.id] if name.startswith(BRANCHES)}
        if not is_new and names <= deleted:
            with self._tx.unguarded():
                names |= {ref.name for ref in refs.under(self._tx, repo.id, BRANCHES, limit=len(deleted) + 1)}
        return not names <= deleted

    def _stage_lfs(self, staged: Staged, change: Change, repo: Repo) -> Repo:
        gained = self._lfs_gained(change, repo)
        for each in change.lfs:
            staged.lfs[repo.id, each.oid] = self._lfs.setdefault((repo.id, each.oid), each)
        return repo._replace(lfs_size=repo.lfs_size + gained)

    def _stage_refs(self, staged: Staged, grant: Grant, change: Change, repo: Repo) -> None:
        current, is_a_push = self._refs[repo.id], not (change.creation or change.rewrites)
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

    def _stage_runs(self, staged: Staged, grant: Grant, change: Change, repo: Repo) -> None:
        if change.lost:
            staged.lost.append((repo.id, change.lost))
        for run in change.runs:
            if (repo.id, run.sha) not in self._run_commits:
                self._run_commits.add((repo.id, run.sha))
                self._executions.add((repo.id, run.execution_id, run.status))
                staged.runs.append((repo, run))
                told = {"sha": run.sha, "executionId": run.execution_id, "status": run.status}
                staged.events.append(recording.about(grant, repo, "run.recorded", **told, intent=run.intent))
        for planned in change.examples:
            example = planned.row._replace(namespace=repo.namespace, repo_id=repo.id)
            staged.examples.append(planned._replace(row=example))
            if example.marked_scope:
                staged.events.append(recording.about_example(grant, repo, example, "example.marked"))

    # Saving.

    def save(self) -> None:
        if not self._tx.is_optimistic:
            self._staged.save(self._tx, self._now)
        for repo_id, refund in self._refunds:
            self._tx.if_lost(self._parts[repo_id].number, refund)
        for part in self._parts.values():
            part.save(self._tx, self._catalog, self._loaded, self._max_repo_bytes, self._now)


def _may_have_lost_runs(repo: Repo) -> bool:
    """Only a fork, or a repo that has lost objects. Most are spared the search for what was removed."""
    return bool(repo.generation or repo.family)


def _size(change: Change) -> int:
    return sum(map(packs.size_of, change.packs))


def _writes(change: Change) -> int:
    """What it takes from a rate. Deleting is free, so that a writer can always clean up."""
    if change.continues:
        return 0
    if not (change.creation or change.packs or change.lfs) and all(
        update.deletes for update in change.updates
    ):
        return 0
    return max(1, sum([bool(run.digest) for run in change.runs]))
