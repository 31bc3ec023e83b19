"""OTLP's JSON encoding. Its ids are hex, which protobuf's own JSON parser would misread as base64."""

from collections.abc import Iterator
from typing import Annotated, Any

import msgspec

from artifacts_server.errors import InvalidInput
from artifacts_server.traces.spans import KEPT_EVENTS, Exported
from artifacts_server.wire.base import well_formed

STATUS_ERROR = 2
PARENT_IS_REMOTE = 0x300

_Id = Annotated[str, msgspec.Meta(pattern=r"^[0-9a-fA-F]*\Z")]


class _Message(msgspec.Struct, rename="camel"):
    """A protobuf message. Any field may be null, which means its default."""


class _Value(_Message):
    string_value: str | None = None
    bool_value: bool | None = None
    int_value: int | None = None
    double_value: float | None = None
    bytes_value: str | None = None
    array_value: "_Array | None" = None
    kvlist_value: "_Pairs | None" = None


class _Pair(_Message):
    key: str = ""
    value: _Value | None = None


class _Array(_Message):
    values: list[_Value] | None = None


class _Pairs(_Message):
    values: list[_Pair] | None = None


class _Described(_Message):
    name: str | None = None
    attributes: list[_Pair] | None = None


class _Status(_Message):
    code: int | str | None = None
    message: str | None = None


class _Span(_Described):
    trace_id: _Id | None = None
    span_id: _Id | None = None
    parent_span_id: _Id | None = None
    flags: int | None = None
    start_time_unix_nano: int | None = None
    end_time_unix_nano: int | None = None
    events: list[_Described] | None = None
    status: _Status | None = None


class _ScopeSpans(_Message):
    spans: list[_Span] | None = None


class _ResourceSpans(_Message):
    resource: _Described | None = None
    scope_spans: list[_ScopeSpans] | None = None


class _Request(_Message):
    resource_spans: list[_ResourceSpans] | None = None


def read(request: Any) -> Iterator[Exported]:
    """Yields the spans of an export request, which is given as parsed JSON."""
    try:
        # Without `strict`, a 64-bit integer may be a string.
        for group in msgspec.convert(request, _Request, strict=False).resource_spans or ():
            resource = _mapping(group.resource.attributes if group.resource else None)
            for scope in group.scope_spans or ():
                yield from (_exported(span, resource) for span in scope.spans or ())
    except (ValueError, RecursionError) as problem:
        raise InvalidInput(f"it is not OTLP's JSON for traces: {problem}") from None


def _exported(span: _Span, resource: dict[str, Any]) -> Exported:
    status = span.status or _Status()
    thrown = [event.attributes for event in span.events or () if event.name == "exception"]
    return Exported(
        (span.trace_id or "").lower(),
        (span.span_id or "").lower(),
        (span.parent_span_id or "").lower(),
        (span.flags or 0) & PARENT_IS_REMOTE == PARENT_IS_REMOTE,
        well_formed(span.name or ""),
        span.start_time_unix_nano or 0,
        span.end_time_unix_nano or 0,
        _mapping(span.attributes),
        status.code in (STATUS_ERROR, str(STATUS_ERROR), "STATUS_CODE_ERROR"),
        well_formed(status.message or ""),
        _mapping(thrown[-1] if thrown else None),
        resource,
        {
            event.name: _mapping(event.attributes)
            for event in span.events or ()
            if event.name and event.name.startswith(KEPT_EVENTS)
        },
    )


def _mapping(pairs: list[_Pair] | None) -> dict[str, Any]:
    return {well_formed(pair.key): pair.value and _plain(pair.value) for pair in pairs or ()}


def _plain(value: _Value) -> Any:
    if value.string_value is not None:
        return well_formed(value.string_value)  # JavaScript's exporter may cut a character in half.
    for scalar in (value.int_value, value.bool_value, value.double_value):
        if scalar is not None:
            return scalar
    if value.array_value:
        return [*map(_plain, value.array_value.values or ())]
    if value.kvlist_value:
        return _mapping(value.kvlist_value.values)
    return value.bytes_value and well_formed(value.bytes_value)
