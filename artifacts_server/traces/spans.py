"""A span as an exporter sent it, and the little that a run needs of it."""

from collections.abc import Callable, Mapping
from typing import Any, Literal, NamedTuple, Self

import msgspec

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
