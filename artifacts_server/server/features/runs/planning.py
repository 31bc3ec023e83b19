"""Planning runs onto the tips of their branches: their commits, their rows, and which are retries."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from artifacts_server.errors import Conflict, TooLarge, pointing_at
from artifacts_server.server.features.examples import records
from artifacts_server.server.features.examples.sql.examples import NewExample
from artifacts_server.server.features.forgetting import purges
from artifacts_server.server.features.runs.rendering import RenderedRun
from artifacts_server.server.features.runs.run_files import RunFiles
from artifacts_server.server.features.runs.sql import expired_runs, runs
from artifacts_server.server.features.runs.sql.runs import NewRun, Run
from artifacts_server.server.features.runs.tips import Tip, Tips
from artifacts_server.server.kernel.auth.access import Destination
from artifacts_server.server.kernel.catalog.transaction import Transaction
from artifacts_server.server.kernel.git.objects import ZERO_ID, Commit, Person, build_commit
from artifacts_server.server.kernel.git.packs import PackedObject
from artifacts_server.server.kernel.git.refs import BRANCHES, name_to_text
from artifacts_server.server.kernel.storage.object_reader import ObjectReader
from artifacts_server.wire.run_context import CONTEXT_TRAILER

# Each run has its own copy of the repo's root folder, which may be huge.
MAX_TREE_BYTES_PER_REQUEST = 32 << 20

_CONTEXT_LINE = re.compile(rb"(?m)^%s: .*\n" % CONTEXT_TRAILER.encode())
_EXPIRED = "A run was recorded earlier and has since been trimmed or has expired, so it was not stored again"


class Recorded(NamedTuple):
    """What became of one run that was sent."""

    execution_id: str
    sha: str
    is_new: bool
    example_id: str | None
    messages: Sequence[str] = ()


@dataclass
class Request:
    """Runs that are recorded together, or not at all."""

    destination: Destination
    runs: Sequence[RenderedRun]
    is_batch: bool
    continues: bool = False
    """Whether they are part of a write that a rate has counted already."""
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
        self._expired = expired_runs.among(
            tx,
            {(repo_id, run.facts.execution_id, run.facts.digest) for each in requests for run in each.runs},
        )

    def expired_commit(self, run: RenderedRun) -> str | None:
        return self._expired.get((self._repo_id, run.facts.execution_id, run.facts.digest))

    def earlier(self, run: RenderedRun) -> Run | None:
        """Finds the row of which `run` is a retry. Raises if the run was purged, or clashes with that row."""
        facts = run.facts
        if (self._repo_id, facts.execution_id) in self._purged:
            raise purges.refusal(facts.execution_id)
        row = self._rows.get((self._repo_id, facts.execution_id, facts.status))
        if row and not self._is_retry(run, row):
            raise _clash(facts, row.sha)
        return row

    def _is_retry(self, run: RenderedRun, row: Run) -> bool:
        if row.digest == run.facts.digest:
            return True
        return (not row.digest or run.record.sha == row.sha) and self._has_same_commit(run, row)

    def _has_same_commit(self, run: RenderedRun, pushed: Run) -> bool:
        files = RunFiles(self._reader, pushed.sha)
        messages = (run.message, _CONTEXT_LINE.sub(b"", run.message, count=1))
        return files.message in messages and all(
            files.ids.get(name) == blob.id for name, blob in run.files.items()
        )

    def example_id(self, run: RenderedRun, row: Run) -> str | None:
        found = run.example and records.find(self._tx, self._repo_id, row.sha, run.example)
        return found.id if found else None


@dataclass
class Plan:
    """The commits and rows of one request, planned on top of `before`."""

    request: Request
    before: Tips
    after: Tips
    moved: dict[bytes, str] = field(default_factory=dict)
    """The commit that each of its branches ends at."""
    recorded: list[Recorded] = field(default_factory=list)
    objects: list[PackedObject] = field(default_factory=list)
    runs: list[NewRun] = field(default_factory=list)
    examples: list[NewExample] = field(default_factory=list)
    offers: dict[int, Run] = field(default_factory=dict)
    """By position, the runs that were pushed earlier, and whose examples only now arrive."""


def plan(request: Request, tips: Tips, history: History | None) -> Plan:
    """Plans a request's runs. With no `history` it takes each to be new, which the commit point checks."""
    planned = Plan(request, tips, tips)
    firsts: dict[tuple[str, str], int] = {}
    for position, run in enumerate(request.runs):
        with pointing_at(request.pointer(position)):
            first = firsts.setdefault((run.facts.execution_id, run.facts.status), position)
            if history and (row := history.earlier(run)):
                example_id = history.example_id(run, row)
                planned.recorded.append(Recorded(row.execution_id, row.sha, False, example_id))
                # A retry must neither mark its example again nor revive a deleted one.
                if run.example and not example_id and not row.digest:
                    planned.offers[position] = row
            elif history and (sha := history.expired_commit(run)):
                planned.recorded.append(Recorded(run.facts.execution_id, sha, False, None, [_EXPIRED]))
            elif first == position:
                _add_commit(planned, run)
            elif request.runs[first].facts.digest == run.facts.digest:
                planned.recorded.append(planned.recorded[first]._replace(is_new=False))
            else:
                raise _clash(run.facts, planned.recorded[first].sha)
    return planned


def _add_commit(planned: Plan, run: RenderedRun) -> None:
    ref = run.ref or planned.after.runs_ref
    tip = planned.after.tip_at(ref)
    if planned.runs and (len(planned.runs) + 1) * tip.size > MAX_TREE_BYTES_PER_REQUEST:
        raise TooLarge(
            "the repo's root folder has too many entries for so large a batch: send fewer runs at once"
        )
    tree = PackedObject.from_object(tip.root_with(run.files))
    author = Person(b"codemode", b"codemode@codemode-git.local", run.facts.at // 1000)
    parents = [] if tip.commit == ZERO_ID else [tip.commit]
    commit = PackedObject.from_object(build_commit(Commit(tree.id, parents, author, author, run.message)))
    planned.objects += [commit, tree, *[blob for blob in run.files.values() if blob.id not in tip.blobs]]
    blobs = tuple([blob.id for blob in run.files.values()])
    planned.after, planned.moved[ref] = planned.after.moved(ref, Tip(commit.id, tip.others, blobs)), commit.id
    branch = None if not run.ref and ref == planned.after.head else name_to_text(ref.removeprefix(BRANCHES))
    planned.runs.append(row := run.facts._replace(sha=commit.id, branch=branch))
    example_id = None
    if run.example:
        planned.examples.append(
            records.new(planned.request.destination.address.grant, row.sha, row, run.example)
        )
        example_id = planned.examples[-1].row.id
    planned.recorded.append(
        Recorded(
            row.execution_id, commit.id, True, example_id, [*_overwritten(run, tip)] if tip.foreign else ()
        )
    )


def _overwritten(run: RenderedRun, tip: Tip) -> Iterator[str]:
    """Yields a warning for each file that the run replaces or deletes, though no run wrote it."""
    for name, oid in tip.foreign.items():
        if (blob := run.files.get(name)) is None or blob.id != oid:
            yield (
                f"A run {'replaced' if blob else 'deleted'} {name.decode()}, which no run wrote. Commit "
                f"{tip.commit[:12]} still has it. To keep runs apart from a project's files, give each a "
                "`branch`, or set the repo's `runs_branch`"
            )


def _clash(run: NewRun, sha: str) -> Conflict:
    return Conflict(
        f"execution {run.execution_id} is already recorded as {run.status} with other content, "
        f"in commit {sha}"
    )
