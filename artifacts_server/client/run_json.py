"""Python values as the JSON of an execution record."""

import base64
import json
from collections.abc import Mapping
from typing import Any

from pydantic_core import to_jsonable_python

from artifacts_server.client.failures import ArtifactsError
from artifacts_server.wire.runs import BINARY_TAG


def encode(value: Any) -> bytes:
    try:
        return json.dumps(value, default=_plain, separators=(",", ":"), ensure_ascii=False).encode(
            "utf-8", "backslashreplace"
        )
    except (TypeError, ValueError, RecursionError) as problem:
        raise ArtifactsError(f"the run cannot be written as JSON: {problem}") from None


def _plain(value: Any) -> Any:
    """Bytes get Code Mode's tag. An object with no JSON form is recorded by its repr, so the run is kept."""
    if isinstance(value, bytes | bytearray | memoryview):
        return {BINARY_TAG: "Uint8Array", "data": base64.b64encode(value).decode()}
    if isinstance(value, Mapping):
        return dict(value)
    return to_jsonable_python(value, bytes_mode="base64", fallback=repr)
