"""Bringing a workspace's runs along with a merge, and their verdicts and examples with them.

Runs that the merged history lacks are recorded again, as a pushed export would be. Each step can be repeated,
so merging again finishes what a crash or a quota cut short.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache, partial
from typing import NamedTuple

from pydantic import ValidationError

from artifacts_server.errors import Refusal
from artifacts_server.server.features.declaration import Feature, Merged
from artifacts_server.server.features.examples.sql import examples
from artifacts_server.server.features.forgetting import purges
from artifacts_server.server.features.merges import handovers
from artifacts_server.server.features.merges.handovers import Copy
from artifacts_server.server.features.merges.merges import Landed
from artifacts_server.server.features.runs import history, rendering
from artifacts_server.server.features.runs.details import Tagging
from artifacts_server.server.features.runs.ingest import Ingest
from artifacts_server.server.features.runs.queries import Tell
from artifacts_server.server.features.runs.rendering import RenderedRun
from artifacts_server.server.features.runs.sql import expired_runs, runs
from artifacts_server.server.features.runs.sql.runs import Run
from artifacts_server.server.kernel.auth.access import Address, Destination
from artifacts_server.server.kernel.catalog import repos
from artifacts_server.server.kernel.catalog.repos import Repo, Selection
from artifacts_server.server.kernel.catalog.transaction import Transaction, batches
from artifacts_server.server.kernel.git.refs import BRANCHES
from artifacts_server.server.kernel.hooks import defined
from artifacts_server.server.kernel.redaction.redactor import Redactor
from artifacts_server.server.kernel.settings import Settings
from artifacts_server.server.kernel.storage.object_reader import ObjectReader
from artifacts_server.server.kernel.storage.opening import Storage
from artifacts_server.wire.run_records import record_of
from artifacts_server.wire.runs import RunRecord

SIDE_BRANCH = "merged-runs"
RUNS_AT_ONCE = 100
BYTES_AT_ONCE = 8 << 20


class _Page(NamedTuple):
    rendered: list[tuple[Run, RenderedRun]]
    last_seq: int | None
    """The `seq` to go on from, or None after the last page."""
    unfit: int
    """How many runs cannot be recorded in the target."""


class Workspaces:
    """The step after a merge that brings the source's runs, verdicts and examples to the target."""

    def __init__(
        self,
        storage: Storage,
        settings: Settings,
        redactor: Redactor,
        ingest: Ingest,
        tagging: Tagging,
        features: Sequence[Feature],
    ) -> None:
        self._hooks = defined(each.merged for each in features)
        self._catalog, self._packs, self._settings = storage.catalog, storage.packs, settings
        self._redactor, self._ingest, self._tagging = redactor, ingest, tagging

    async def follow_merge(self, address: Address, landed: Landed, tell: Tell) -> None:
        """Brings the runs, verdicts and examples along. It raises no refusal, since the merge has landed."""
        source, target = landed.source, landed.target
        is_catching_up, is_workspace = await self._catalog.read(
            lambda tx: (repos.descends_from(tx, target, source), repos.descends_from(tx, source, target))
        )
        recorded: list[Copy] = []
        with _refusal_as_message(tell, "some of the source's runs"):
            if not is_catching_up:
                await self._tagging.catch_up(Selection(source.namespace, repo_id=source.id))
                await self._tagging.catch_up(Selection(target.namespace, repo_id=target.id))
                if joined := await self._catalog.read(
                    lambda tx: handovers.joined_sessions(tx, source, target)
                ):
                    tell(f"Sessions that are now one with the target's of the same name: {joined:,}")
                await self._record_lacking(address, landed, recorded, tell)
        with _refusal_as_message(tell, "the source's verdicts and examples"):
            shared = await self._catalog.read(lambda tx: handovers.shared(tx, source, target))
            if copies := [*dict.fromkeys([*shared, *recorded])]:
                await self._tagging.catch_up(Selection(target.namespace, repo_id=target.id))
            # An example may have outlasted its run, so a workspace has something to hand over in any case.
            has_more = is_workspace and await self._catalog.read(
                lambda tx: bool(examples.expired(tx, source.id))
            )
            for some in [*batches(copies, RUNS_AT_ONCE)] or [()] * has_more:
                await self._catalog.write(partial(self._hand_over, address, landed, some, is_workspace))

    def _hand_over(
        self, address: Address, landed: Landed, copies: Sequence[Copy], is_workspace: bool, tx: Transaction
    ) -> None:
        target = address.confirm(tx, landed.target, "append")
        listed = runs.commits_among(tx, [(target.id, each.target_sha) for each in copies])
        copies = [each for each in copies if (target.id, each.target_sha) in listed]
        for hook in self._hooks:
            hook(tx, Merged(address.grant, landed.source, target, copies, is_workspace))

    async def _record_lacking(
        self, address: Address, landed: Landed, recorded: list[Copy], tell: Tell
    ) -> None:
        branch, new, renamed, unfit = _branch_for_runs(landed), 0, 0, 0
        last_seq: int | None = 0
        sessions: set[str | None] = set()
        while last_seq is not None:
            page = await self._catalog.read(partial(self._page, landed, branch, last_seq))
            last_seq, unfit = page.last_seq, unfit + page.unfit
            if page.rendered:
                receipts = await self._ingest.record(
                    Destination(address, landed.target),
                    [each for _, each in page.rendered],
                    True,
                    continues=True,
                )
                for (run, made), receipt in zip(page.rendered, receipts, strict=True):
                    if receipt.is_new and run.details and run.details.session != made.record.session:
                        sessions.add(made.record.session)
                    recorded.append(Copy(run.execution_id, run.sha, receipt.execution_id, receipt.sha))
                    new += receipt.is_new
                    renamed += receipt.is_new and receipt.execution_id != run.execution_id
        if new:
            tell(f"Runs that the merged history lacked, and that are now on the branch {branch}: {new:,}")
        if renamed:
            tell(f"Runs whose id was taken, and now has a suffix: {renamed:,}")
        if sessions:
            tell(f"Sessions whose name was taken, and now has a suffix: {len(sessions):,}")
        if unfit:
            tell(
                f"Runs that stay behind, since they are too large or invalid, "
                f"or a purge bars their id: {unfit:,}"
            )

    def _page(self, landed: Landed, branch: str, after_seq: int, tx: Transaction) -> _Page:
        source, target = landed.source, landed.target
        listed = handovers.lacking(tx, source, target, after_seq, RUNS_AT_ONCE)
        rendered, unfit, room = [], 0, BYTES_AT_ONCE
        session_in_target = cache(lambda name: handovers.session_in_target(tx, source, name, target))
        with ObjectReader(tx, self._packs, source.id) as reader:
            for run in self._tagging.completed(tx, self._never_removed(tx, listed, target)):
                record = record_of(history.whole(reader, run)) | {"branch": branch}
                record["id"] = handovers.id_in_target(tx, run, target)
                if "session" in record:
                    record["session"] = session_in_target(record["session"])
                try:
                    valid = RunRecord.model_validate(record)
                    made = rendering.render(valid, self._settings, self._redactor)
                except (Refusal, ValidationError):
                    unfit += 1
                    continue
                if purges.kept_commits(tx, [(target.id, made.facts.execution_id)]):
                    unfit += 1
                    continue
                rendered.append((run, made._replace(facts=made.facts._replace(is_merged=True))))
                if (room := room - sum(each.describe().size for each in made.files.values())) < 0:
                    return _Page(rendered, run.seq, unfit)
        return _Page(rendered, listed[-1].seq if len(listed) == RUNS_AT_ONCE else None, unfit)

    def _never_removed(self, tx: Transaction, listed: list[Run], target: Repo) -> list[Run]:
        """Leaves out the runs that the target once had, and lost to a trim, age or a force-push."""
        expired = expired_runs.among(tx, [(target.id, run.execution_id, run.digest) for run in listed])
        as_repeats = runs.commits_among(tx, [(target.id, run.sha) for run in listed])
        with ObjectReader(tx, self._packs, target.id) as reader:
            return [
                run
                for run in listed
                if (target.id, run.execution_id, run.digest) not in expired
                and ((target.id, run.sha) in as_repeats or not reader.describe(run.sha))
            ]


def _branch_for_runs(landed: Landed) -> str:
    """Chooses a branch that holds none of the project's files."""
    taken = (landed.branch, landed.target.head)
    named = (landed.target.runs_branch, landed.source.runs_branch)
    return next((name for name in named if name and BRANCHES + name.encode() not in taken), SIDE_BRANCH)


@contextmanager
def _refusal_as_message(tell: Tell, what: str) -> Iterator[None]:
    """Turns a refusal into a message for the caller."""
    try:
        yield
    except Refusal as refusal:
        tell(f"The merge has landed, but {what} stay behind until you merge again: {refusal}")
