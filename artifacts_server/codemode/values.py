"""What crosses a sandbox's wall: plain JSON of bounded size, with Code Mode's tags for the rest."""

import base64
import json
import math
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from pydantic_core import to_jsonable_python

from artifacts_server.client import ArtifactsError
from artifacts_server.wire.runs import BIGINT_TAG, BINARY_TAG

MAX_VALUE_CHARACTERS = 1_000_000
# This is well inside what the server takes, so that every run can be committed.
MAX_DEPTH = 100


class AgentError(ArtifactsError):
    """A request that cannot be carried out. `status` is what the agent host answers with."""

    def __init__(self, message: str, status: int = 400) -> None:
        super().__init__(message)
        self.status = status


class CodeFailed(Exception):
    """The program threw, or its sandbox ended."""


class Unstorable(Exception):
    """A value cannot go into a record. The message is worded to follow the value's name."""

    def about(self, what: str) -> str:
        return f"Limit exceeded: {what} {self}"


class NotJson(Unstorable):
    def about(self, what: str) -> str:
        return f"Invalid value: {what} {self}"


def to_json(value: Any) -> str:
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False)


def storable(value: Any, limit: int = MAX_VALUE_CHARACTERS) -> Any:
    """Copies a value as plain JSON, or raises `Unstorable`.

    It counts as it goes, since a list that holds one list many times over is small until it is written.
    """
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
            if not math.isfinite(item):
                raise NotJson(f"holds {item}, which has no JSON form: use None or a string")
            return float(item)
        if depth > MAX_DEPTH:
            raise Unstorable(f"nests deeper than the limit of {MAX_DEPTH} levels")
        if isinstance(item, Mapping):
            fields = {_key(plain(key, depth + 1)): plain(each, depth + 1) for key, each in item.items()}
            if len(fields) < len(item):
                raise NotJson("has two keys that are the same as text")
            return fields
        if isinstance(item, list | tuple | set | frozenset):
            return [plain(each, depth + 1) for each in item]
        if isinstance(item, bytes | bytearray):
            return {BINARY_TAG: "Uint8Array", "data": base64.b64encode(item).decode()}
        if type(item).__name__ == "MontyClassProxy":
            return plain(item.attributes, depth)
        return plain(to_jsonable_python(item, bytes_mode="base64", fallback=_convert_unknown), depth + 1)

    try:
        result = plain(value, 1)
        length = len(to_json(result))
    except ValueError as problem:
        raise NotJson(f"cannot be written as JSON: {problem}") from None
    if length > limit:
        raise Unstorable(too_large)
    return result


def _convert_unknown(item: Any) -> Any:
    """Converts an object that pydantic does not know, by its `tolist` or its class's own `__str__`."""
    if hasattr(item, "tolist"):
        return item.tolist()
    if not any("__str__" in vars(kind) for kind in type(item).__mro__[:-1]):
        raise ValueError(f"it holds a {type(item).__name__}, so convert that to plain data")
    return str(item)


def _key(key: Any) -> str:
    return key if isinstance(key, str) else to_json(key)


def untagged(value: Any) -> Any:
    """Copies a value for Python code, with bytes and big integers as themselves."""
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
