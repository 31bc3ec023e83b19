"""Committing runs: exactly once each, in the order in which they reach the catalog."""

from collections.abc import Sequence
from typing import NamedTuple

from artifacts_server.errors import Conflict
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
from artifacts_server.memory.rendering import CODE_FILES, RenderedRun
from artifacts_server.repos import commit_point
from artifacts_server.repos.access import Destination
from artifacts_server.repos.backend import Backend
from artifacts_server.storage.catalog import refs, runs
from artifacts_server.storage.catalog.database import Transaction
from artifacts_server.storage.catalog.packs import NewPack
from artifacts_server.storage.catalog.repos import Repo
from artifacts_server.storage.catalog.runs import Run
from artifacts_server.storage.object_reader import ObjectReader


class Ingested(NamedTuple):
    run: Run
    is_new: bool


class _AlreadyThere(Conflict):
    """Ends the transaction without keeping its pack."""

    def __init__(self, outcomes: list[Ingested]) -> None:
        super().__init__("every run was a retry")
        self.outcomes = outcomes


async def ingest(
    backend: Backend, destination: Destination, rendered: Sequence[RenderedRun]
) -> list[Ingested]:
    """All or none. Commits are built inside the transaction, where the head cannot move."""
    blobs = [blob for run in rendered for blob in run.files.values()]

    def commit(tx: Transaction, stored: list[NewPack]) -> list[Ingested]:
        repo = destination.claim(tx, backend)
        branch = _Branch(tx, backend, repo)
        outcomes = [_add(tx, repo, branch, run) for run in rendered]
        if branch.tip == branch.start:
            raise _AlreadyThere(outcomes)
        update = RefUpdate(repo.head, branch.start, branch.tip)
        if refused := commit_point.swap_refs(tx, repo, [update]):
            raise Conflict(f"the default branch {name_to_text(repo.head)} {refused[repo.head]}")
        pack = SmallPack.of(branch.objects if stored else [*branch.objects, *blobs])
        commit_point.record(tx, backend, repo, [update], [*stored, pack])
        return outcomes

    try:
        async with commit_point.pack_if_large(backend, blobs) as large:
            return await commit_point.commit(backend, large, commit)
    except _AlreadyThere as retry:
        return retry.outcomes


class _Branch:
    """The default branch, and the trees and commits added to it so far."""

    def __init__(self, tx: Transaction, backend: Backend, repo: Repo) -> None:
        self.start = self.tip = refs.target(tx, repo.id, repo.head)
        self.objects: list[PackedObject] = []
        self._entries: dict[bytes, TreeEntry] = {}
        if self.start != ZERO_ID:
            with ObjectReader(tx, backend.packs, repo.id) as reader:
                self._entries = reader.tree(reader.commit(self.start).tree)

    def append(self, run: RenderedRun) -> str:
        for name in CODE_FILES.values():
            self._entries.pop(name, None)
        self._entries |= {name: TreeEntry(FILE_MODE, blob.id) for name, blob in run.files.items()}
        tree = PackedObject.of(build_tree(self._entries))
        author = Person(b"codemode", b"codemode@codemode-git.local", run.at // 1000)
        parents = [] if self.tip == ZERO_ID else [self.tip]
        commit = PackedObject.of(build_commit(Commit(tree.id, parents, author, author, run.message)))
        self.objects += [commit, tree]
        self.tip = commit.id
        return commit.id


def _add(tx: Transaction, repo: Repo, branch: _Branch, run: RenderedRun) -> Ingested:
    if earlier := runs.find(tx, repo.id, run.execution_id, run.status):
        if earlier.digest != run.digest:
            raise Conflict(
                f"execution {run.execution_id} is already recorded as {run.status} with other content, "
                f"in commit {earlier.sha}"
            )
        return Ingested(earlier, is_new=False)
    row = Run(repo.id, branch.append(run), run.execution_id, run.status, run.subject, run.at, run.digest)
    runs.add(tx, row)
    return Ingested(row, is_new=True)
