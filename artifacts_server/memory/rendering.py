"""From an execution record to the files and message of its commit."""

import hashlib
import json
import uuid
from typing import Any, NamedTuple

from artifacts_server.clock import now_ms
from artifacts_server.errors import TooLarge
from artifacts_server.git.objects import GitObject, Kind
from artifacts_server.git.packs import PackedObject
from artifacts_server.memory import js_json, message
from artifacts_server.settings import Settings
from artifacts_server.wire.runs import RunRecord

CODE_FILES = {"js": b"run.js", "python": b"run.py"}
CALLS_FILE = b"calls.jsonl"
RESULT_FILE = b"result.json"

_CALL_KEYS = ("seq", "connector", "method", "args", "result", "requiresApproval", "ephemeral", "state")


class RenderedRun(NamedTuple):
    execution_id: str
    status: str
    at: int
    subject: str
    message: bytes
    files: dict[bytes, PackedObject]
    digest: bytes


def render(record: RunRecord, settings: Settings) -> RenderedRun:
    digest = _digest(record)
    now = now_ms()
    execution_id = record.id or f"exec_{now:016d}_{uuid.uuid4()}"
    message.check_execution_id(execution_id)
    subject = message.subject(record)
    text = f"{subject}\n\n{message.trailers(record, execution_id)}"
    at = next(int(time) for time in (record.updated_at, record.created_at, now) if time is not None)
    files = {name: _blob(name, contents, settings) for name, contents in _files(record, settings).items()}
    return RenderedRun(execution_id, record.status, at, subject, text.encode(), files, digest)


def _digest(record: RunRecord) -> bytes:
    """Of the fields that were sent, whatever their order and spacing."""
    sent = {name: getattr(record, name) for name in record.model_fields_set}
    return hashlib.sha256(json.dumps(sent, sort_keys=True, separators=(",", ":")).encode()).digest()[:16]


def _files(record: RunRecord, settings: Settings) -> dict[bytes, bytes]:
    code = record.code if record.code.endswith("\n") else record.code + "\n"
    calls = "".join([js_json.compact(_in_call_order(call)) + "\n" for call in record.log or []])
    try:
        outcome = js_json.indented(_outcome(record), settings.max_file_bytes) + "\n"
    except js_json.OutputTooLarge:
        raise _too_large(RESULT_FILE, settings) from None
    return {
        CODE_FILES[record.language]: message.well_formed(code).encode(),
        CALLS_FILE: js_json.to_bytes(calls),
        RESULT_FILE: js_json.to_bytes(outcome),
    }


def _in_call_order(call: dict[str, Any]) -> dict[str, Any]:
    """Keys that the format does not name, such as a failed call's `error`, follow those it does."""
    return {key: call[key] for key in _CALL_KEYS if key in call} | call


def _outcome(record: RunRecord) -> dict[str, Any]:
    outcome: dict[str, Any] = {"status": record.status}
    if "result" in record.model_fields_set:
        outcome["result"] = record.result
    if record.error is not None:
        outcome["error"] = record.error
    if record.logs is not None:
        outcome["logs"] = record.logs
    return outcome


def _blob(name: bytes, contents: bytes, settings: Settings) -> PackedObject:
    if len(contents) > settings.max_file_bytes:
        raise _too_large(name, settings)
    return PackedObject.of(GitObject(Kind.BLOB, contents))


def _too_large(name: bytes, settings: Settings) -> TooLarge:
    return TooLarge.over(f"the run's {name.decode()}", settings.max_file_bytes, "MAX_FILE_BYTES")
