"""A trace's spans by their ancestry. A parent may be missing, and parents may form a circle."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from artifacts_server.traces.spans import Span


class Placed(NamedTuple):
    span: Span
    above: Span | None
    """Its nearest ancestor that has to do with agents."""
    outermost_agent: Span | None
    top: Span


def placed(spans: Iterable[Span]) -> Iterator[Placed]:
    """Each once, after its ancestors. Of two spans with one id, the first counts."""
    unseen: dict[str, Span] = {}
    children = defaultdict(list)
    for span in spans:
        if unseen.setdefault(span.id, span) is span:
            children[span.parent].append(span)
    # Those with no parent here come first, so what is left after them hangs on a circle.
    for top in sorted(unseen.values(), key=lambda span: (span.parent in unseen, span.id)):
        waiting = [Placed(top, None, None, top)]
        while waiting:
            span, above, agent, _ = waiting.pop()
            if unseen.pop(span.id, None):
                agent = agent or (span if span.kind == "agent" else None)
                yield Placed(span, above, agent, top)
                nearest = above if span.kind == "other" else span
                waiting += [Placed(child, nearest, agent, top) for child in children[span.id]]


def has_ended(spans: Iterable[Span]) -> bool:
    """Whether its root has come. An agent that another service called has a root in its own process."""
    return any(
        not each.span.parent or (each.span.kind == "agent" and each.top.has_remote_parent)
        for each in placed(spans)
    )


def may_end(span: Span) -> bool:
    return not span.parent or span.has_remote_parent
