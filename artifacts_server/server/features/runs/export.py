"""Exports: writing runs with their verdicts and examples as lines, and taking those in again."""

import json
from collections.abc import AsyncGenerator, Sequence
from contextlib import ExitStack
from functools import cache, partial
from typing import Any, NamedTuple

from artifacts_server.common.clock import now_ms
from artifacts_server.common.fairness import Slots
from artifacts_server.errors import Conflict
from artifacts_server.server.features.examples import records
from artifacts_server.server.features.examples.records import ExampleDraft
from artifacts_server.server.features.examples.sql import examples
from artifacts_server.server.features.examples.steps import calls_as_code
from artifacts_server.server.features.judgements import judging
from artifacts_server.server.features.judgements.sql import judgements, opinions
from artifacts_server.server.features.judgements.sql.judgements import Judged, Judgement
from artifacts_server.server.features.judgements.sql.opinions import Opinions
from artifacts_server.server.features.runs import history
from artifacts_server.server.features.runs.details import Tagging
from artifacts_server.server.features.runs.planning import Recorded
from artifacts_server.server.features.runs.queries import Tell
from artifacts_server.server.features.runs.rendering import RenderedRun
from artifacts_server.server.features.runs.run_files import CODE_FILES
from artifacts_server.server.features.runs.sql import run_lists, runs
from artifacts_server.server.features.runs.sql.run_lists import Position, RunFilter
from artifacts_server.server.features.runs.sql.runs import Run
from artifacts_server.server.kernel.auth import credentials
from artifacts_server.server.kernel.auth.access import Address
from artifacts_server.server.kernel.auth.grants import Grant
from artifacts_server.server.kernel.catalog import events, purged_texts
from artifacts_server.server.kernel.catalog.database import Catalog
from artifacts_server.server.kernel.catalog.repos import Selection
from artifacts_server.server.kernel.catalog.transaction import Transaction, batches
from artifacts_server.server.kernel.redaction.redactor import Redactor
from artifacts_server.server.kernel.storage.object_reader import ObjectReader
from artifacts_server.server.kernel.storage.opening import Storage
from artifacts_server.wire import js_json
from artifacts_server.wire.base import from_epoch_ms, iso
from artifacts_server.wire.run_records import record_of
from artifacts_server.wire.runs import MAX_JUDGES, GivenVerdict, epoch_ms

RUNS_AT_ONCE = 64
BLOCK_BYTES = 1 << 20
LINES_AT_ONCE = 100
_NOT_BELIEVED = (
    "Only the admin scope can say who gave a verdict and when, so the verdicts count as this token's own"
)

_ENCODER = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), check_circular=False)


class _Progress(NamedTuple):
    last_run: int
    """The newest run's `seq` at the start. Later runs are left out, so that the export ends."""
    last_event: int
    position: Position | None = None


