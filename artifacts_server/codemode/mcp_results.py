"""What a program is given for an MCP tool's reply."""

import json
import math
from typing import TYPE_CHECKING, Any

from artifacts_server.codemode import schemas
from artifacts_server.codemode.connectors import Schema, ToolError
from artifacts_server.wire import js_json

if TYPE_CHECKING:
    from mcp.types import CallToolResult

SHAPES = "A method that returns an unknown type gives one value for one piece of content, and else a list."


def value_of(reply: "CallToolResult", schema: Schema) -> Any:
    texts = [block.text for block in reply.content if block.type == "text"]
    if reply.is_error:
        raise ToolError("TOOL_ERROR", "\n".join(texts) or json.dumps(reply.structured_content))
    if reply.structured_content is not None:
        return reply.structured_content
    if len(texts) < len(reply.content):
        return [block.model_dump(mode="json", by_alias=True, exclude_none=True) for block in reply.content]
    return _of_texts(texts, schemas.read(schema))


def _of_texts(texts: list[str], expected: schemas.Type) -> Any:
    """Python's SDK sends a text for each item of a list, so only a schema reveals a list of one."""
    parsed = [*map(_parsed, texts)]
    alone = parsed[0] if len(parsed) == 1 else parsed
    match expected:
        case "string":
            return "\n".join(texts)
        case schemas.Container("array", of) if len(parsed) != 1 or not isinstance(alone, list):
            return [_of_texts([text], of) for text in texts]
        case schemas.Record({"result": field, **others}) if not (
            others or (isinstance(alone, dict) and "result" in alone)
        ):
            return {"result": _of_texts(texts, field.type)}  # As that SDK wraps what is not an object.
        case _:
            return alone


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(text)
    return number


def _parsed(text: str) -> Any:
    """Text stays text if it would not be spelled the same again, as with the version 1.10."""
    try:
        value = json.loads(text.removeprefix("\ufeff"), parse_float=_finite, parse_constant=_finite)
    except (ValueError, RecursionError):
        return text
    return value if isinstance(value, dict | list) or js_json.itemwise(value) == text else text
