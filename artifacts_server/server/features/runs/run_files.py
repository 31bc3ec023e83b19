"""The files of a run's commit, and reading them back. Pushed commits may hold anything under these names."""

import json
import stat
from typing import Any

import msgspec

from artifacts_server.server.kernel.storage.object_reader import ObjectReader
from artifacts_server.wire import js_json
from artifacts_server.wire.runs import Language

CODE_FILES: dict[Language, bytes] = {"js": b"run.js", "python": b"run.py"}
CALLS_FILE = b"calls.jsonl"
RESULT_FILE = b"result.json"
OWN_FILES = sorted([CALLS_FILE, RESULT_FILE, *CODE_FILES.values()])

# Above any depth that ingest can be set to take, and far below Python's own limit.
_MAX_DEPTH = 250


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
    try:
        value = _finite(source)
        if not js_json.deeper_than(value, source, _MAX_DEPTH):
            return value
    except (ValueError, RecursionError):
        pass
    return source.decode("utf-8", "replace")


def _finite(source: bytes) -> Any:
    """A reply must be JSON, which has no infinity. Only Python's reader takes a lone surrogate."""
    try:
        return msgspec.json.decode(source)
    except ValueError:
        json.dumps(value := json.loads(source), allow_nan=False)
        return value
