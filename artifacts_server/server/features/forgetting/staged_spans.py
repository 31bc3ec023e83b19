"""Purging the spans that wait to become runs."""

from collections.abc import Sequence
from functools import partial

from artifacts_server.common.clock import now_ms
from artifacts_server.server.features.forgetting import purges
from artifacts_server.server.features.forgetting.plans import MatchingRuns
from artifacts_server.server.features.forgetting.scrubbing import Scrubber
from artifacts_server.server.features.traces import destinations, pieces, trace_pieces
from artifacts_server.server.features.traces.pieces import Loaded
from artifacts_server.server.features.traces.trace_pieces import Piece
from artifacts_server.server.kernel.auth import credentials
from artifacts_server.server.kernel.auth.grants import Grant
from artifacts_server.server.kernel.catalog.database import Catalog
from artifacts_server.server.kernel.catalog.repos import Repo
from artifacts_server.server.kernel.catalog.transaction import Transaction, batches
from artifacts_server.traces import assembly, spans

TRACES_AT_ONCE = 100

Edits = list[tuple[Piece, bytes | None]]
"""Each piece with its new spans, or with None if it is to go."""


async def purge(
    catalog: Catalog,
    grant: Grant,
    namespace: str,
    repo: Repo | None,
    target: Scrubber | MatchingRuns,
    *,
    confirm: bool,
) -> int:
    """Purges the traces for one repo, or for all that the grant covers. Returns how many it changes.

    Call it before a repo is rewritten, so that no run slips between the two.
    """

    def save(tx: Transaction, edits: Edits) -> None:
        credentials.confirmed(tx, grant)
        trace_pieces.replace_spans(tx, [(piece, data) for piece, data in edits if data])
        trace_pieces.remove(tx, [piece for piece, data in edits if not data])
        purges.add_erasure(tx, namespace, now_ms())

    def plan(tx: Transaction, traces: Sequence[str]) -> Edits:
        found = []
        for staged in pieces.by_trace(tx, traces):
            if (loaded := pieces.load(tx, staged)) and _is_covered(grant, namespace, repo, loaded):
                found += _edits(loaded, target)
        return found

    changed: set[str] = set()
    async with catalog.locks.hold(pieces.lock_key(namespace)):
        traces = await catalog.read(lambda tx: trace_pieces.traces_of_namespace(tx, namespace))
        for some in batches(traces, TRACES_AT_ONCE):
            edits = await catalog.read(partial(plan, traces=some))
            changed.update(piece.trace for piece, _ in edits)
            if edits and confirm:
                await catalog.write(partial(save, edits=edits))
    return len(changed)


def _edits(loaded: Loaded, target: Scrubber | MatchingRuns) -> Edits:
    if isinstance(target, MatchingRuns):
        works = assembly.assemble(loaded[0][0].trace_id, pieces.spans_in(loaded))
        is_fit = any(target.fit(record) for work in works for record in work.records)
        return [(piece, None) for piece, _ in loaded if is_fit]
    scrubbed = ((piece, listed, [span.edited(target.value) for span in listed]) for piece, listed in loaded)
    return [(piece, data) for piece, old, new in scrubbed if (data := spans.encode(new)) != spans.encode(old)]


def _is_covered(grant: Grant, namespace: str, repo: Repo | None, loaded: Loaded) -> bool:
    """Says whether the trace may go to the repo, or to any that the grant covers."""
    stated, listed = loaded[0][0].repo, pieces.spans_in(loaded)
    names = {span.name for span in listed if span.kind == "agent"} | {span.service for span in listed}
    going_to = {destinations.of_agent(stated, name).lower() for name in names}
    # Until its root has come, a trace may yet name another agent.
    is_open = destinations.is_pattern(stated) and not any(piece.may_end for piece, _ in loaded)
    if repo:
        return destinations.covers(stated, repo.name) if is_open else repo.name.lower() in going_to
    return any(destinations.covers(grant.pattern, name) for name in going_to)
