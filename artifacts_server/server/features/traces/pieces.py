"""Reading staged traces back, a bounded amount at a time."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence

from artifacts_server.server.features.traces import trace_pieces
from artifacts_server.server.features.traces.trace_pieces import Piece
from artifacts_server.server.kernel.catalog.transaction import Transaction
from artifacts_server.traces import spans
from artifacts_server.traces.spans import Span

Loaded = list[tuple[Piece, list[Span]]]


def lock_key(namespace: str) -> Hashable:
    """Names the lock for changing a namespace's pieces. Staging only adds, and needs no lock."""
    return "traces", namespace.lower()


def by_trace(tx: Transaction, traces: Iterable[str]) -> list[list[Piece]]:
    """Reads the traces in the order given: each one's outline first, then its pieces as they arrived."""
    found: defaultdict[str, list[Piece]] = defaultdict(list, {trace: [] for trace in traces})
    for piece in trace_pieces.of_traces(tx, [*found]):
        found[piece.trace].append(piece)
    return [
        sorted(pieces, key=lambda each: (each.state != "recorded", each.arrived_at, each.digest))
        for pieces in found.values()
        if pieces
    ]


def load(tx: Transaction, pieces: Sequence[Piece]) -> Loaded:
    stored = trace_pieces.spans_of(tx, pieces)
    return [(piece, spans.decode(stored[piece[:2]])) for piece in pieces if piece[:2] in stored]


def spans_in(loaded: Loaded) -> list[Span]:
    return [span for _, listed in loaded for span in listed]


def up_to(pieces: Iterable[Piece], most_bytes: int) -> Iterator[Piece]:
    """Yields pieces up to and including the one that reaches the limit."""
    for piece in pieces:
        yield piece
        if (most_bytes := most_bytes - piece.size) <= 0:
            return
