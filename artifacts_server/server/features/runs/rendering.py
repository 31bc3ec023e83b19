"""From an execution record to the files and message of its commit."""

import hashlib
from collections.abc import Iterator
from typing import Any, NamedTuple

from artifacts_server.common.clock import now_ms
from artifacts_server.errors import TooLarge
from artifacts_server.server.features.examples.records import NOTHING_TO_SHOW, ExampleDraft
from artifacts_server.server.features.examples.steps import calls_as_code
from artifacts_server.server.features.runs import details, run_facts
from artifacts_server.server.features.runs.run_files import CALLS_FILE, CODE_FILES, RESULT_FILE, RunJson
from artifacts_server.server.features.runs.sql.runs import NewRun
from artifacts_server.server.kernel import names
from artifacts_server.server.kernel.git.objects import GitObject, Kind
from artifacts_server.server.kernel.git.packs import PackedObject
from artifacts_server.server.kernel.redaction.redactor import Redaction, Redactor
from artifacts_server.server.kernel.settings import Settings
from artifacts_server.wire import js_json, run_context, run_message
from artifacts_server.wire.base import well_formed
from artifacts_server.wire.run_context import MAX_DURATION_MS
from artifacts_server.wire.runs import GivenVerdict, RunRecord, epoch_ms, new_execution_id

CLOCK_SKEW_MS = 300_000

_LATER_FIELDS = {*run_context.FIELDS, "branch", "repo", "sha", *GivenVerdict.model_fields}
_LATER_FIELDS |= {"session_judgement", "judges", "examples"}
_FREE_TEXT = {"code", "intent", "log", "result", "error", "logs", "connectors", "trailers"}
_CALL_KEYS = ("seq", "connector", "method", "args", "result", "requiresApproval", "ephemeral", "state")


class RenderedRun(NamedTuple):
    facts: NewRun
    """The run's row, which has no commit id yet."""
    message: bytes
    files: dict[bytes, PackedObject]
    redacted: int
    example: ExampleDraft | None
    ref: bytes | None
    """The branch that it names."""
    record: RunRecord
    """The record as it was sent."""
    messages: list[str]


def render(record: RunRecord, settings: Settings, redactor: Redactor) -> RenderedRun:
    """Redacts a record, and makes its commit's files and message."""
    now, fields, as_sent = now_ms(), vars(record), record
    sent = {name: fields[name] for name in record.model_fields_set - _LATER_FIELDS}
    earlier = "".join(record.example.earlier or ()) if record.example else ""
    if record.example:  # A record has the same digest in every release.
        sent["example"] = {name: value for name, value in record.example if name != "earlier"}
    writer, duration = RunJson(sent), duration_of(record)
    context = record.given_context(duration)
    encoded = run_context.encode(context) if context else ""
    digest = hashlib.sha256(writer.canonical).digest()[:16]
    digest = hashlib.sha256(digest + encoded.encode()).digest()[:16] if context else digest
    redaction = redactor.begin(writer.canonical.decode() + encoded + earlier)
    if redaction.needed:
        context = details.redacted(context, redaction)
        encoded = run_context.encode(context) if context else ""
        hidden = {name: redaction.value(sent[name]) for name in _FREE_TEXT & sent.keys()}
        record = record.model_copy(
            update=hidden | {name: context.get(name) for name in ("question", "answer")}
        )
    execution_id = redaction.identifier(record.id) if record.id else new_execution_id(now)
    message = run_message.build_message(record, execution_id, encoded)
    stated = record.created_at if record.updated_at is None else record.updated_at
    at = now if stated is None else epoch_ms(stated)
    known, has_too_many = details.summarize_calls(context, encoded, record.log or (), record.error)
    facts = run_facts.of_message(
        "", message, at, record.log or (), (digest, details.microseconds(duration), known)
    )
    assert facts, "the message has just been given its trailers"
    contents = _files(record, writer, settings)
    example = _example(record, contents, redaction, bool(known.session)) if record.example else None
    files = {name: _blob(name, body, settings) for name, body in contents.items()}
    ref = None if record.branch is None else names.branch_ref(record.branch, "/branch")
    messages = [*_messages(at > now + CLOCK_SKEW_MS, has_too_many)]
    if record.example and not example:
        messages.append(f"Ignored the field 'example': the run {NOTHING_TO_SHOW}")
    return RenderedRun(
        facts=facts,
        message=message.text.encode(),
        files=files,
        redacted=redaction.count,
        example=example,
        ref=ref,
        record=as_sent,
        messages=messages,
    )


def _example(
    record: RunRecord, files: dict[bytes, bytes], redaction: Redaction, has_session: bool
) -> ExampleDraft | None:
    """Drafts the record's example, or returns None if the run has nothing to show."""
    code = files.get(CODE_FILES[record.language], b"").decode() or calls_as_code(record.log or ())
    if not record.example or not (code or has_session):
        return None
    return ExampleDraft.from_offer(record.example, record.language, code, redaction)


def duration_of(record: RunRecord) -> float | None:
    if record.duration_ms is not None or record.created_at is None or record.updated_at is None:
        return record.duration_ms
    elapsed = epoch_ms(record.updated_at) - epoch_ms(record.created_at)
    return elapsed if 0 <= elapsed <= MAX_DURATION_MS else None


def _messages(is_in_future: bool, has_too_many_methods: bool) -> Iterator[str]:
    if is_in_future:
        yield "A run is dated in the future. It keeps that date, but is listed by when it arrived"
    if has_too_many_methods:
        yield (
            f"A run calls more than {details.MAX_METHODS} different methods. "
            "Filters and stats know only so many, the failed ones first"
        )


def _files(record: RunRecord, writer: RunJson, settings: Settings) -> dict[bytes, bytes]:
    try:
        outcome = writer.indented(_outcome(record), settings.max_file_bytes)
    except js_json.OutputTooLarge:
        raise _too_large(RESULT_FILE, settings) from None
    files = {}
    if (code := record.code) is not None:
        files[CODE_FILES[record.language]] = well_formed(
            code if code.endswith("\n") else code + "\n"
        ).encode()
    return files | {CALLS_FILE: writer.lines([*map(_in_call_order, record.log or ())]), RESULT_FILE: outcome}


def _in_call_order(call: dict[str, Any]) -> dict[str, Any]:
    """Orders a call's keys. Those that the format does not name, such as `error`, come last."""
    return dict.fromkeys(filter(call.__contains__, _CALL_KEYS)) | call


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
    return PackedObject.from_object(GitObject(Kind.BLOB, contents))


def _too_large(name: bytes, settings: Settings) -> TooLarge:
    return TooLarge.over(f"the run's {name.decode()}", settings.max_file_bytes, "MAX_FILE_BYTES")
