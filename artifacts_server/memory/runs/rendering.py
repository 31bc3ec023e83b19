"""From an execution record to the files and message of its commit."""

import hashlib
import json
from typing import Any, NamedTuple

from artifacts_server.common.clock import now_ms
from artifacts_server.errors import TooLarge
from artifacts_server.git.objects import GitObject, Kind
from artifacts_server.git.packs import PackedObject
from artifacts_server.memory.examples.records import ExampleDraft
from artifacts_server.memory.redaction.redactor import Redactor
from artifacts_server.memory.runs import run_facts
from artifacts_server.memory.runs.run_files import CALLS_FILE, CODE_FILES, RESULT_FILE
from artifacts_server.settings import Settings
from artifacts_server.storage.catalog.runs import NewRun
from artifacts_server.wire import js_json, run_message
from artifacts_server.wire.runs import RunRecord, epoch_ms, new_execution_id

_FREE_TEXT = {"code", "intent", "log", "result", "error", "logs", "connectors", "trailers"}
# The same for the same fields, whatever their order and spacing.
_CANONICAL = json.JSONEncoder(sort_keys=True, separators=(",", ":"), default=dict, check_circular=False)
_CALL_KEYS = ("seq", "connector", "method", "args", "result", "requiresApproval", "ephemeral", "state")


class RenderedRun(NamedTuple):
    facts: NewRun
    """With no commit id yet."""
    message: bytes
    files: dict[bytes, PackedObject]
    redacted: int
    example: ExampleDraft | None


def render(record: RunRecord, settings: Settings, redactor: Redactor) -> RenderedRun:
    now = now_ms()
    sent = {name: getattr(record, name) for name in record.model_fields_set}
    canonical = _CANONICAL.encode(sent)
    redaction = redactor.begin(canonical)
    if redaction.needed:
        record = record.model_copy(
            update={name: redaction.value(sent[name]) for name in _FREE_TEXT & sent.keys()}
        )
    execution_id = redaction.identifier(record.id) if record.id else new_execution_id(now)
    text = run_message.of_record(record, execution_id)
    at = next(epoch_ms(time) for time in (record.updated_at, record.created_at, now) if time is not None)
    digest = hashlib.sha256(canonical.encode()).digest()[:16]
    facts = run_facts.read("", text, at, record.log or [], digest)
    assert facts, "the message has just been given its trailers"
    contents = _files(record, settings)
    example = None
    if record.example:
        code = contents[CODE_FILES[record.language]].decode()
        example = ExampleDraft.of(record.example, record.language, code, redaction)
    files = {name: _blob(name, body, settings) for name, body in contents.items()}
    return RenderedRun(facts, text.encode(), files, redaction.count, example)


def _files(record: RunRecord, settings: Settings) -> dict[bytes, bytes]:
    code = record.code if record.code.endswith("\n") else record.code + "\n"
    calls = "".join([js_json.compact(_in_call_order(call)) + "\n" for call in record.log or []])
    try:
        outcome = js_json.indented(_outcome(record), settings.max_file_bytes) + "\n"
    except js_json.OutputTooLarge:
        raise _too_large(RESULT_FILE, settings) from None
    return {
        CODE_FILES[record.language]: run_message.well_formed(code).encode(),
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
