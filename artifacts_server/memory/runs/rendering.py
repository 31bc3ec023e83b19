"""From an execution record to the files and message of its commit."""

import hashlib
from typing import Any, NamedTuple

from artifacts_server.common.clock import now_ms
from artifacts_server.errors import TooLarge
from artifacts_server.git.objects import GitObject, Kind
from artifacts_server.git.packs import PackedObject
from artifacts_server.memory.examples.records import ExampleDraft
from artifacts_server.memory.redaction.redactor import Redactor
from artifacts_server.memory.runs import run_facts
from artifacts_server.memory.runs.run_files import CALLS_FILE, CODE_FILES, RESULT_FILE
from artifacts_server.memory.runs.run_json import RunJson
from artifacts_server.settings import Settings
from artifacts_server.storage.catalog.runs import NewRun
from artifacts_server.wire import js_json, run_message
from artifacts_server.wire.runs import RunRecord, epoch_ms, new_execution_id

_FREE_TEXT = {"code", "intent", "log", "result", "error", "logs", "connectors", "trailers"}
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
    writer = RunJson(sent)
    redaction = redactor.begin(writer.canonical.decode())
    if redaction.needed:
        record = record.model_copy(
            update={name: redaction.value(sent[name]) for name in _FREE_TEXT & sent.keys()}
        )
    execution_id = redaction.identifier(record.id) if record.id else new_execution_id(now)
    text = run_message.of_record(record, execution_id)
    stated = record.created_at if record.updated_at is None else record.updated_at
    at = now if stated is None else epoch_ms(stated)
    digest = hashlib.sha256(writer.canonical).digest()[:16]
    facts = run_facts.read("", text, at, record.log or [], digest)
    assert facts, "the message has just been given its trailers"
    contents = _files(record, writer, settings)
    example = None
    if record.example:
        code = contents[CODE_FILES[record.language]].decode()
        example = ExampleDraft.of(record.example, record.language, code, redaction)
    files = {name: _blob(name, body, settings) for name, body in contents.items()}
    return RenderedRun(facts, text.encode(), files, redaction.count, example)


def _files(record: RunRecord, writer: RunJson, settings: Settings) -> dict[bytes, bytes]:
    code = record.code if record.code.endswith("\n") else record.code + "\n"
    try:
        outcome = writer.indented(_outcome(record), settings.max_file_bytes)
    except js_json.OutputTooLarge:
        raise _too_large(RESULT_FILE, settings) from None
    return {
        CODE_FILES[record.language]: run_message.well_formed(code).encode(),
        CALLS_FILE: writer.lines([*map(_in_call_order, record.log or ())]),
        RESULT_FILE: outcome,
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
