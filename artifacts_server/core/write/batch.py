"""The writes of one transaction: loaded at once, judged in memory, and saved table by table."""

from collections import defaultdict
from collections.abc import Hashable, Sequence

from artifacts_server.common.clock import now_ms
from artifacts_server.core.auth.credentials import Confirmation
from artifacts_server.core.auth.grants import Grant
from artifacts_server.core.events import recording
from artifacts_server.core.write import rules
from artifacts_server.core.write.change import Change, ObjectsGone, Outdated, RefsRefused, Write, new_repo
from artifacts_server.core.write.quotas import Quotas, Rates
from artifacts_server.errors import Conflict
from artifacts_server.git.refs import BRANCHES, RefUpdate, name_to_text
from artifacts_server.storage.catalog import (
    displacements,
    events,
    examples,
    expired_runs,
    lfs,
    lineage,
    packs,
    purges,
    refs,
    repos,
    runs,
    tokens,
    verdicts,
)
from artifacts_server.storage.catalog.database import Catalog
from artifacts_server.storage.catalog.events import Event
from artifacts_server.storage.catalog.examples import NewExample
from artifacts_server.storage.catalog.lfs import LfsObject
from artifacts_server.storage.catalog.packs import NewPack, StoredPack
from artifacts_server.storage.catalog.repos import Repo
from artifacts_server.storage.catalog.runs import NewRun
from artifacts_server.storage.catalog.tokens import Token
from artifacts_server.storage.catalog.transaction import Transaction

# Git opens every pack file, while small packs share a few, so a file brings compaction nearer.
FILE_PACK_WEIGHT = 10


