"""Committing runs: exactly once each, in the order in which they reach the catalog."""

from collections import OrderedDict
from collections.abc import Callable, Sequence
from typing import NamedTuple

from artifacts_server.core.auth.access import Destination
from artifacts_server.core.auth.grants import Grant
from artifacts_server.core.backend import Backend
from artifacts_server.core.write import commit_point
from artifacts_server.errors import UNTIL_MENDED_SECONDS, Conflict, TooLarge, pointing_at
from artifacts_server.git.objects import (
    FILE_MODE,
    ZERO_ID,
    Commit,
    Person,
    TreeEntry,
    build_commit,
    build_tree,
)
from artifacts_server.git.packs import PackedObject, SmallPack
from artifacts_server.git.refs import RefUpdate, name_to_text
from artifacts_server.memory.examples import records
from artifacts_server.memory.runs import run_rows
from artifacts_server.memory.runs.rendering import RenderedRun
from artifacts_server.memory.runs.run_files import CODE_FILES, RunFiles
from artifacts_server.storage.catalog import refs, runs
from artifacts_server.storage.catalog.examples import Example
from artifacts_server.storage.catalog.repos import Repo
from artifacts_server.storage.catalog.runs import Run
from artifacts_server.storage.catalog.transaction import Transaction
from artifacts_server.storage.object_reader import ObjectReader

# Each run rewrites the repo's root folder, which may be huge, and the catalog waits meanwhile.
MAX_TREE_BYTES_PER_BATCH = 32 << 20
REMEMBERED_ROOTS = 5000
REMEMBERED_ENTRIES = 16

_recent_roots: OrderedDict[str, dict[bytes, TreeEntry]] = OrderedDict()
"""The root folders of recent runs by commit id, which fixes them. Only the catalog's writer comes here."""


class Ingested(NamedTuple):
    run: Run
    is_new: bool
    example: Example | None


async def ingest(
    backend: Backend, destination: Destination, rendered: Sequence[RenderedRun], is_batch: bool
) -> list[Ingested]:
    """All or none. Commits are built inside the transaction, where the head cannot move."""

    def pointer(position: int) -> str:
        return f"/runs/{position}" if is_batch else ""

    address = destination.address
    for position, run in enumerate(rendered):
        if run.example:
            with pointing_at(f"{pointer(position)}/example/scope"):
                address.grant.require_examples(address.namespace, run.example.scope)
    blobs = [blob for run in rendered for blob in run.files.values()]

    def commit(tx: Transaction, repo: Repo) -> list[Ingested]:
        branch, outcomes = _Branch(tx, backend, address.grant, repo), []
        for position, run in enumerate(rendered):
            with pointing_at(pointer(position)):
                outcomes.append(branch.add(run))
        if branch.tip != branch.start:
            update = RefUpdate(repo.head, branch.start, branch.tip)
            if refused := commit_point.swap_refs(tx, repo, [update]):
                cause = f"the default branch {name_to_text(repo.head)} {refused[repo.head]}"
                raise Conflict(cause, retry_after=UNTIL_MENDED_SECONDS)
            pack = SmallPack.of(branch.objects if stored else [*branch.objects, *branch.blobs])
            commit_point.record(tx, backend, address.grant, repo, [update], [*stored, pack])
            branch.remember_root()
        for outcome in outcomes:
            if outcome.is_new:
                run_rows.announce(tx, address.grant, repo, outcome.run)
        return outcomes

    async with (
        commit_point.pack_if_large(backend, blobs) as large,
        commit_point.durable(backend, large) as stored,
    ):
        outcomes = await _write_giving_way(backend, destination, commit)
        if not any(outcome.is_new for outcome in outcomes):
            await commit_point.discard(backend, stored)
    return outcomes