class Exports:
    def __init__(self, storage: Storage, tagging: Tagging) -> None:
        self._catalog, self._packs, self._tagging = storage.catalog, storage.packs, tagging
        # Exports share one slot, block by block, so that they use only one reader.
        self._reading = Slots(running=1, waiting=64, what="exports")

    async def lines(self, grant: Grant, selection: Selection, only: RunFilter) -> AsyncGenerator[bytes, None]:
        progress: _Progress | None = await self._catalog.read(
            lambda tx: _Progress(runs.newest_seq(tx), events.newest(tx))
        )
        while progress:
            async with self._reading.slot():
                block, progress = await self._catalog.read(
                    partial(self._block, grant, selection, only, progress)
                )
            if block:
                yield block

    def _block(
        self, grant: Grant, selection: Selection, only: RunFilter, progress: _Progress, tx: Transaction
    ) -> tuple[bytes, _Progress | None]:
        """Writes the next block of lines, and says where to go on, or None at the end."""
        credentials.confirmed(tx, grant)
        # A rewrite numbers a repo's runs anew, and a deletion takes them away, so the rest would be missed.
        ends = ["rewritten", "deleted"] if selection.repo_id else ["rewritten"]
        if events.page(tx, selection, ends, progress.last_event, 1):
            raise Conflict("a repo was purged, trimmed or deleted during the export: begin again")
        listed = run_lists.page(tx, selection, only, progress.position, RUNS_AT_ONCE, oldest_first=True)
        wanted = [run for run in listed if run.seq <= progress.last_run]
        # In a namespace, new runs with old dates may come between the others.
        last = listed[-1] if len(listed) == RUNS_AT_ONCE and (wanted or not selection.repo_id) else None
        lines, room = [], BLOCK_BYTES
        with ExitStack() as opened:

            @cache
            def reader(repo_id: str) -> ObjectReader:
                return opened.enter_context(ObjectReader(tx, self._packs, repo_id))

            for run in self._tagging.completed(tx, wanted):
                record = record_of(history.whole(reader(run.repo_id), run))
                record |= work_fields(tx, grant, run)
                lines.append(js_json.to_bytes(_ENCODER.encode(record) + "\n"))
                if (room := room - len(lines[-1])) < 0:
                    last = run
                    break
        following = last and _Progress(progress.last_run, events.newest(tx), (last.listed_at, last.seq))
        return b"".join(lines), following


def work_fields(tx: Transaction, grant: Grant, run: Run) -> dict[str, Any]:
    """Gives what a run's line has beyond its record and its verdict."""
    fields: dict[str, Any] = {}
    execution = run.repo_id, run.execution_id
    if run.judgement and (of_session := judgements.of_executions(tx, [execution])[execution].of_session):
        fields["session_judgement"] = _stated(of_session)
    given = opinions.of_executions(tx, [execution]).get(execution, {})
    if judges := {judge: _stated(each) for judge, each in given.items() if each.verdict or each.note}:
        fields["judges"] = judges
    if offered := records.of_commit(tx, grant, run.repo_id, run.sha):
        fields["examples"] = [
            {"scope": each.scope, "task": each.task, "question": each.question, "ok": bool(each.ok)}
            | ({"earlier": each.earlier} if each.earlier else {})
            | ({"mark": _stated(each.mark._replace(note=None))} if each.mark else {})
            for each in offered
        ]
    return fields


def _stated(judgement: Judgement) -> dict[str, Any]:
    verdict, judged_by, scope, at, note = judgement
    values = verdict, note, judged_by, scope, at and iso(from_epoch_ms(at))
    return {name: value for name, value in zip(GivenVerdict.model_fields, values, strict=True) if value}


class _Line(NamedTuple):
    receipt: Recorded
    judged: Judged
    is_dated: bool
    """Whether the verdict's own time is believed, so that it can replace an older one."""
    examples: list[tuple[ExampleDraft, Judgement | None]]
    opinions: Opinions