class Batch:
    """Each write is judged by the state that the earlier ones leave, as if each had its own transaction."""

    def __init__(
        self, tx: Transaction, catalog: Catalog, rates: Rates, changes: Sequence[Change], max_repo_bytes: int
    ) -> None:
        self._tx, self._max_repo_bytes, self._now = tx, max_repo_bytes, now_ms()
        self._grants = Confirmation(tx, (change.destination.address.grant for change in changes))
        self._load_repos(changes)
        self._quotas = Quotas(
            *(tx, rates, {change.destination.address.namespace for change in changes}),
            creators=[change.destination.address.grant for change in changes if not self._find(change)],
        )
        self._load_contents([(repo, change) for change in changes if (repo := self._find(change))])
        self._load_lfs(changes)
        self._locked = catalog.locked_among(
            tx, {repo.id for change in changes if change.yields and (repo := self._find(change))}
        )
        self.changed: dict[str, Repo] = {}
        self._created: list[Repo] = []
        self._moved: dict[tuple[str, bytes], RefUpdate] = {}
        self._new_packs: list[tuple[str, NewPack]] = []
        self._wanted_lfs: dict[tuple[str, str], LfsObject] = {}
        self._new_runs: list[tuple[Repo, NewRun]] = []
        self._new_examples: list[NewExample] = []
        self._new_tokens: list[Token] = []
        self._lost: list[tuple[str, Sequence[str]]] = []
        self._displacing: set[str] = set()
        self._events: list[Event] = []

    # Loading.

    def _load_repos(self, changes: Sequence[Change]) -> None:
        known = {change.destination.repo.id for change in changes if change.destination.repo}
        named = [change.destination.address for change in changes if not change.destination.repo]
        found = repos.by_ids(self._tx, known) + repos.by_names(self._tx, {each[1:] for each in named})
        self._repos = {repo.id: repo for repo in found}
        self._ids: dict[Hashable, str] = {
            (repo.namespace.lower(), repo.name.lower()): repo.id for repo in found
        }

    def _load_contents(self, found: Sequence[tuple[Repo, Change]]) -> None:
        tx = self._tx
        self._refs: dict[str, dict[bytes, str]] = defaultdict(dict)
        ranges = {
            (repo.id, *span)
            for repo, change in found
            for update in change.updates
            for span in rules.ranges_to_load(update)
        }
        for repo_id, name, target in refs.in_ranges(tx, ranges):
            self._refs[repo_id][name] = target
        gained = [(repo, run) for repo, change in found for run in change.runs]
        self._executions = set(
            runs.first_of_each(
                tx, {(repo.id, run.execution_id, run.status) for repo, run in gained if run.digest}
            )
        )
        self._run_commits = runs.commits_among(
            tx, {(repo.id, run.sha) for repo, run in gained if not run.digest}
        )
        # Only a fork, or a repo that has lost objects, can have had runs removed. Most are spared these.
        doubtful = [
            (repo.id, run.execution_id, run.digest) for repo, run in gained if repo.generation or repo.family
        ]
        self._purged = purges.kept_commits(tx, (key[:2] for key in doubtful))
        self._expired = expired_runs.among(tx, doubtful)

    def _load_lfs(self, changes: Sequence[Change]) -> None:
        keys = set()
        for change in changes:
            if change.lfs:
                owners = (change.lfs_source, repo.id if (repo := self._find(change)) else None)
                keys |= {(owner, each.oid) for owner in owners if owner for each in change.lfs}
        self._lfs = lfs.among(self._tx, keys)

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
        grants = [self._judge(change, repo) for change, repo in zip(write, found, strict=True)]
        if len(write) > 1 and len(ids := [repo.id for repo in found if repo]) > len(set(ids)):
            raise Conflict("two of those names have come to mean the same repo")
        if not write[0].rewrites:
            self._quotas.admit(
                *(grants[0], write[0].destination.address.namespace),
                writes=sum(map(_writes, write)),
                size=sum(map(self._bytes_counted, write, found)),
                new_repos=found.count(None),
            )
        return [self._stage(*each) for each in zip(grants, write, found, strict=True)]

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
                raise rules.purged(run.execution_id, ": make a new clone")

    # Staging.

    def _stage(self, grant: Grant, change: Change, found: Repo | None) -> Repo:
        creation = change.creation
        repo = found or self._create(creation.repo if creation else new_repo(change.destination.address))
        if not found and not creation:
            self._events.append(recording.with_state(grant, repo, "created"))
        repo = self._repos[repo.id] = self.changed[repo.id] = self._after(
            grant, change, repo, is_new=not found
        )
        self._quotas.added(
            grant, repo.namespace, self._bytes_counted(change, found), None if found else repo.id
        )
        if change.lfs:
            repo = self._repos[repo.id] = self.changed[repo.id] = self._stage_lfs(change, repo)
        self._new_packs += [(repo.id, pack) for pack in change.packs]
        if creation:
            self._events.append(recording.repo_created(grant, repo, creation.event, creation.details))
        self._stage_refs(grant, change, repo)
        self._stage_runs(grant, change, repo)
        if creation and creation.token:
            self._new_tokens.append(token := creation.token._replace(namespace=repo.namespace))
            self._events.append(recording.token_created(grant, token))
        return repo

    def _create(self, planned: Repo) -> Repo:
        namespace = self._quotas.spelling(planned.namespace)
        repo = planned._replace(namespace=namespace, created_at=self._now, updated_at=self._now)
        self._ids[namespace.lower(), repo.name.lower()] = repo.id
        self._created.append(repo)
        return repo

    def _after(self, grant: Grant, change: Change, repo: Repo, is_new: bool) -> Repo:
        is_a_fork = is_new and repo.family
        if change.rewrites or is_a_fork or not change.updates:
            return repo._replace(version=repo.version + 1)
        weight = sum(FILE_PACK_WEIGHT if isinstance(pack, StoredPack) else 1 for pack in change.packs)
        return repo._replace(
            head=self._head_after(grant, change, repo, is_new),
            updated_at=self._now,
            last_push_at=self._now,
            version=repo.version + 1,
            size=repo.size + _size(change),
            new_packs=repo.new_packs + weight,
        )

    def _head_after(self, grant: Grant, change: Change, repo: Repo, is_new: bool) -> bytes:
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
            or self._keeps_a_branch(branches, repo, is_new)
        ):
            return repo.head
        return next(
            (name for name in (BRANCHES + b"main", BRANCHES + b"master") if name in created), created[0]
        )

    def _keeps_a_branch(self, updates: Sequence[RefUpdate], repo: Repo, is_new: bool) -> bool:
        deleted = {each.name for each in updates if each.deletes}
        deleted |= {name for (of, name), each in self._moved.items() if of == repo.id and each.deletes}
        names = {name for name in self._refs[repo.id] if name.startswith(BRANCHES)}
        if not is_new and names <= deleted:
            names |= {ref.name for ref in refs.under(self._tx, repo.id, BRANCHES, limit=len(deleted) + 1)}
        return not names <= deleted

    def _stage_lfs(self, change: Change, repo: Repo) -> Repo:
        gained = self._lfs_gained(change, repo)
        for each in change.lfs:
            self._wanted_lfs[repo.id, each.oid] = self._lfs.setdefault((repo.id, each.oid), each)
        if not change.updates:  # No commit may ever point at them.
            self._displacing.add(repo.id)
        return repo._replace(lfs_size=repo.lfs_size + gained)

    def _stage_refs(self, grant: Grant, change: Change, repo: Repo) -> None:
        current, is_a_push = self._refs[repo.id], not (change.creation or change.rewrites)
        for update in change.updates:
            self._moved[repo.id, update.name] = update
            if update.deletes:
                current.pop(update.name, None)
            else:
                current[update.name] = update.new
            if is_a_push and update.old != update.new:
                if change.lost or update.deletes or not (update.creates or update.name.startswith(BRANCHES)):
                    self._displacing.add(repo.id)
                ref = name_to_text(update.name)
                self._events.append(
                    recording.about(grant, repo, "pushed", ref=ref, before=update.old, after=update.new)
                )

    def _stage_runs(self, grant: Grant, change: Change, repo: Repo) -> None:
        if change.lost:
            self._lost.append((repo.id, change.lost))
        for run in change.runs:
            if (repo.id, run.sha) not in self._run_commits:
                self._run_commits.add((repo.id, run.sha))
                self._executions.add((repo.id, run.execution_id, run.status))
                self._new_runs.append((repo, run))
                told = {"sha": run.sha, "executionId": run.execution_id, "status": run.status}
                self._events.append(recording.about(grant, repo, "run.recorded", **told, intent=run.intent))
        for planned in change.examples:
            example = planned.row._replace(namespace=repo.namespace, repo_id=repo.id)
            self._new_examples.append(planned._replace(row=example))
            if example.marked_scope:
                self._events.append(recording.about_example(grant, repo, example, "example.marked"))

    # Saving.

    def save(self) -> None:
        tx = self._tx
        self._quotas.save(tx, self._now)
        repos.save_contents(tx, self.changed.values())
        tokens.bind_waiting(tx, self._created)
        tokens.add(tx, self._new_tokens)
        refs.save(tx, self._moved)
        displacements.note(tx, self._displacing, self._now)
        packs.add(tx, self._new_packs)
        lfs.add(tx, self._wanted_lfs, self._now)
        for repo_id, lost in self._lost:
            remove_runs(tx, repo_id, lost)
        add_runs(tx, self._new_runs)
        examples.add(tx, self._new_examples)
        events.add(tx, self._events)


def add_runs(tx: Transaction, new: Sequence[tuple[Repo, NewRun]]) -> None:
    runs.add(tx, new, now_ms())
    lineage.add(tx, new)
    rolled_back = [(repo.id, run.execution_id) for repo, run in new if run.status == "rolled_back"]
    examples.note_changed_runs(tx, rolled_back)
    verdicts.spread(tx, rolled_back)


def remove_runs(tx: Transaction, repo_id: str, commits: Sequence[str]) -> None:
    examples.remove_of_commits(tx, repo_id, commits)
    runs.remove_commits(tx, repo_id, commits)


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
