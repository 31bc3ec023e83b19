"""Attributes, of which an exporter may give any as JSON in a string, or with the wrong type."""

import json
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import msgspec

from artifacts_server.wire import js_json
from artifacts_server.wire.base import well_formed

# Well inside what a run may have. What nests deeper stays the text that it came as.
MAX_DEPTH = 100


def first(attributes: Mapping[str, Any], *names: str) -> Any:
    """UNSET if it has none of them."""
    for name in names:
        if (value := attributes.get(name)) is not None:
            return value
    return msgspec.UNSET


def parsed(value: Any) -> Any:
    if isinstance(value, str):
        with suppress(ValueError, RecursionError):
            source = value.encode()
            if not js_json.deeper_than(found := msgspec.json.decode(source), source, MAX_DEPTH):
                return found
    return value


def text(value: Any) -> str:
    if value is None or value is msgspec.UNSET:
        return ""
    return well_formed(value if isinstance(value, str) else json.dumps(value, ensure_ascii=False))


def fields(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def objects(value: Any) -> list[dict[str, Any]]:
    return [each for each in value if isinstance(each, dict)] if isinstance(value, list) else []