async def _write_giving_way(
    backend: Backend, destination: Destination, work: Callable[[Transaction, Repo], list[Ingested]]
) -> list[Ingested]:
    """Lets whoever holds the repo's lock finish first, but keeps no turn, so that runs can share a sync.

    Otherwise a stream of runs could keep a slower change from ever finding the head where it left it.
    """

    def unless_locked(tx: Transaction) -> list[Ingested] | Repo:
        repo = destination.claim(tx, backend)
        return repo if backend.catalog.is_locked(tx, repo.id) else work(tx, repo)

    outcome = await backend.catalog.write(unless_locked)
    if not isinstance(outcome, Repo):
        return outcome
    async with backend.catalog.locks.hold(outcome.id):
        pass
    return await backend.catalog.write(lambda tx: work(tx, destination.claim(tx, backend)))


class _Branch:
    """The default branch, and the runs added to it so far in this transaction."""

    def __init__(self, tx: Transaction, backend: Backend, actor: Grant, repo: Repo) -> None:
        self._tx, self._backend, self._actor, self._repo = tx, backend, actor, repo
        self.start = self.tip = refs.target(tx, repo.id, repo.head)
        self.objects: list[PackedObject] = []
        self.blobs: list[PackedObject] = []
        self._entries: dict[bytes, TreeEntry] = {}
        self._tree_bytes = 0
        if self.start in _recent_roots:
            self._entries = _recent_roots.pop(self.start)
        elif self.start != ZERO_ID:
            with ObjectReader(tx, backend.packs, repo.id) as reader:
                self._entries = reader.tree(reader.commit(self.start).tree)

    def add(self, run: RenderedRun) -> Ingested:
        tx, repo, facts = self._tx, self._repo, run.facts
        run_rows.require_not_purged(tx, repo, facts.execution_id)
        earlier = runs.find(tx, repo.id, facts.execution_id, facts.status)
        if earlier and not self._is_retry(run, earlier):
            raise Conflict(
                f"execution {facts.execution_id} is already recorded as {facts.status} with other content, "
                f"in commit {earlier.sha}"
            )
        row = earlier or run_rows.add(tx, repo, self._commit(run), facts, run.digest)
        example = None
        if run.example:
            # A retry must neither mark its example again nor revive a deleted one.
            example = records.find(tx, repo, row.sha, run.example) if earlier else None
            if not example and not (earlier and earlier.digest):
                example = records.add(tx, self._actor, repo, row.sha, row, run.example)
        return Ingested(row, not earlier, example)

    def remember_root(self) -> None:
        if len(self._entries) <= REMEMBERED_ENTRIES:
            _recent_roots[self.tip] = self._entries
            if len(_recent_roots) > REMEMBERED_ROOTS:
                _recent_roots.popitem(last=False)

    def _is_retry(self, run: RenderedRun, earlier: Run) -> bool:
        if earlier.digest:
            return earlier.digest == run.digest
        # It was pushed, so only the commit is there to compare.
        with ObjectReader(self._tx, self._backend.packs, self._repo.id) as reader:
            files = RunFiles(reader, earlier.sha)
        return files.message == run.message and all(
            files.ids.get(name) == blob.id for name, blob in run.files.items()
        )

    def _commit(self, run: RenderedRun) -> str:
        self.blobs += [
            blob for name, blob in run.files.items() if self._entries.get(name) != (FILE_MODE, blob.id)
        ]
        for name in CODE_FILES.values():
            self._entries.pop(name, None)
        self._entries |= {name: TreeEntry(FILE_MODE, blob.id) for name, blob in run.files.items()}
        root = build_tree(self._entries)
        self._tree_bytes += len(root.body)
        if self.objects and self._tree_bytes > MAX_TREE_BYTES_PER_BATCH:
            raise TooLarge(
                "the repo's root folder has too many entries for so large a batch: send fewer runs at once"
            )
        tree = PackedObject.of(root)
        author = Person(b"codemode", b"codemode@codemode-git.local", run.facts.at // 1000)
        parents = [] if self.tip == ZERO_ID else [self.tip]
        commit = PackedObject.of(build_commit(Commit(tree.id, parents, author, author, run.message)))
        self.objects += [commit, tree]
        self.tip = commit.id
        return commit.id
