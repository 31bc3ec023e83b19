"""OTLP's binary encoding."""

import base64
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

from google.protobuf.message import DecodeError
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.common.v1.common_pb2 import AnyValue, KeyValue

from artifacts_server.errors import InvalidInput, TooLarge
from artifacts_server.server.features.traces.staging import MAX_SPANS
from artifacts_server.traces.otlp_json import PARENT_IS_REMOTE, STATUS_ERROR
from artifacts_server.traces.spans import GEN_AI_EVENT, Exported

MAX_FIELDS = 2_000_000
# Decoding takes up to a hundred times a body's size, which is harmless below this.
_UNCOUNTED_BYTES = 256 << 10
_LENGTH_DELIMITED = 2
_FIXED_BYTES = {1: 8, 5: 4}


def _require_few_fields(body: bytes) -> None:
    """Counts the spans and fields before any is decoded, since an empty one takes only two bytes."""
    position, fields, counts = 0, 0, Counter[str]()
    enclosing = [(ExportTraceServiceRequest.DESCRIPTOR, len(body))]
    while position < len(body):
        while position >= enclosing[-1][1]:
            enclosing.pop()
        tag, position = _varint(body, position)
        if tag & 7 in _FIXED_BYTES:
            position += _FIXED_BYTES[tag & 7]
        elif tag & 7 in (0, _LENGTH_DELIMITED):
            number, position = _varint(body, position)
            field = enclosing[-1][0].fields_by_number.get(tag >> 3) if tag & 7 else None
            if field and field.message_type:
                enclosing.append((field.message_type, position + number))
                counts[name := field.name] += 1
                if counts[name] > MAX_SPANS and name.endswith("spans"):
                    raise TooLarge(f"the request has more than the limit of {MAX_SPANS:,} {name}")
            elif tag & 7:
                position += number
        if (fields := fields + 1) > MAX_FIELDS:
            raise TooLarge(f"the request has more than the limit of {MAX_FIELDS:,} fields")


def _varint(body: bytes, position: int) -> tuple[int, int]:
    """Reads a number, and returns it with the position after it."""
    if position < len(body) and body[position] < 128:
        return body[position], position + 1
    number = 0
    for count, byte in enumerate(body[position : position + 10]):
        number |= (byte & 127) << 7 * count
        if byte < 128:
            return number, position + count + 1
    raise DecodeError


def read(body: bytes) -> Iterator[Exported]:
    try:
        if len(body) > _UNCOUNTED_BYTES:
            _require_few_fields(body)
        request = ExportTraceServiceRequest.FromString(body)
    except DecodeError:
        raise InvalidInput("the body is not OTLP's protobuf for traces") from None
    for group in request.resource_spans:
        resource = _mapping(group.resource.attributes)
        for span in (each for scope in group.scope_spans for each in scope.spans):
            thrown = [event.attributes for event in span.events if event.name == "exception"]
            yield Exported(
                *(span.trace_id.hex(), span.span_id.hex(), span.parent_span_id.hex()),
                span.flags & PARENT_IS_REMOTE == PARENT_IS_REMOTE,
                *(span.name, span.start_time_unix_nano, span.end_time_unix_nano),
                _mapping(span.attributes),
                *(span.status.code == STATUS_ERROR, span.status.message),
                _mapping(thrown[-1] if thrown else ()),
                resource,
                {
                    each.name: _mapping(each.attributes)
                    for each in span.events
                    if each.name.startswith(GEN_AI_EVENT)
                },
            )


def _mapping(pairs: Iterable[KeyValue]) -> dict[str, Any]:
    return {pair.key: (value := pair.value).string_value or _plain(value) for pair in pairs}


def _plain(value: AnyValue) -> Any:
    match kind := value.WhichOneof("value"):
        case "array_value":
            return [*map(_plain, value.array_value.values)]
        case "kvlist_value":
            return _mapping(value.kvlist_value.values)
        case "bytes_value":
            return base64.b64encode(value.bytes_value).decode()
    return kind and getattr(value, kind)
