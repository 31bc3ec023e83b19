"""What crosses a sandbox's wall: plain JSON of bounded size, with Code Mode's tags for the rest."""

import base64
import json
import math
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from pydantic_core import to_jsonable_python

from artifacts_server.wire.runs import BIGINT_TAG, BINARY_TAG

MAX_VALUE_CHARACTERS = 1_000_000
# Well inside what the server takes, so that every run can be committed.
MAX_DEPTH = 100


class Unstorable(Exception):
    pass


def to_json(value: Any) -> str:
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False)


def storable(value: Any, limit: int = MAX_VALUE_CHARACTERS) -> Any:
    """It counts as it goes, since a list that holds one list many times over is small until it is written."""
    too_large = f"is larger than the limit of {limit:,} characters of JSON"
    room = limit

    def plain(item: Any, depth: int) -> Any:
        nonlocal room
        room -= 1 + (
            len(item) if isinstance(item, str | bytes) else item.bit_length() // 4 if type(item) is int else 0
        )
        if room < 0:
            raise Unstorable(too_large)
        if item is None or type(item) in (str, int, bool):
            return item
        if isinstance(item, float):
            return float(item) if math.isfinite(item) else None
        if depth > MAX_DEPTH:
            raise Unstorable(f"nests deeper than the limit of {MAX_DEPTH} levels")
        if isinstance(item, Mapping):
            return {_key(plain(key, depth + 1)): plain(each, depth + 1) for key, each in item.items()}
        if isinstance(item, list | tuple | set | frozenset):
            return [plain(each, depth + 1) for each in item]
        if isinstance(item, bytes | bytearray):
            return {BINARY_TAG: "Uint8Array", "data": base64.b64encode(item).decode()}
        if type(item).__name__ == "MontyClassProxy":
            return plain(item.attributes, depth)
        return plain(to_jsonable_python(item, bytes_mode="base64", fallback=str), depth + 1)

    try:
        result = plain(value, 1)
        length = len(to_json(result))
    except ValueError as problem:
        raise Unstorable(f"cannot be written as JSON: {problem}") from None
    if length > limit:
        raise Unstorable(too_large)
    return result


def _key(key: Any) -> str:
    return key if isinstance(key, str) else to_json(key)


def untagged(value: Any) -> Any:
    """A copy for Python code, with bytes and big integers as themselves."""
    if isinstance(value, list):
        return [untagged(each) for each in value]
    if not isinstance(value, dict):
        return value
    with suppress(KeyError, TypeError, ValueError):
        if BINARY_TAG in value:
            return base64.b64decode(value["data"])
        if BIGINT_TAG in value:
            return int(value[BIGINT_TAG])
    return {key: untagged(each) for key, each in value.items()}
