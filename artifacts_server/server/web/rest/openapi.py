"""The OpenAPI description, made from the routes' own annotations and models."""

import inspect
import json
import re
from functools import cache
from importlib.metadata import version
from types import NoneType
from typing import Any, get_args, get_origin

from pydantic import BaseModel, TypeAdapter
from pydantic.json_schema import JsonSchemaMode

from artifacts_server.server.kernel.web.endpoint import Endpoint
from artifacts_server.server.web.rest import ENDPOINTS
from artifacts_server.wire.base import Message, Page
from artifacts_server.wire.commits import Conflicts, CreateMerge
from artifacts_server.wire.repos import ShallowFork
from artifacts_server.wire.runs import RunBatch, RunRecord

Schema = dict[str, Any]

_RIGHTS = (
    "A route needs a token with the `read` scope, unless it says otherwise. "
    "A route for examples also needs their example scope on the token."
)
_PLACEHOLDER = re.compile(r"\{(\w+)(?::[^}]*)?\}")
_BYTES = {"*/*": {"schema": {"type": "string", "format": "binary"}}}
_UPLOAD = {"application/octet-stream": _BYTES["*/*"]}


class Source(BaseModel):
    pointer: str


class Error(BaseModel):
    code: int
    message: str
    documentation_url: str
    source: Source | None = None


class Failure(BaseModel):
    result: Conflicts | None
    success: bool
    errors: list[Error]
    messages: list[Message]


class ResultInfo(BaseModel):
    per_page: int
    count: int
    cursor: str | None = None
    page: int | None = None
    total_pages: int | None = None
    total_count: int | None = None


def _result_type(endpoint: Endpoint) -> Any:
    gives = endpoint.gives
    return list[get_args(gives)[0]] if get_origin(gives) is Page else gives  # type: ignore[misc]


@cache
def document(base_url: str | None) -> bytes:
    wanted: dict[Any, JsonSchemaMode] = dict.fromkeys([Failure, ResultInfo, Message], "serialization")
    wanted |= {_result_type(each): "serialization" for each in ENDPOINTS}
    wanted |= {each.takes: "validation" for each in ENDPOINTS if each.takes}
    found, definitions = TypeAdapter.json_schemas(
        [(kind, mode, TypeAdapter(kind)) for kind, mode in wanted.items()],
        ref_template="#/components/schemas/{model}",
    )
    schemas = {kind: schema for (kind, _), schema in found.items()}
    paths: dict[str, Schema] = {}
    for each in ENDPOINTS:
        paths.setdefault(_PLACEHOLDER.sub(r"{\1}", each.path), {})[each.method.lower()] = _operation(
            each, schemas
        )
    description = {
        "openapi": "3.1.0",
        "info": {"title": "artifacts-server", "version": version("artifacts-server"), "description": _RIGHTS},
        "servers": [{"url": f"{(base_url or '').rstrip('/')}/v1"}],
        "security": [{"token": []}],
        "paths": paths,
        "components": {
            "schemas": definitions["$defs"],
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
    }
    return json.dumps(description, indent=1).encode()


def _operation(endpoint: Endpoint, schemas: dict[Any, Schema]) -> Schema:
    name = endpoint.handler.__name__
    operation = {
        "operationId": name,
        "summary": name.replace("_", " ").capitalize(),
        "description": inspect.getdoc(endpoint.handler),
        "tags": [_tag_of(endpoint)],
        "parameters": _parameters(endpoint),
        "responses": {
            **_successes(endpoint, schemas),
            "default": {"description": "A refusal", "content": _json(schemas[Failure])},
        },
    }
    if endpoint.is_public:
        operation["security"] = []
    if endpoint.takes:
        operation["requestBody"] = {
            "required": True,
            "content": _UPLOAD if endpoint.takes is bytes else _json(schemas[endpoint.takes]),
        }
    return operation


def _parameters(endpoint: Endpoint) -> list[Schema]:
    parameters: list[Schema] = [
        {"name": name, "in": "path", "required": True, "schema": {"type": "string", "minLength": 1}}
        for name in _PLACEHOLDER.findall(endpoint.path)
    ]
    if "query" in endpoint.hints:
        query = endpoint.hints["query"].model_json_schema()
        for name, schema in query["properties"].items():
            # A query has no null: the parameter is simply left out.
            given = {**schema.pop("anyOf", [{}])[0], **{k: v for k, v in schema.items() if v is not None}}
            required = name in query.get("required", ())
            parameters.append({"name": name, "in": "query", "required": required, "schema": given})
    return parameters


def _successes(endpoint: Endpoint, schemas: dict[Any, Schema]) -> Schema:
    if endpoint.gives is NoneType:
        return {"204": {"description": "Done"}}
    if endpoint.gives is bytes:
        return {"2XX": {"description": "The bytes", "content": _BYTES}}
    fields = {
        "result": schemas[_result_type(endpoint)],
        "success": {"const": True},
        "errors": {"type": "array", "maxItems": 0},
        "messages": {"type": "array", "items": schemas[Message]},
        **({"result_info": schemas[ResultInfo]} if get_origin(endpoint.gives) is Page else {}),
    }
    content = _json({"type": "object", "properties": fields, "required": list(fields)})
    replies = {str(endpoint.status): {"description": "The result", "content": content}}
    if endpoint.takes in (RunRecord, RunBatch, CreateMerge, ShallowFork):
        replies["200"] = {"description": "Nothing had to be written", "content": content}
    return replies


def _json(schema: Schema) -> Schema:
    return {"application/json": {"schema": schema}}


def _tag_of(endpoint: Endpoint) -> str:
    """Groups an operation by its feature, or else by its module."""
    *_, folder, module = endpoint.handler.__module__.split(".")
    return folder if ".features." in endpoint.handler.__module__ else module.removesuffix("_routes")
