"""Planning runs onto the tip of a default branch: their commits, their rows, and which are retries."""

from bisect import bisect_left
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from artifacts_server.core.auth.access import Destination
from artifacts_server.core.write import rules
from artifacts_server.errors import Conflict, TooLarge, pointing_at
from artifacts_server.git.objects import (
    ZERO_ID,
    Commit,
    GitObject,
    Kind,
    Person,
    TreeEntry,
    build_commit,
    build_tree,
)
from artifacts_server.git.packs import PackedObject
from artifacts_server.git.refs import DEFAULT_HEAD
from artifacts_server.memory.examples import records
from artifacts_server.memory.runs.rendering import RenderedRun
from artifacts_server.memory.runs.run_files import CALLS_FILE, CODE_FILES, RESULT_FILE, RunFiles
from artifacts_server.storage.catalog import purges, runs
from artifacts_server.storage.catalog.examples import NewExample
from artifacts_server.storage.catalog.runs import NewRun, Run
from artifacts_server.storage.catalog.transaction import Transaction
from artifacts_server.storage.object_reader import ObjectReader

# Each run has its own copy of the repo's root folder, which may be huge.
MAX_TREE_BYTES_PER_REQUEST = 32 << 20

_OWN_FILES = sorted([CALLS_FILE, RESULT_FILE, *CODE_FILES.values()])


class Tip(NamedTuple):
    """All that a run needs to know of its repo."""

    head: bytes = DEFAULT_HEAD
    commit: str = ZERO_ID
    others: tuple[bytes, ...] = (b"",) * (len(_OWN_FILES) + 1)
    """The root's other entries as git stores them: those before each of a run's files, and the rest."""
    blobs: tuple[str, ...] = ()
    """The ids of its run files, which need not be stored again."""

    @classmethod
    def of(cls, head: bytes, commit: str, root: Mapping[bytes, TreeEntry]) -> "Tip":
        parts: list[dict[bytes, TreeEntry]] = [{} for _ in range(len(_OWN_FILES) + 1)]
        for name, entry in root.items():
            if name not in _OWN_FILES:
                parts[bisect_left(_OWN_FILES, name + b"/" if entry.is_folder else name)][name] = entry
        blobs = tuple(root[name].id for name in _OWN_FILES if name in root and root[name].is_blob)
        return cls(head, commit, tuple(build_tree(part).body for part in parts), blobs)

    @property
    def size(self) -> int:
        return sum(map(len, self.others))

    def root_with(self, files: Mapping[bytes, PackedObject]) -> GitObject:
        pieces = [self.others[0]]
        for position, name in enumerate(_OWN_FILES, 1):
            if blob := files.get(name):
                pieces.append(b"100644 %s\0%s" % (name, bytes.fromhex(blob.id)))
            pieces.append(self.others[position])
        return GitObject(Kind.TREE, b"".join(pieces))


class Recorded(NamedTuple):
    sha: str
    is_new: bool
    example_id: str | None


@dataclass
class Request:
    """Runs that are recorded together, or not at all."""

    destination: Destination
    runs: Sequence[RenderedRun]
    is_batch: bool
    outcome: list[Recorded] | Exception | None = None

    def pointer(self, position: int) -> str:
        return f"/runs/{position}" if self.is_batch else ""


class History:
    """What a repo already holds of some requests' executions."""

    def __init__(
        self, tx: Transaction, reader: ObjectReader, repo_id: str, requests: Sequence[Request]
    ) -> None:
        self._tx, self._reader, self._repo_id = tx, reader, repo_id
        sent = {(repo_id, run.facts.execution_id, run.facts.status) for each in requests for run in each.runs}
        self._rows = runs.first_of_each(tx, sent)
        self._purged = purges.kept_commits(tx, (key[:2] for key in sent))

    def earlier(self, run: RenderedRun) -> Run | None:
        """The row of which `run` is a retry."""
        facts = run.facts
        if (self._repo_id, facts.execution_id) in self._purged:
            raise rules.purged(facts.execution_id)
        row = self._rows.get((self._repo_id, facts.execution_id, facts.status))
        if row and not (row.digest == facts.digest if row.digest else self._has_same_commit(run, row)):
            raise _clash(facts, row.sha)
        return row

    def _has_same_commit(self, run: RenderedRun, pushed: Run) -> bool:
        files = RunFiles(self._reader, pushed.sha)
        return files.message == run.message and all(
            files.ids.get(name) == blob.id for name, blob in run.files.items()
        )

    def example_id(self, run: RenderedRun, row: Run) -> str | None:
        found = run.example and records.find(self._tx, self._repo_id, row.sha, run.example)
        return found.id if found else None


@dataclass
class Plan:
    """One request on top of `before`."""

    request: Request
    before: Tip
    after: Tip
    recorded: list[Recorded] = field(default_factory=list)
    objects: list[PackedObject] = field(default_factory=list)
    runs: list[NewRun] = field(default_factory=list)
    examples: list[NewExample] = field(default_factory=list)
    offers: dict[int, Run] = field(default_factory=dict)
    """By position, the runs that were pushed earlier, and whose examples only now arrive."""


def plan(request: Request, tip: Tip, history: History | None) -> Plan:
    """With no `history`, every run is taken to be new. The commit point checks that."""
    planned = Plan(request, tip, tip)
    firsts: dict[tuple[str, str], int] = {}
    for position, run in enumerate(request.runs):
        with pointing_at(request.pointer(position)):
            first = firsts.setdefault((run.facts.execution_id, run.facts.status), position)
            if history and (row := history.earlier(run)):
                planned.recorded.append(Recorded(row.sha, False, example_id := history.example_id(run, row)))
                # A retry must neither mark its example again nor revive a deleted one.
                if run.example and not example_id and not row.digest:
                    planned.offers[position] = row
            elif first == position:
                _add_commit(planned, run)
            elif request.runs[first].facts.digest == run.facts.digest:
                planned.recorded.append(planned.recorded[first]._replace(is_new=False))
            else:
                raise _clash(run.facts, planned.recorded[first].sha)
    return planned


def _add_commit(planned: Plan, run: RenderedRun) -> None:
    tip = planned.after
    if planned.runs and (len(planned.runs) + 1) * tip.size > MAX_TREE_BYTES_PER_REQUEST:
        raise TooLarge(
            "the repo's root folder has too many entries for so large a batch: send fewer runs at once"
        )
    tree = PackedObject.of(tip.root_with(run.files))
    author = Person(b"codemode", b"codemode@codemode-git.local", run.facts.at // 1000)
    parents = [] if tip.commit == ZERO_ID else [tip.commit]
    commit = PackedObject.of(build_commit(Commit(tree.id, parents, author, author, run.message)))
    planned.objects += [commit, tree, *[blob for blob in run.files.values() if blob.id not in tip.blobs]]
    planned.after = Tip(tip.head, commit.id, tip.others, tuple([blob.id for blob in run.files.values()]))
    planned.runs.append(row := NewRun(commit.id, *run.facts[1:]))
    example_id = None
    if run.example:
        planned.examples.append(
            records.new(planned.request.destination.address.grant, row.sha, row, run.example)
        )
        example_id = planned.examples[-1].row.id
    planned.recorded.append(Recorded(commit.id, True, example_id))


def _clash(run: NewRun, sha: str) -> Conflict:
    return Conflict(
        f"execution {run.execution_id} is already recorded as {run.status} with other content, "
        f"in commit {sha}"
    )
