"""Turning a stored run back into a record that gives the same commit."""

import re
from typing import Any

from artifacts_server.wire import run_context, run_message
from artifacts_server.wire.base import from_epoch_ms, iso
from artifacts_server.wire.run_context import CONTEXT_TRAILER
from artifacts_server.wire.runs import CONNECTORS_TRAILER, GivenVerdict, Run, epoch_ms

_OUTCOME = {"result": object, "error": str, "logs": list}


def record_of(run: Run) -> dict[str, Any]:
    """Makes a run's line of an export: its record, with `repo`, `sha` and `verdict`."""
    at = epoch_ms(iso(run.at))
    record: dict[str, Any] = {"repo": run.repo, "sha": run.sha, "id": run.execution_id, "status": run.status}
    if run.duration_ms is not None and run.duration_ms <= at:
        record["createdAt"] = _time(at - round(run.duration_ms))
    record |= {"updatedAt": _time(at), "intent": _intent(run)} | (
        {"branch": run.branch} if run.branch else {}
    )
    record |= _from_trailers(run)
    if run.code is not None or not (run.calls or "answer" in record):
        record |= {"language": run.language or "js", "code": run.code or ""}
    # A pushed commit may hold anything in its files. What no record could hold is wrapped, not left out.
    record["log"] = [call if isinstance(call, dict) else {"result": call} for call in run.calls]
    judgement = run.model_dump(include={*GivenVerdict.model_fields}, exclude_none=True)
    return record | _outcome(run.result) | {"verdict": None} | judgement


def _time(milliseconds: int) -> int | str:
    """Gives a time as milliseconds, or as text where the number would be taken for seconds."""
    return milliseconds if epoch_ms(milliseconds) == milliseconds else iso(from_epoch_ms(milliseconds))


def _intent(run: Run) -> str:
    """Returns a one-line subject as it stands in the message, since a listed intent is trimmed or cut."""
    subject = re.match(r"(.*)\n\n", run.message or "")
    return subject[1] if subject and subject[1].strip() else run.intent


def _from_trailers(run: Run) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    own: dict[str, str] = {}
    seen = set()
    for key, value in run_message.each_trailer(run.message) if run.message else run.trailers.items():
        is_first, name = key.lower() not in seen, key.lower()
        seen.add(name)
        if is_first and name == CONNECTORS_TRAILER.lower():
            fields["connectors"] = value.split(", ")
        elif is_first and not own and key == CONTEXT_TRAILER and (context := _as_written(value, run)):
            fields |= context
        elif name not in run_message.RESERVED:
            own[key] = f"{own[key]}, {value}" if key in own else value
    return fields | ({"trailers": own} if own else {})


def _as_written(line: str, run: Run) -> dict[str, Any] | None:
    """Decodes a context's trailer, or returns None if its fields would not give the same line again."""
    context = run_context.decode(line)
    is_whole = run_context.encode(context) == line and context.get("duration_ms") == run.duration_ms
    return context if is_whole else None


def _outcome(stored: Any) -> dict[str, Any]:
    """Turns a stored result.json back into a record's `result`, `error` and `logs`."""
    if stored is None:
        return {}
    rest = (
        {key: value for key, value in stored.items() if key != "status"} if isinstance(stored, dict) else None
    )
    if rest is None or not all(isinstance(value, _OUTCOME.get(key, ())) for key, value in rest.items()):
        return {"result": stored}
    return rest if all(isinstance(line, str) for line in rest.get("logs", ())) else {"result": stored}
