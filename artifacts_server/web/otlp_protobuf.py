"""OTLP's binary encoding."""

import base64
from collections.abc import Iterable, Iterator
from typing import Any

from google.protobuf.message import DecodeError
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.common.v1.common_pb2 import AnyValue, KeyValue

from artifacts_server.errors import InvalidInput
from artifacts_server.traces.otlp_json import PARENT_IS_REMOTE, STATUS_ERROR
from artifacts_server.traces.spans import GEN_AI_EVENT, Exported


def read(body: bytes) -> Iterator[Exported]:
    try:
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
