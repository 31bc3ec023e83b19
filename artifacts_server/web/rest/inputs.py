"""From a request's bytes to a validated model, or to a refusal that names the field."""

import json
from itertools import chain
from typing import Any, TypeVar

from aiohttp import web
from pydantic import BaseModel, ValidationError

from artifacts_server.errors import InvalidInput, InvalidRepoName, InvalidTtl
from artifacts_server.web.streams import RequestBody

Model = TypeVar("Model", bound=BaseModel)

MAX_BODY_BYTES = 1 << 20
MAX_BODY_DEPTH = 32

_FIELD_REFUSALS = {"/name": InvalidRepoName, "/repo": InvalidRepoName, "/ttl": InvalidTtl}


async def small_body(request: web.Request, model: type[Model]) -> Model:
    body = await RequestBody(request).read_all(MAX_BODY_BYTES, "the request")
    return validated(model, parsed(body or b"{}", MAX_BODY_DEPTH))


def parsed(body: bytes, max_depth: int, setting: str | None = None) -> dict[str, Any]:
    """Whatever the Content-Type, so that a plain `curl -d` works."""
    too_deep = f"the JSON nests deeper than the limit of {max_depth} levels"
    too_deep += f" (ARTIFACTS_{setting})" if setting else ""
    try:
        value = json.loads(body)
    except RecursionError:
        raise InvalidInput(too_deep) from None
    except ValueError as problem:
        raise InvalidInput(f"the body is not valid JSON: {str(problem).partition(';')[0]}") from None
    if not isinstance(value, dict):
        raise InvalidInput("the body must be a JSON object")
    if body.count(b"[") + body.count(b"{") > max_depth and _deeper_than(value, max_depth):
        raise InvalidInput(too_deep)
    return value


def _deeper_than(value: dict[str, Any], limit: int) -> bool:
    """The outermost object does not count: its fields may each nest `limit` levels."""
    level: list[Any] = [value]
    for _ in range(limit + 1):
        children = chain.from_iterable(each.values() if type(each) is dict else each for each in level)
        level = [child for child in children if type(child) in (dict, list)]
        if not level:
            return False
    return True


def validated(model: type[Model], fields: dict[str, Any]) -> Model:
    try:
        return model.model_validate(fields)
    except ValidationError as invalid:
        problem = invalid.errors(include_input=False)[0]
        path = [str(part) for part in problem["loc"]]
        pointer = "".join(f"/{part}" for part in path)
        refusal = _FIELD_REFUSALS.get(pointer, InvalidInput)
        raise refusal(f"Invalid {'.'.join(path) or 'request'}: {problem['msg']}", pointer=pointer) from None