class ExportedWork:
    """The importer of the verdicts and examples that exported runs carry."""

    def __init__(self, catalog: Catalog, redactor: Redactor) -> None:
        self._catalog, self._redactor = catalog, redactor

    async def take_in(
        self, address: Address, rendered: Sequence[RenderedRun], receipts: Sequence[Recorded], tell: Tell
    ) -> dict[str, str]:
        """Saves the verdicts and examples of runs that were just recorded. Returns new examples' scopes."""
        sent = [
            (run, receipt)
            for run, receipt in zip(rendered, receipts, strict=True)
            if run.record.verdict or run.record.examples or run.record.judges
        ]
        offered: dict[str, str] = {}
        for some in batches(sent, LINES_AT_ONCE):
            lines = await self._catalog.threads.run(self._lines, address.grant, some, tell)
            offered |= await self._catalog.write(partial(_save, address, lines, tell))
        return offered

    def _lines(self, grant: Grant, sent: Sequence[tuple[RenderedRun, Recorded]], tell: Tell) -> list[_Line]:
        lines = []
        for run, receipt in sent:
            record, drafts = run.record, []
            own, of_session = (
                self._judgement(grant, each, tell) for each in (record, record.session_judgement)
            )
            code = run.files.get(CODE_FILES[record.language])
            text = (
                code.unpack().body.decode() if code else self._redactor.text(calls_as_code(record.log or ()))
            )
            for each in record.examples or ():
                if grant.covers_examples(each.scope):
                    redaction = self._redactor.begin(" ".join(each.texts))
                    draft = ExampleDraft.from_offer(each, record.language, text, redaction)
                    drafts.append((draft, self._judgement(grant, each.mark, tell)))
                else:
                    tell(f"Left out the examples of the scope {each.scope}, which the token does not cover")
            is_sessions = (
                own and of_session and (own.verdict, own.note) == (of_session.verdict, of_session.note)
            )
            is_dated = bool(grant.has("admin") and record.judged_by and record.judged_at)
            given = {
                self._redactor.begin(judge).identifier(judge): opinion
                for judge, each in (record.judges or {}).items()
                if (opinion := self._judgement(grant, each, tell, may_be_a_skip=True))
            }
            judged = Judged(None if is_sessions else own, of_session)
            lines.append(_Line(receipt, judged, is_dated, drafts, given))
        return lines

    def _judgement(
        self, grant: Grant, given: GivenVerdict | None, tell: Tell, *, may_be_a_skip: bool = False
    ) -> Judgement | None:
        if not given or not (given.verdict or (may_be_a_skip and given.verdict_note)):
            return None
        now, note = now_ms(), self._redactor.text(given.verdict_note) if given.verdict_note else None
        if not given.judged_by or not grant.has("admin"):
            if given.judged_by not in (None, grant.token_id):
                tell(_NOT_BELIEVED)
            return Judgement(given.verdict, grant.token_id, grant.scope, now, note)
        at = now if given.judged_at is None else min(now, epoch_ms(given.judged_at))
        judged_by = self._redactor.text(given.judged_by)
        return Judgement(given.verdict, judged_by, given.judged_scope or grant.scope, at, note)


def _save(address: Address, lines: Sequence[_Line], tell: Tell, tx: Transaction) -> dict[str, str]:
    """Saves the verdicts and examples that runs lack, so that an old file sent again undoes nothing."""
    actor = credentials.confirmed(tx, address.grant)
    repo = address._replace(grant=actor).get(tx, "append")
    listed = {run: line for line in lines if (run := runs.by_commit(tx, repo.id, line.receipt.sha))}
    commits = {(repo.id, run.execution_id): run.sha for run in listed}
    present = judgements.of_executions(tx, commits)
    new, offered, scrub = {}, {}, purged_texts.scrub_for(tx, repo)
    had, given = opinions.of_executions(tx, commits), {}
    for run, line in listed.items():
        execution = repo.id, run.execution_id
        known = had.get(execution, {})
        sent = opinions.edited(line.opinions, scrub)
        if (fitting := opinions.within_limit(sent, known)) != sent:
            tell(f"Left out some judges' verdicts, since a run can have only {MAX_JUDGES} judges")
        given[execution] = {judge: each for judge, each in fitting.items() if judge not in known}
        if line.judged.supersedes(present.get(execution, Judged())) and (
            line.is_dated or execution not in present
        ):
            new[execution] = line.judged
        for draft, mark in line.examples:
            if not records.find(tx, repo.id, run.sha, draft) and not draft.holds_any(scrub):
                example = records.add(tx, actor, repo, run.sha, run, draft)
                offered[example.id] = example.scope
                if mark:
                    examples.save_mark(
                        tx,
                        example,
                        mark._replace(note=None, judged_by=mark.judged_by and scrub(mark.judged_by)),
                    )
    judging.save_and_announce(tx, actor, {repo.id: repo}, commits, new)
    opinions.save(tx, given)
    return offered
