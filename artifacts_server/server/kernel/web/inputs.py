"""The parsing of a request's bytes into a validated model, or into a refusal that names the field."""

import json
import re
from collections.abc import Callable, Iterable
from contextlib import AsyncExitStack
from itertools import islice
from typing import Any, TypeVar, get_origin

import msgspec
from pydantic import BaseModel, ValidationError

from artifacts_server.common.validation import Problem
from artifacts_server.errors import InvalidInput, InvalidRepoName, InvalidTtl, TooLarge
from artifacts_server.server.kernel.web.caller import Call
from artifacts_server.server.kernel.web.streams import RequestBody
from artifacts_server.server.kernel.write.spooling import spool
from artifacts_server.wire import js_json
from artifacts_server.wire.base import Body, RightsBody
from artifacts_server.wire.content import CreateRef
from artifacts_server.wire.unknown_fields import SHOWN_CHARACTERS, UnknownField, unknown_fields

Model = TypeVar("Model", bound=BaseModel)
T = TypeVar("T")

# Below this, handing a body to a thread costs more than working on it.
PARSED_ON_LOOP_BYTES = 32 << 10
IN_MEMORY_BYTES = 128 << 10
MAX_BODY_BYTES = 1 << 20
MAX_BODY_DEPTH = 32
MAX_MESSAGES = 20
# Once parsed, an empty array or object takes some thirty times its two bytes.
MAX_CONTAINERS = 1_000_000

_STRING = re.compile(rb'"(?:[^"\\]++|\\.)*+"?', re.DOTALL)
_FIELD_REFUSALS = {"/name": InvalidRepoName, "/repo": InvalidRepoName, "/ttl": InvalidTtl}


def query(call: Call, model: type[Model], *, grants_rights: bool) -> Model:
    given = call.request.query
    repeated = (
        name for name in dict(given) if len(set(given.getall(name))) > 1 and not _is_list(model, name)
    )
    for name in islice(repeated, MAX_MESSAGES):
        call.tell(f"Ignored all values of the query parameter '{name[:SHOWN_CHARACTERS]}' but the first")
    fields = query_fields(model, given.items())
    if grants_rights and (stray := next(unknown_fields(model, fields), None)):
        raise InvalidInput(
            f"Unknown query parameter '{stray.name}': send it in the body", pointer=f"/{stray.name}"
        )
    _tell_of_unknown(model, fields, call.tell, "query parameter")
    return validated(model, fields)


def query_fields(model: type[BaseModel], pairs: Iterable[tuple[str, str]]) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for name, value in pairs:
        if _is_list(model, name):
            fields.setdefault(name, []).append(value)
        else:
            fields.setdefault(name, value)
    return fields


def _is_list(model: type[BaseModel], name: str) -> bool:
    return name in model.model_fields and get_origin(model.model_fields[name].annotation) is list


async def small_body(call: Call, model: type[Model]) -> Model:
    body = await RequestBody(call.request).read_all(MAX_BODY_BYTES, "the request")
    return body_of(call, model, parsed(body or b"{}", MAX_BODY_DEPTH))


async def ignore_body(call: Call) -> None:
    try:
        await small_body(call, Body)
    except (InvalidInput, TooLarge):
        call.tell("Ignored the body: this route takes none")


def body_of(call: Call, model: type[Model], fields: dict[str, Any]) -> Model:
    """Validates a body. This is the one place that refuses an unknown field, or says it was ignored."""
    if issubclass(model, RightsBody) and (stray := next(unknown_fields(model, fields), None)):
        raise InvalidInput(f"Unknown field '{stray.name}': {stray.advice}", pointer=f"/{stray.name}")
    _tell_of_unknown(model, fields, call.tell, "field")
    return validated(model, fields, call.tell)


def _tell_of_unknown(
    model: type[BaseModel], fields: dict[str, Any], tell: Callable[[str], None], kind: str
) -> None:
    reported: set[UnknownField] = set()
    for stray in unknown_fields(model, fields):
        if stray not in reported:
            if len(reported) == MAX_MESSAGES:
                tell(f"Ignored more unknown {kind}s than these {MAX_MESSAGES}")
                return
            reported.add(stray)
            tell(f"Ignored the unknown {kind} '{stray.name}': {stray.advice}")


def is_small_and_received(call: Call, limit: int) -> bool:
    content = call.request.content
    is_small = content.total_bytes <= min(limit, PARSED_ON_LOOP_BYTES)
    return is_small and content.is_eof() and not content.exception()


async def large_body(call: Call, limit: int, what: str, setting: str, parse: Callable[[bytes], T]) -> T:
    """Reads and parses a body. A large one waits on disk, so memory does not grow with the callers."""
    if is_small_and_received(call, limit):
        return parse(call.request.content.read_nowait())
    body = RequestBody(call.request)
    if (call.request.content_length or 0) > limit:
        raise TooLarge.over(what, limit, setting)
    start = await body.read(min(limit, IN_MEMORY_BYTES) + 1)
    if len(start) <= min(limit, PARSED_ON_LOOP_BYTES):
        return parse(start)
    async with AsyncExitStack() as cleanup:
        file, size = None, len(start)
        if len(start) > min(limit, IN_MEMORY_BYTES):
            file = await cleanup.enter_async_context(call.storage.folder.workspace()) / "body"
            size = await spool(start, body, file, limit, TooLarge.over(what, limit, setting))
        # What is made of it stays in memory until the request ends, perhaps long after it was parsed.
        call.state.held.append(await call.services.body_bytes.take(size))
        return await call.services.parsing.run(lambda: parse(file.read_bytes() if file else start))


def parsed(body: bytes, max_depth: int, setting: str | None = None, wrapping: int = 1) -> dict[str, Any]:
    """Parses a JSON object within the limits. The outer `wrapping` levels do not count towards its depth.

    The Content-Type is ignored, so that plain `curl -d` works.
    """
    too_deep = f"the JSON nests deeper than the limit of {max_depth} levels"
    too_deep += f" (ARTIFACTS_{setting})" if setting else ""
    may_have_too_many = len(body) > MAX_CONTAINERS and _containers(body) > MAX_CONTAINERS
    if may_have_too_many and _containers(_STRING.sub(b"", body)) > MAX_CONTAINERS:
        raise TooLarge(f"the JSON has more than the limit of {MAX_CONTAINERS:,} arrays and objects")
    try:
        value = _decoded(body)
    except RecursionError:
        raise InvalidInput(too_deep) from None
    except ValueError as problem:
        raise InvalidInput(f"the body is not valid JSON: {str(problem).partition(';')[0]}") from None
    if not isinstance(value, dict):
        raise InvalidInput("the body must be a JSON object")
    if js_json.deeper_than(value, body, max_depth + wrapping):
        raise InvalidInput(too_deep)
    return value


def _decoded(body: bytes) -> Any:
    """Decodes JSON. It falls back on Python's parser for what records also hold: NaN and lone surrogates."""
    try:
        return msgspec.json.decode(body)
    except ValueError:
        return json.loads(body)


def _containers(source: bytes) -> int:
    return source.count(b"[") + source.count(b"{")


def validated(model: type[Model], fields: dict[str, Any], tell: Callable[[str], None] | None = None) -> Model:
    try:
        return model.model_validate(fields, context=tell)
    except ValidationError as invalid:
        problem = Problem.first_of(invalid)
        pointer = "".join(f"/{part}" for part in problem.path)
        refusal = InvalidInput if model is CreateRef else _FIELD_REFUSALS.get(pointer, InvalidInput)
        raise refusal(f"Invalid {problem.describe('request')}", pointer=pointer) from None
