"""A span as an exporter sent it, the little that a run needs of it, and its place in its trace."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any, Literal, NamedTuple, Self

import msgspec

from artifacts_server.wire import js_json
from artifacts_server.wire.base import well_formed

# Well inside what a run may have. What nests deeper stays the text that it came as.
MAX_DEPTH = 100


def first(attributes: Mapping[str, Any], *names: str) -> Any:
    """UNSET if it has none of them."""
    for name in names:
        if (value := attributes.get(name)) is not None:
            return value
    return msgspec.UNSET


def parsed(value: Any) -> Any:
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


GEN_AI_EVENT = "gen_ai."

Kind = Literal["agent", "step", "model", "tool", "other"]

_HOLD_USERS_TEXT = ("name", "session", "question", "answer", "model", "args", "result", "error")


class Exported(NamedTuple):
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
    """The attributes of the last GenAI event of each name."""


class Span(msgspec.Struct, omit_defaults=True):
    """It is staged as JSON, so a field keeps its name and meaning. Times are in nanoseconds."""

    id: str
    parent: str = ""
    kind: Kind = "other"
    has_remote_parent: bool = False
    start: int = 0
    end: int = 0
    name: str = ""
    """Of the agent or the tool."""
    service: str = ""
    language: str = ""
    """Of the program that was traced."""
    connector: str = ""
    session: str = ""
    question: str = ""
    answer: str = ""
    model: str = ""
    usage: dict[str, int | float] = {}
    calls_tools: bool = False
    args: Any = msgspec.UNSET
    result: Any = msgspec.UNSET
    error: str = ""
    is_execution: bool = False
    is_recorded: bool = False
    """Only its place in the trace is left, for the spans that come late."""

    def edited(self, edit: Callable[[Any], Any]) -> Self:
        """With `edit` applied to each value that can hold users' text."""
        given = {name: getattr(self, name) for name in (*_HOLD_USERS_TEXT, "service")}
        return msgspec.structs.replace(self, **{name: edit(value) for name, value in given.items() if value})


_DECODER = msgspec.json.Decoder(list[Span])


def encode(spans: list[Span]) -> bytes:
    return msgspec.json.encode(spans)


def decode(data: bytes) -> list[Span]:
    return _DECODER.decode(data)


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
