"""Purging a text from the spans that wait to become a repo's runs."""

import json
from functools import partial
from typing import Any

from artifacts_server.core.auth.access import Address
from artifacts_server.memory.rewriting.scrubbing import Scrubber
from artifacts_server.memory.traces import destinations, pieces
from artifacts_server.memory.traces.pieces import Loaded
from artifacts_server.storage.catalog import purges, trace_pieces
from artifacts_server.storage.catalog.database import Catalog
from artifacts_server.storage.catalog.repos import Repo
from artifacts_server.storage.catalog.trace_pieces import Piece
from artifacts_server.storage.catalog.transaction import Transaction, batches
from artifacts_server.traces import spans

TRACES_AT_ONCE = 100

Scrubbed = list[tuple[Piece, bytes]]


async def purge(catalog: Catalog, address: Address, repo: Repo, scrubber: Scrubber, *, confirm: bool) -> bool:
    """Whether any holds it. Call it before the repo is rewritten, so that no run slips between the two."""

    def save(tx: Transaction, scrubbed: Scrubbed) -> None:
        address.confirm(tx, repo, "admin")
        trace_pieces.replace_spans(tx, scrubbed)
        purges.add_erasure(tx, repo.id, repo.generation)

    is_held = False
    async with catalog.locks.hold(pieces.lock_key(repo.namespace)):
        traces = await catalog.read(lambda tx: trace_pieces.traces_of_namespace(tx, repo.namespace))
        for some in batches(traces, TRACES_AT_ONCE):
            scrubbed = await catalog.read(partial(_scrubbed, traces=[*some], repo=repo, scrubber=scrubber))
            is_held |= bool(scrubbed)
            if scrubbed and confirm:
                await catalog.write(partial(save, scrubbed=scrubbed))
    return is_held


def _scrubbed(tx: Transaction, traces: list[str], repo: Repo, scrubber: Scrubber) -> Scrubbed:
    def scrub(value: Any) -> Any:
        return json.loads(scrubber.file(json.dumps(value, ensure_ascii=False).encode()))

    found = []
    for staged in pieces.by_trace(tx, traces):
        if destinations.covers(staged[0].repo, repo.name) and _may_go_to(
            repo, loaded := pieces.load(tx, staged)
        ):
            for piece, listed in loaded:
                if (data := spans.encode([span.edited(scrub) for span in listed])) != spans.encode(listed):
                    found.append((piece, data))
    return found


def _may_go_to(repo: Repo, loaded: Loaded) -> bool:
    """Until its root has come, a trace may yet name another agent."""
    stated, listed = loaded[0][0].repo, pieces.spans_in(loaded)
    if not destinations.is_pattern(stated) or not any(piece.may_end for piece, _ in loaded):
        return True
    names = {span.name for span in listed if span.kind == "agent"} | {span.service for span in listed}
    return any(destinations.of_agent(stated, name).lower() == repo.name.lower() for name in names)
