"""Python values as the JSON of a run, and the refusal of one that no server would take."""

import base64
import dataclasses
import json
from collections import UserString
from collections.abc import Collection, Mapping
from contextlib import suppress
from enum import Enum
from typing import Any

from pydantic import BaseModel, ValidationError
from pydantic_core import to_jsonable_python

from artifacts_server.client.requests import ArtifactsError, split_repo
from artifacts_server.common.defaults import DEEPEST_RUN
from artifacts_server.common.validation import Problem
from artifacts_server.errors import Refusal
from artifacts_server.wire import js_json, name_rules, run_message
from artifacts_server.wire.runs import BINARY_TAG, RunRecord

# How NumPy, PyTorch, pandas, Polars and Arrow give all their items. Their reprs show only the first few.
_WHOLE_LISTS = ("tolist", "to_pylist", "to_dicts", "to_list")


def encode(value: Any) -> bytes:
    try:
        text = json.dumps(plain(value), separators=(",", ":"), ensure_ascii=False)
    except (ValueError, RecursionError) as problem:
        raise _unwritable(problem) from None
    return text.encode("utf-8", "backslashreplace")


def plain(value: Any) -> Any:
    """Converts a value to JSON's types. Bytes get Code Mode's tag.

    An object with no JSON form becomes its repr, so that the run is still kept.
    """
    try:
        return _plain(value)
    except RecursionError as problem:
        raise _unwritable(problem) from None


def _unwritable(problem: Exception) -> ArtifactsError:
    cause = "it holds itself, or nests too deeply" if isinstance(problem, RecursionError) else problem
    return ArtifactsError(f"the run cannot be written as JSON: {cause}")


def _plain(value: Any) -> Any:
    if isinstance(value, Enum):
        return _plain(value.value)
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, bytes | bytearray | memoryview):
        return {BINARY_TAG: "Uint8Array", "data": base64.b64encode(bytes(value)).decode()}
    if isinstance(value, list | tuple):
        return [*map(_plain, value)]
    if isinstance(value, Mapping):
        return _object(value)
    try:
        simpler = _simpler(value)
    except Exception:  # An object's own methods may raise anything.
        return _repr(value)
    return _repr(value) if type(simpler) is type(value) else _plain(simpler)


def _object(mapping: Mapping[Any, Any]) -> dict[str, Any]:
    """Converts a mapping. Keys that are spelled alike, such as 1 and "1", are numbered to keep both."""
    fields: dict[str, Any] = {}
    for position, (key, item) in enumerate(mapping.items()):
        name = key if isinstance(key, str) else _key(key)
        while name in fields:
            name = f"{name} {position}"
        fields[name] = _plain(item)
    return fields


def _key(key: Any) -> str:
    spelled = repr(key) if isinstance(key, bytes) else _plain(key)
    return spelled if isinstance(spelled, str) else json.dumps(spelled, ensure_ascii=False)


def _simpler(value: Any) -> Any:
    """Takes an object, such as a model or a data frame, one step towards JSON's types."""
    kind = type(value)
    if isinstance(value, UserString):
        return str(value)
    if isinstance(value, BaseModel):
        return value.model_dump(by_alias=True)
    if dataclasses.is_dataclass(kind):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(kind)}
    if hasattr(kind, "iloc"):  # pandas, whose labels are part of the data.
        if value.ndim == 2:
            return value.to_dict("split")
        return {"index": value.index, "data": value.tolist()}
    if getattr(getattr(value, "dtype", None), "kind", None) in ("M", "m") and hasattr(kind, "astype"):
        return value.astype(str).tolist()  # NumPy's times, which would become bare nanoseconds.
    if method := next((name for name in _WHOLE_LISTS if hasattr(kind, name)), None):
        return getattr(value, method)()
    if isinstance(value, Collection) and not isinstance(value, range):
        return list(value)
    # Recording an iterator would use it up, and it may never end.
    return _repr(value) if hasattr(kind, "__next__") else to_jsonable_python(value, fallback=_repr)


def _repr(value: Any) -> str:
    with suppress(Exception):
        return repr(value)
    return object.__repr__(value)


def check(repo: str, fields: dict[str, Any], content: bytes = b"") -> None:
    """Refuses a run that no server would take. Limits that settings decide are not known here.

    `content` is `fields` as JSON, which is needed to check its depth.
    """
    namespace, name = split_repo(repo)
    try:
        name_rules.check_namespace(namespace)
        name_rules.check_repo(name)
        record = RunRecord.model_validate(fields)
        run_message.build_message(record, record.id or "")
    except ValidationError as invalid:
        raise ArtifactsError(f"the run is not valid: {Problem.first_of(invalid).describe()}") from None
    except Refusal as refusal:
        raise ArtifactsError(f"the run is not valid: {refusal}") from None
    if js_json.deeper_than(fields, content, DEEPEST_RUN + 1):
        raise ArtifactsError(f"the run is not valid: it nests deeper than {DEEPEST_RUN} levels")
