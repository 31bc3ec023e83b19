"""Turning staged traces into runs: seal a trace's pieces, record its runs, and keep only its outline.

After a crash, the sealed pieces give the same records again, and ingest knows those for retries.
"""

import asyncio
import logging
import time
from collections import Counter, defaultdict
from collections.abc import Sequence, Set
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

from pydantic import ValidationError

from artifacts_server.common.clock import now_ms
from artifacts_server.common.concurrency import logged_failure, uninterrupted
from artifacts_server.common.fairness import CALLER, Caller
from artifacts_server.errors import Conflict, InvalidInput, OverLimit, Refusal, TooLarge
from artifacts_server.server.features.runs import rendering
from artifacts_server.server.features.runs.ingest import CHAINED_RUNS, Ingest
from artifacts_server.server.features.runs.rendering import RenderedRun
from artifacts_server.server.features.traces import destinations, pieces, trace_pieces
from artifacts_server.server.features.traces.pieces import Loaded
from artifacts_server.server.features.traces.trace_pieces import Piece
from artifacts_server.server.kernel.auth.access import Address, Destination
from artifacts_server.server.kernel.auth.grants import ADMIN, Grant, OutsideTokensRefs
from artifacts_server.server.kernel.catalog import tokens
from artifacts_server.server.kernel.catalog.database import Catalog
from artifacts_server.server.kernel.catalog.transaction import Transaction, batches
from artifacts_server.server.kernel.jobs import Jobs
from artifacts_server.server.kernel.redaction.redactor import Redactor
from artifacts_server.server.kernel.settings import Settings
from artifacts_server.traces import assembly, spans
from artifacts_server.wire.runs import RunRecord

log = logging.getLogger(__name__)

PIECES_AT_ONCE = 256
OUTLINES_KEPT_MS = 3_600_000
OTHER_IDS_KEPT_MS = 60_000
SHORTEST_SLEEP_SECONDS = 0.2
# A repo that is locked, full or read-only must not hold up the namespace's others.
REPO_WAIT_SECONDS = 4
RETRY_MS = 5000
OUTLINE = "outline"


@dataclass
class _Round:
    """What is to happen to the pieces that are due."""

    postponed: list[Piece] = field(default_factory=list)
    expired: list[Piece] = field(default_factory=list)
    closing: list[Loaded] = field(default_factory=list)
    senders: dict[str, Grant] = field(default_factory=dict)
    """The senders' grants, by token id."""


@dataclass
class _Batch:
    """The runs for one repo from one sender."""

    runs: list[RenderedRun] = field(default_factory=list)
    traces: set[str] = field(default_factory=set)


