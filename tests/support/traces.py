"""Traces in OTLP's JSON, and sending them in either encoding."""

import base64
import json
import os

from google.protobuf import json_format
from google.rpc.status_pb2 import Status
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import (
    ExportTraceServiceRequest,
    ExportTraceServiceResponse,
)

from tests.support.server import result, wait_until

JSON, PROTOBUF = "application/json", "application/x-protobuf"
QUESTION, ANSWER = "What do a lamp and a bulb cost?", "They cost 42."
FAILING, WORKING = "await price(item='sofa')", "await price(item='lamp') + await price(item='bulb')"
START = 1_750_000_000 * 10**9


def value(plain):
    if isinstance(plain, dict):
        return {"kvlistValue": {"values": pairs(plain)}}
    if isinstance(plain, list):
        return {"arrayValue": {"values": [*map(value, plain)]}}
    name = {str: "stringValue", bool: "boolValue", int: "intValue", float: "doubleValue"}[type(plain)]
    return {name: str(plain) if name == "intValue" else plain}


def pairs(mapping):
    return [{"key": key, "value": value(each)} for key, each in mapping.items()]


def said(role, text):
    return json.dumps([{"role": role, "parts": [{"type": "text", "content": text}]}])


class Trace:
    """By OpenTelemetry's GenAI conventions. Times are in seconds after START."""

    def __init__(self):
        self.id, self.spans = os.urandom(16).hex(), []

    def add(self, name, parent, start, end, attributes=(), error=None):
        span = {
            "traceId": self.id,
            "spanId": f"{len(self.spans) + 1:016x}",
            "parentSpanId": parent["spanId"] if parent else "",
            "name": name,
            "startTimeUnixNano": str(START + start * 10**9),
            "endTimeUnixNano": START + end * 10**9,
            "attributes": pairs(dict(attributes)),
        }
        if error:
            thrown = pairs({"exception.type": "KeyError", "exception.message": error})
            span |= {"status": {"code": 2}, "events": [{"name": "exception", "attributes": thrown}]}
        self.spans.append(span)
        return span

    def agent(self, name="shopper", parent=None, start=0, end=99, error=None, **more):
        own = {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": name}
        return self.add(f"invoke_agent {name}", parent, start, end, own | more, error)

    def model(self, parent, at, tokens, question=QUESTION, answer=None):
        attributes = {
            "gen_ai.operation.name": "chat",
            "gen_ai.response.model": "scripted-1",
            "gen_ai.usage.input_tokens": tokens,
            "gen_ai.usage.output_tokens": 1,
            "gen_ai.input.messages": said("user", question),
            **({"gen_ai.output.messages": said("assistant", answer)} if answer else {}),
        }
        return self.add("chat", parent, at, at + 1, attributes)

    def tool(self, parent, start, end, name, args, returned=None, error=None):
        attributes = {
            "gen_ai.operation.name": "execute_tool",
            "gen_ai.tool.name": name,
            "gen_ai.tool.call.arguments": json.dumps(args),
            **({} if returned is None else {"gen_ai.tool.call.result": returned}),
        }
        return self.add(f"execute_tool {name}", parent, start, end, attributes, error)


def shopping(name="shopper", question=QUESTION, note="none"):
    """Two executions, of which the first fails, and a direct call between them. The root is first."""
    trace = Trace()
    root = trace.agent(
        name, **{"gen_ai.conversation.id": f"chat-{trace.id}", "gen_ai.usage.input_tokens": 600}
    )
    trace.model(root, 1, 100, question)
    first = trace.tool(root, 2, 5, "run_code", {"code": FAILING}, error="'sofa'")
    trace.tool(first, 3, 4, "price", {"item": "sofa"}, error="'sofa'")
    trace.model(root, 6, 200, question)
    trace.tool(root, 7, 8, "stock", {"note": note}, {"lamps": 3})
    second = trace.tool(root, 9, 20, "run_code", {"code": WORKING}, 42)
    request = trace.add("GET /prices", second, 10, 19, {"http.request.method": "GET"})
    trace.tool(request, 11, 12, "price", {"item": "lamp"}, 30)
    trace.tool(second, 13, 14, "price", {"item": "bulb"}, 12)
    trace.model(root, 21, 300, question, ANSWER)
    return trace


def request(spans, resource=None):
    described = {"attributes": pairs({"service.name": "shop", **(resource or {})})}
    return {"resourceSpans": [{"resource": described, "scopeSpans": [{"spans": spans}]}]}


def as_protobuf(body):
    body = json.loads(json.dumps(body))
    for span in (each for group in body["resourceSpans"] for each in group["scopeSpans"][0]["spans"]):
        for name in ("traceId", "spanId", "parentSpanId"):
            span[name] = base64.b64encode(bytes.fromhex(span[name])).decode()
    return json_format.ParseDict(body, ExportTraceServiceRequest()).SerializeToString()


def post(namespace, body, token=None, kind=JSON, signal="traces", **headers):
    headers |= {"Content-Type": kind}
    return namespace.request("POST", f"/otlp/v1/{signal}", token, content=body, headers=headers)


def send(namespace, spans, token=None, kind=JSON, resource=None):
    body = request(spans, resource)
    return post(namespace, json.dumps(body) if kind == JSON else as_protobuf(body), token, kind)


def _parsed(response, message):
    assert response.headers["Content-Type"].startswith(response.request.headers["Content-Type"][:12])
    if response.headers["Content-Type"] == PROTOBUF:
        return message.FromString(response.content)
    return json_format.Parse(response.text, message())


def accepted(response):
    """What the exporter is told."""
    assert response.status_code == 200, response.text
    return _parsed(response, ExportTraceServiceResponse).partial_success


def refused(response):
    return response.status_code, _parsed(response, Status).message


def runs(namespace, at_least, repo=None, **filters):
    """Whole and oldest first, once there are so many."""

    def listed():
        reply = (namespace.repo(repo) if repo else namespace).get("/runs", limit=200, **filters)
        return reply.is_success and len(found := result(reply)) >= at_least and found

    found = reversed(wait_until(listed))
    return [result(namespace.repo(each["repo"]).get(f"/runs/{each['sha']}")) for each in found]


def settled(server):
    wait_until(lambda: server.metrics()['artifacts_backlog{kind="trace_pieces"}'] == 0)
