"""The files of a run's commit, and reading them back. Pushed commits may hold anything under these names."""

import json
import stat
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import msgspec

from artifacts_server.server.kernel.storage.object_reader import ObjectReader
from artifacts_server.wire import js_json
from artifacts_server.wire.runs import Language

CODE_FILES: dict[Language, bytes] = {"js": b"run.js", "python": b"run.py"}
CALLS_FILE = b"calls.jsonl"
RESULT_FILE = b"result.json"
OWN_FILES = sorted([CALLS_FILE, RESULT_FILE, *CODE_FILES.values()])
# This is above any depth that ingest can be set to take, and far below Python's own limit.
_MAX_DEPTH = 250
# Indenting multiplies the size by up to the depth, and only `js_json` can stop halfway.
_INDENTED_NATIVELY_BYTES = 64 << 10

_NATIVE = msgspec.json.Encoder()
_NATIVE_SORTED = msgspec.json.Encoder(enc_hook=dict, order="sorted")
_SORTED = json.JSONEncoder(sort_keys=True, separators=(",", ":"), default=dict, check_circular=False)


class RunJson:
    """The writer of one record's JSON, which uses msgspec where that gives the same bytes as `js_json`.

    The bytes fix a run's commit id and its digest, so they may never depend on which writer was used.
    """

    def __init__(self, sent: Mapping[str, Any]) -> None:
        has_tiny_time = _is_tiny(sent.get("created_at")) or _is_tiny(sent.get("updated_at"))
        is_alike = not has_tiny_time and _is_spelled_alike([sent.get("log"), sent.get("result")])
        try:
            native = _NATIVE_SORTED.encode(sent) if is_alike else b""
        except UnicodeEncodeError:  # A lone surrogate.
            native = b""
        self._is_native = bool(native)
        is_unescaped = native and native.isascii() and b"\x7f" not in native
        self.canonical = native if is_unescaped else _SORTED.encode(sent).encode()
        """The record's JSON, which is the same for the same fields, whatever their order and spacing."""

    def lines(self, values: Sequence[Any]) -> bytes:
        if self._is_native:
            return _NATIVE.encode_lines(values)
        return js_json.to_bytes("".join([js_json.compact(value) + "\n" for value in values]))

    def indented(self, value: Any, limit: int) -> bytes:
        if self._is_native and len(self.canonical) <= _INDENTED_NATIVELY_BYTES:
            return msgspec.json.format(_NATIVE.encode(value), indent=2) + b"\n"
        return js_json.to_bytes(js_json.indented(value, limit) + "\n")


def _is_spelled_alike(values: list[Any]) -> bool:
    """Says whether both writers spell these values alike.

    They differ on whole and extreme floats, on huge integers, and on the place of numbers as keys.
    """
    keys: set[str] = set()
    containers: list[Iterable[Any]] = [values]
    for container in containers:  # The list grows as more are found.
        for value in container:
            if (kind := type(value)) is str:  # Most values are strings.
                continue
            if kind is dict:
                keys.update(value)
                containers.append(value.values())
            elif kind is list:
                containers.append(value)
            elif kind is float:
                if not 1e-4 <= abs(value) < 1e15 or value.is_integer():
                    return False
            elif kind is int and abs(value) >= 1 << 63:
                return False
    return not any(map(str.isdigit, keys))


def _is_tiny(time: object) -> bool:
    return isinstance(time, float) and time < 1


class RunFiles:
    def __init__(self, reader: ObjectReader, sha: str) -> None:
        self._reader = reader
        commit = reader.commit(sha)
        self.message = commit.message
        self.ids = {
            name: entry.id for name, entry in reader.tree(commit.tree).items() if stat.S_ISREG(entry.mode)
        }
        self.language = next((language for language, name in CODE_FILES.items() if name in self.ids), None)

    def contents(self, name: bytes) -> bytes:
        return self._reader.read(self.ids[name]).body if name in self.ids else b""

    def size(self, name: bytes) -> int:
        info = self._reader.describe(self.ids[name]) if name in self.ids else None
        return info.size if info else 0

    def code(self) -> str | None:
        return self.contents(CODE_FILES[self.language]).decode("utf-8", "replace") if self.language else None

    def calls(self) -> list[Any]:
        return [json_or_text(line) for line in call_lines(self.contents(CALLS_FILE))]

    def result(self) -> Any:
        return json_or_text(self.contents(RESULT_FILE) or b"null")


def call_lines(source: bytes) -> list[bytes]:
    return [line for line in source.split(b"\n") if line.strip()]


def json_or_text(source: bytes) -> Any:
    """Parses JSON, or gives the text itself if it is invalid or too deep."""
    try:
        value = _finite(source)
        if not js_json.deeper_than(value, source, _MAX_DEPTH):
            return value
    except (ValueError, RecursionError):
        pass
    return source.decode("utf-8", "replace")


def _finite(source: bytes) -> Any:
    """Parses JSON but refuses infinity, which no reply can hold. Only `json` takes a lone surrogate."""
    try:
        return msgspec.json.decode(source)
    except ValueError:
        json.dumps(value := json.loads(source), allow_nan=False)
        return value