class Closing:
    """The background job that turns finished traces into runs."""

    def __init__(
        self, catalog: Catalog, ingest: Ingest, redactor: Redactor, settings: Settings, jobs: Jobs
    ) -> None:
        self._jobs, self._started = jobs, time.monotonic()
        self._catalog, self._ingest, self._redactor, self._settings = catalog, ingest, redactor, settings
        self.counts: Counter[str] = Counter()

    async def start_due(self) -> float | None:
        """Starts closing each namespace's due traces. Returns the seconds until the next are due."""
        # After a start, exporters get the time to send what they could not while the server was down.
        if (left := self._started + self._settings.trace_settle_seconds - time.monotonic()) > 0:
            return left
        due, namespaces = await self._catalog.read(_what_is_due)
        for name in namespaces:
            self._jobs.start(f"closing the traces of {name}", partial(self._close_due, name))
        return None if due is None else max(SHORTEST_SLEEP_SECONDS, (due - now_ms()) / 1000)

    async def _close_due(self, namespace: str) -> None:
        CALLER.set(Caller(namespace.lower(), "traces"))
        while await self._close_some(namespace):
            pass

    async def close_session(self, grant: Grant, namespace: str, session: str) -> bool:
        """Closes a session's traces at once, if their roots have come. Says whether the session has any."""
        grant.require_namespace(namespace)
        found = await self._catalog.read(
            lambda tx: trace_pieces.unrecorded_of_session(tx, namespace, session)
        )
        own = {
            each.trace
            for each in found
            if each.token_id == grant.token_id or destinations.covers(grant.pattern, each.repo)
        }
        if own:
            await uninterrupted(self._close_some(namespace.lower(), own))
        return bool(own)

    async def _close_some(self, namespace: str, hurried: Set[str] = frozenset()) -> bool:
        async with self._catalog.locks.hold(pieces.lock_key(namespace)):
            plan = await self._catalog.read(partial(self._plan, namespace=namespace, hurried=hurried))
            if not (plan.postponed or plan.expired or plan.closing):
                return False
            await self._catalog.write_frequent(partial(_seal, plan=plan))
            if plan.closing:
                by_repo, outlines = await self._catalog.threads.run(self._render, plan)
                done = await asyncio.gather(*(self._record(*each) for each in by_repo.items()))
                failed = {
                    trace
                    for batch, is_done in zip(by_repo.values(), done, strict=True)
                    for trace in (() if is_done else batch.traces)
                }
                await self._catalog.write_frequent(
                    partial(_finish, plan=plan, outlines=outlines, failed=failed)
                )
            return True

    def _plan(self, tx: Transaction, namespace: str, hurried: Set[str]) -> _Round:
        plan, now, room = _Round(), now_ms(), int(self._settings.max_run_bytes)
        for staged in pieces.by_trace(
            tx, hurried or trace_pieces.due_traces(tx, namespace, now, PIECES_AT_ONCE)
        ):
            if room > 0:
                room -= self._plan_trace(tx, plan, staged, now, is_hurried=bool(hurried))
        senders = (tokens.get(tx, each) for each in {loaded[-1][0].token_id for loaded in plan.closing})
        plan.senders = {ADMIN.token_id: ADMIN} | {
            token.id: Grant.from_token(token) for token in senders if token
        }
        return plan

    def _plan_trace(
        self, tx: Transaction, plan: _Round, staged: list[Piece], now: int, *, is_hurried: bool
    ) -> int:
        """Decides whether a trace closes, waits or expires. Returns how many bytes it has loaded."""
        settings = self._settings
        settle, timeout = settings.trace_settle_seconds * 1000, settings.trace_timeout_seconds * 1000
        outline = [each for each in staged if each.state == "recorded"]
        sealed = [each for each in staged if each.state == "sealed"]
        waiting = [each for each in staged if each.state == "waiting"]

        def postpone(until: float) -> int:
            plan.postponed += [each._replace(due_at=round(until)) for each in staged if each.due_at <= now]
            return 0

        if sealed and sealed[0].due_at > now:
            return postpone(sealed[0].due_at)
        if not sealed and not waiting:
            plan.expired += [] if is_hurried else outline
            return 0
        if not any(each.is_of_agent for each in staged):
            if now < (until := waiting[-1].arrived_at + OTHER_IDS_KEPT_MS):
                return postpone(until)
            plan.expired += staged
            return 0
        taken = sealed or [*pieces.up_to(waiting, settings.max_run_bytes)]
        size = sum(each.size for each in taken)
        if sealed or size >= settings.max_run_bytes or now >= waiting[-1].arrived_at + timeout:
            plan.closing.append(pieces.load(tx, [*outline, *taken]))
            return size
        if not (ends := [each.arrived_at for each in staged if each.may_end]):
            return postpone(waiting[-1].arrived_at + timeout)
        # Spans that keep coming can put a trace off once more, and no longer.
        settled = min(waiting[-1].arrived_at, max(ends[0], waiting[0].arrived_at) + settle) + settle
        if now < round(settled) and not is_hurried:
            return postpone(settled)
        if spans.has_ended(pieces.spans_in(loaded := pieces.load(tx, [*outline, *taken]))):
            plan.closing.append(loaded)
        else:
            postpone(waiting[-1].arrived_at + timeout)
        return size

    def _render(self, plan: _Round) -> tuple[dict[Address, _Batch], dict[str, bytes]]:
        by_repo: defaultdict[Address, _Batch] = defaultdict(_Batch)
        outlines = {}
        for loaded in plan.closing:
            piece, listed = loaded[-1][0], pieces.spans_in(loaded)
            outlines[piece.trace] = spans.encode(assembly.outline(listed))
            # The token was checked when its spans were acknowledged, and they must outlast it.
            sender = plan.senders.get(piece.token_id, ADMIN._replace(scope="append"))._replace(
                token_id=piece.token_id,
                namespace=None,
                pattern=piece.repo,
                repo_id=None,
                examples=tuple({span.scope for span in listed if span.scope}),
                expires_at=None,
            )
            for work in assembly.assemble(piece.trace_id, listed):
                batch = by_repo[
                    Address(sender, piece.namespace, destinations.of_agent(piece.repo, work.agent))
                ]
                batch.traces.add(piece.trace)
                for record in work.records:
                    try:
                        valid = RunRecord.model_validate(record)
                        batch.runs.append(rendering.render(valid, self._settings, self._redactor))
                    except (Refusal, ValidationError) as refusal:
                        self._give_up(record["id"], refusal)
        return by_repo, outlines

    async def _record(self, address: Address, batch: _Batch) -> bool:
        """Records a batch. Returns False if it is to be tried again."""
        with (
            suppress(TimeoutError),
            logged_failure(f"recording a trace in {address.namespace}/{address.name}"),
        ):
            for some in batches(batch.runs, CHAINED_RUNS):
                await self._record_all(Destination(address, None), some)
            return True
        return False

    async def _record_all(self, destination: Destination, runs: Sequence[RenderedRun]) -> None:
        """Records runs, and halves a refused batch until only the runs at fault are given up."""
        try:
            async with asyncio.timeout(REPO_WAIT_SECONDS):
                recorded = await self._ingest.record(destination, runs, is_batch=True)
            self.counts["recorded"] += sum(each.is_new for each in recorded)
        except (Conflict, InvalidInput, OutsideTokensRefs, OverLimit, TooLarge) as refusal:
            fewer_may_fit = isinstance(refusal, OverLimit) and len(runs) > 1
            if refusal.retry_after and not fewer_may_fit:
                raise
            if len(runs) == 1:
                return self._give_up(runs[0].facts.execution_id, refusal)
            for half in (runs[: len(runs) // 2], runs[len(runs) // 2 :]):
                await self._record_all(destination, half)

    def _give_up(self, execution_id: str, refusal: Exception) -> None:
        self.counts["refused"] += 1
        cause = refusal if isinstance(refusal, Refusal) else "it is not a valid record"
        log.warning("the run %s of a trace cannot be recorded: %s", execution_id, cause)


def _what_is_due(tx: Transaction) -> tuple[int | None, set[str]]:
    due, now = trace_pieces.next_due(tx), now_ms()
    return due, trace_pieces.due_namespaces(tx, now) if due is not None and due <= now else set()


def _seal(tx: Transaction, plan: _Round) -> None:
    closing = [piece for loaded in plan.closing for piece, _ in loaded if piece.state == "waiting"]
    trace_pieces.save(tx, [*plan.postponed, *(piece._replace(state="sealed") for piece in closing)])
    trace_pieces.remove(tx, plan.expired)


def _finish(tx: Transaction, plan: _Round, outlines: dict[str, bytes], failed: set[str]) -> None:
    """Replaces each recorded trace's pieces with its outline, and postpones the traces that failed."""
    now = now_ms()
    # A repo may have been renamed or deleted meanwhile.
    left = {each[:2]: each for each in trace_pieces.of_traces(tx, outlines)}
    closed = [[left[each[:2]] for each, _ in loaded if each[:2] in left] for loaded in plan.closing]
    again = [each for own in closed for each in own if each.trace in failed]
    trace_pieces.save(tx, [each._replace(due_at=now + RETRY_MS) for each in again])
    done = [own for own in closed if own and own[0].trace not in failed]
    trace_pieces.remove(tx, [each for own in done for each in own])
    kept = [
        own[-1]._replace(
            digest=OUTLINE,
            state="recorded",
            may_end=any(each.may_end for each in own),
            is_of_agent=True,
            size=0,
            due_at=now + OUTLINES_KEPT_MS,
        )
        for own in done
    ]
    trace_pieces.add(tx, [(each, outlines[each.trace]) for each in kept])
