"""A span as an exporter sent it, the little that a run needs of it, and its place in its trace."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any, Literal, NamedTuple, Self

import msgspec

from artifacts_server.wire import js_json
from artifacts_server.wire.base import well_formed

# This is well inside the depth that a run may have. What nests deeper stays the text that it came as.
MAX_DEPTH = 100
KEPT_EVENTS = ("gen_ai.", "tool.output")
"""How the names begin of the events that may hold a span's content."""
Kind = Literal["agent", "step", "model", "tool", "other"]
_USER_TEXT_FIELDS = ("name", "session", "question", "earlier", "answer", "model", "args", "result", "error")


def first(attributes: Mapping[str, Any], *names: str) -> Any:
    """Returns the first of the named attributes that has a value, or else UNSET."""
    for name in names:
        if (value := attributes.get(name)) is not None:
            return value
    return msgspec.UNSET


def parsed(value: Any) -> Any:
    """Parses a text that is JSON, and returns any other value as it is."""
    if isinstance(value, str):
        with suppress(ValueError, RecursionError):
            source = value.encode()
            if not js_json.deeper_than(found := msgspec.json.decode(source), source, MAX_DEPTH):
                return found
    return value


def text(value: Any) -> str:
    if value is None or value is msgspec.UNSET:
        return ""
    return well_formed(value if isinstance(value, str) else json.dumps(value, ensure_ascii=False))


def fields(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def objects(value: Any) -> list[dict[str, Any]]:
    return [each for each in value if isinstance(each, dict)] if isinstance(value, list) else []


class Exported(NamedTuple):
    """A span as an exporter sent it."""

    trace_id: str
    id: str
    parent: str
    has_remote_parent: bool
    name: str
    start: int
    end: int
    attributes: Mapping[str, Any]
    has_failed: bool
    status_message: str
    exception: Mapping[str, Any]
    resource: Mapping[str, Any]
    events: Mapping[str, Mapping[str, Any]]
    """The attributes of the last kept event of each name."""


class Span(msgspec.Struct, omit_defaults=True):
    """What a run needs of a span. Times are in nanoseconds.

    It is staged as JSON, so a field must keep its name and meaning.
    """

    id: str
    parent: str = ""
    kind: Kind = "other"
    has_remote_parent: bool = False
    start: int = 0
    end: int = 0
    name: str = ""
    """The name of the agent or the tool. An unrelated span may give that of the agent around it."""
    service: str = ""
    language: str = ""
    """The language of the program that was traced."""
    connector: str = ""
    session: str = ""
    question: str = ""
    earlier: list[str] = []
    answer: str = ""
    model: str = ""
    usage: dict[str, int | float] = {}
    calls_tools: bool = False
    args: Any = msgspec.UNSET
    """A tool's arguments, or an agent's input where that is not in words. `result` is the counterpart."""
    result: Any = msgspec.UNSET
    error: str = ""
    reply_id: str = ""
    """The provider's id for a model's reply, by which two spans of one call are known."""
    scope: str = ""
    """The example scope to which its agent's work is offered."""
    is_execution: bool = False
    is_recorded: bool = False
    """Whether it is in a run already. Only its place in the trace is then left, for spans that come late."""

    def edited(self, edit: Callable[[Any], Any]) -> Self:
        """Returns a copy with `edit` applied to each value that can hold users' text."""
        given = {name: getattr(self, name) for name in (*_USER_TEXT_FIELDS, "service")}
        return msgspec.structs.replace(self, **{name: edit(value) for name, value in given.items() if value})


_DECODER = msgspec.json.Decoder(list[Span])


def encode(spans: list[Span]) -> bytes:
    return msgspec.json.encode(spans)


def decode(data: bytes) -> list[Span]:
    return _DECODER.decode(data)


class Placed(NamedTuple):
    """A span with its place in its trace."""

    span: Span
    above: Span | None
    """Its nearest ancestor that has to do with agents."""
    outermost_agent: Span | None
    top: Span


def placed(spans: Iterable[Span]) -> Iterator[Placed]:
    """Yields each span once, after its ancestors. Of two spans with one id, the first counts."""
    unseen: dict[str, Span] = {}
    children = defaultdict(list)
    for span in spans:
        if unseen.setdefault(span.id, span) is span:
            children[span.parent].append(span)
    # Those with no parent here come first, so what is left after them hangs on a cycle.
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
    """Says whether a trace's root has come. An agent that another service called has a root of its own."""
    return any(
        not each.span.parent or (each.span.kind == "agent" and each.top.has_remote_parent)
        for each in placed(spans)
    )


def may_end(span: Span) -> bool:
    """Says whether a span could be the root that ends its trace."""
    return not span.parent or span.has_remote_parent
