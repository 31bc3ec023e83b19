"""OTLP over HTTP. It answers in the request's own encoding, and refuses with OTLP's `Status`."""

import json
from collections.abc import Iterator

from aiohttp import web
from google.protobuf import json_format
from google.protobuf.message import Message
from google.rpc import code_pb2
from google.rpc.status_pb2 import Status
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse

from artifacts_server.errors import NotFound, Refusal, UnsupportedType
from artifacts_server.server.features.traces import otlp_protobuf
from artifacts_server.server.features.traces.staging import Delivery, Staging
from artifacts_server.server.kernel.web import inputs, refusals
from artifacts_server.server.kernel.web.caller import Call
from artifacts_server.traces import otlp_json

JSON, PROTOBUF = "application/json", "application/x-protobuf"
MAX_DEPTH = 150
SHOWN_REFUSALS = 5
NO_CONTENT = (
    "Some spans hold no messages, arguments or results. To record those, turn on your instrumentation's "
    "content, as with OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT=true"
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

routes = web.RouteTableDef()


@routes.post("/v1/namespaces/{namespace}/otlp/v1/{signal}")
async def export_traces(request: web.Request) -> web.Response:
    try:
        delivery = await _take_in(await Call.authenticate(request))
    except Exception as failure:
        return as_status(request, refusals.as_refusal(failure))
    response = ExportTraceServiceResponse()
    if told := [*_messages(delivery)]:
        response.partial_success.rejected_spans = delivery.refusals.total()
        response.partial_success.error_message = ". ".join(told)
    return _in_kind(request, response, 200, {})


async def _take_in(call: Call) -> Delivery:
    namespace, staging, kind = call.namespace, call.services[Staging], call.request.content_type
    call.grant.require_namespace(namespace)
    call.grant.require_scope("append")
    if call.request.match_info["signal"] != "traces":
        raise NotFound("only traces are taken: set OTEL_METRICS_EXPORTER and OTEL_LOGS_EXPORTER to none")
    if kind not in (JSON, PROTOBUF):
        raise UnsupportedType(f"the Content-Type must be {PROTOBUF} or {JSON}")

    def prepare(body: bytes) -> Delivery:
        exported = (
            otlp_protobuf.read(body) if kind == PROTOBUF else otlp_json.read(inputs.parsed(body, MAX_DEPTH))
        )
        return staging.prepare(call.grant, namespace, exported)

    # The runs are counted when their traces close.
    await call.services.commit_point.admit(call.grant, namespace, writes=1, size=1, only_ask=True)
    limit = call.settings.max_otlp_bytes
    delivery = await inputs.large_body(call, limit, "the request", "MAX_OTLP_BYTES", prepare)
    await staging.stage(call.grant, namespace, delivery)
    return delivery


def _messages(delivery: Delivery) -> Iterator[str]:
    for cause, count in delivery.refusals.most_common(SHOWN_REFUSALS):
        yield f"Spans rejected: {count:,}, since {cause}"
    if delivery.dropped:
        yield f"Spans dropped, since they have nothing to do with agents: {delivery.dropped:,}"
    if delivery.late:
        yield f"Spans that came after their trace closed, and go into runs labelled late: {delivery.late:,}"
    if delivery.lacks_content:
        yield NO_CONTENT


def as_status(request: web.Request, refusal: Refusal) -> web.Response:
    status, cause = refusals.status_of(refusal), str(refusal).encode("utf-8", "replace").decode()
    told = Status(code=_CODES.get(status, code_pb2.INVALID_ARGUMENT), message=cause)
    return _in_kind(request, told, status, refusals.headers_of(refusal))


def _in_kind(request: web.Request, message: Message, status: int, headers: dict[str, str]) -> web.Response:
    kind = PROTOBUF if request.content_type == PROTOBUF else JSON
    body = (
        message.SerializeToString()
        if kind == PROTOBUF
        else json.dumps(json_format.MessageToDict(message)).encode()
    )
    return web.Response(status=status, body=body, content_type=kind, headers=headers)
