"""OTLP over HTTP. It answers in the request's own encoding, and refuses with OTLP's `Status`."""

import base64
import json
import logging
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

from aiohttp import web
from cachetools import TTLCache
from google.protobuf import json_format
from google.protobuf.message import DecodeError, Message
from google.rpc import code_pb2
from google.rpc.status_pb2 import Status
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import (
    ExportTraceServiceRequest,
    ExportTraceServiceResponse,
)
from opentelemetry.proto.common.v1.common_pb2 import AnyValue, KeyValue

from artifacts_server.errors import InvalidInput, NotFound, Refusal, TooLarge, UnsupportedType
from artifacts_server.server.features.traces.staging import MAX_SPANS, Delivery, Staging
from artifacts_server.server.kernel.web import inputs, refusals
from artifacts_server.server.kernel.web.caller import Call
from artifacts_server.traces import otlp_json
from artifacts_server.traces.otlp_json import PARENT_IS_REMOTE, STATUS_ERROR
from artifacts_server.traces.spans import KEPT_EVENTS, Exported

MAX_FIELDS = 2_000_000
# Decoding takes up to a hundred times a body's size, which is harmless below this.
_UNCOUNTED_BYTES = 256 << 10
_LENGTH_DELIMITED = 2
_FIXED_BYTES = {1: 8, 5: 4}
JSON, PROTOBUF = "application/json", "application/x-protobuf"
MAX_DEPTH = 150
SHOWN_REFUSALS = 5
WARNED_SECONDS = 600
"""How long one namespace's problem is not logged again."""
NO_CONTENT = (
    "Some spans hold no messages, arguments or results. To record those, turn on your instrumentation's "
    "content, as with OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT=SPAN_ONLY"
)

_CODES = {
    401: code_pb2.UNAUTHENTICATED,
    403: code_pb2.PERMISSION_DENIED,
    404: code_pb2.NOT_FOUND,
    408: code_pb2.DEADLINE_EXCEEDED,
    413: code_pb2.RESOURCE_EXHAUSTED,
    429: code_pb2.RESOURCE_EXHAUSTED,
    500: code_pb2.INTERNAL,
    503: code_pb2.UNAVAILABLE,
}

log = logging.getLogger(__name__)
routes = web.RouteTableDef()
_warned: TTLCache[tuple[str, str], bool] = TTLCache(1000, WARNED_SECONDS)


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


def read_protobuf(body: bytes) -> Iterator[Exported]:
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
                span.trace_id.hex(),
                span.span_id.hex(),
                span.parent_span_id.hex(),
                span.flags & PARENT_IS_REMOTE == PARENT_IS_REMOTE,
                span.name,
                span.start_time_unix_nano,
                span.end_time_unix_nano,
                _mapping(span.attributes),
                span.status.code == STATUS_ERROR,
                span.status.message,
                _mapping(thrown[-1] if thrown else ()),
                resource,
                {
                    each.name: _mapping(each.attributes)
                    for each in span.events
                    if each.name.startswith(KEPT_EVENTS)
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


@routes.post("/v1/namespaces/{namespace}/otlp/v1/{signal}")
async def export_traces(request: web.Request) -> web.Response:
    try:
        delivery = await _take_in(await Call.authenticate(request))
    except Exception as failure:
        refusal = refusals.as_refusal(failure)
        _warn(request, f"A request of spans was refused, since {refusal}")
        return as_status(request, refusal)
    for problem in _problems(delivery):
        _warn(request, problem)
    response = ExportTraceServiceResponse()
    if messages := [*_messages(delivery)]:
        response.partial_success.rejected_spans = delivery.refusals.total()
        response.partial_success.error_message = ". ".join(messages)
    return _encoded_reply(request, response, 200, {})


async def _take_in(call: Call) -> Delivery:
    namespace, staging, kind = call.namespace, call.services[Staging], call.request.content_type
    call.grant.require_namespace(namespace)
    call.grant.require_scope("append")
    if call.request.match_info["signal"] != "traces":
        raise NotFound("only traces are taken: set OTEL_METRICS_EXPORTER and OTEL_LOGS_EXPORTER to none")
    if kind not in (JSON, PROTOBUF):
        raise UnsupportedType(f"the Content-Type must be {PROTOBUF} or {JSON}")

    def prepare(body: bytes) -> Delivery:
        exported = read_protobuf(body) if kind == PROTOBUF else otlp_json.read(inputs.parsed(body, MAX_DEPTH))
        return staging.prepare(call.grant, namespace, exported)

    # The runs are counted when their traces close.
    await call.services.commit_point.admit(call.grant, namespace, writes=1, size=1, only_ask=True)
    limit = call.settings.max_otlp_bytes
    delivery = await inputs.large_body(call, limit, "the request", "MAX_OTLP_BYTES", prepare)
    await staging.stage(call.grant, namespace, delivery)
    return delivery


def _warn(request: web.Request, problem: str) -> None:
    """Tells the operator too, since most exporters never read the reply."""
    namespace = request.match_info["namespace"][:100]
    if (key := (namespace, re.sub(r"\d", "", problem))) not in _warned and len(_warned) < _warned.maxsize:
        _warned[key] = True
        log.warning("traces for %s: %s", namespace, problem)


def _problems(delivery: Delivery) -> Iterator[str]:
    for cause, count in delivery.refusals.most_common(SHOWN_REFUSALS):
        yield f"Spans rejected: {count:,}, since {cause}"
    if delivery.not_offered:
        yield f"The runs are recorded but not offered as examples, since {delivery.not_offered}"
    if delivery.lacks_content:
        yield NO_CONTENT


def _messages(delivery: Delivery) -> Iterator[str]:
    yield from _problems(delivery)
    if delivery.dropped:
        yield f"Spans dropped, since they have nothing to do with agents: {delivery.dropped:,}"
    if delivery.late:
        yield f"Spans that came after their trace closed, and go into runs labelled late: {delivery.late:,}"


def as_status(request: web.Request, refusal: Refusal) -> web.Response:
    status, cause = refusals.status_of(refusal), str(refusal).encode("utf-8", "replace").decode()
    reply = Status(code=_CODES.get(status, code_pb2.INVALID_ARGUMENT), message=cause)
    return _encoded_reply(request, reply, status, refusals.headers_of(refusal))


def _encoded_reply(
    request: web.Request, message: Message, status: int, headers: dict[str, str]
) -> web.Response:
    kind = PROTOBUF if request.content_type == PROTOBUF else JSON
    body = (
        message.SerializeToString()
        if kind == PROTOBUF
        else json.dumps(json_format.MessageToDict(message)).encode()
    )
    return web.Response(status=status, body=body, content_type=kind, headers=headers)
