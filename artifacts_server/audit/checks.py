"""The audit's checks: purity of Code Mode, failed calls, schema drift and assertions."""

import json
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from artifacts_server.audit import catalog as catalogs
from artifacts_server.audit import files, recordings
from artifacts_server.audit.assertions import Assertions, NumberedCall
from artifacts_server.audit.catalog import Catalog
from artifacts_server.audit.findings import Finding, Report, RunVerdict, checked
from artifacts_server.audit.recordings import Call, Recording, Source, plain
from artifacts_server.client import ArtifactsError, run_json
from artifacts_server.wire.runs import STEP

SHOWN_CHARACTERS = 500
# A refusal with a code of its own is classed by that code, whatever path or text it goes on to quote.
_OTHER_CODE = re.compile(r"^(?!TOOL_ERROR)([A-Z_]{4,}):.*", re.DOTALL)
_TIMED_OUT = re.compile(r"time[d _-]*out|time_exceeded|deadline", re.IGNORECASE)


def audit(runs: Source, *, catalog: Any = None, assertions: Any = None, code_mode: bool = False) -> Report:
    """Checks what runs did, and reports the findings. Raises `ArtifactsError` for unreadable input.

    `runs` is a trace file, or what `Client.get_run` gives, records or messages. The other two are each a
    file, or its JSON as Python values. With `code_mode`, a session that ran no code is a finding too.
    """
    return audit_recordings(recordings.load(runs), catalog, assertions, code_mode)


def audit_recordings(runs: Sequence[Recording], catalog: Any, assertions: Any, code_mode: bool) -> Report:
    if not runs:
        raise ArtifactsError("there are no runs to audit")
    tools = Catalog([] if catalog is None else _json_values(catalog))
    rules = (
        [checked(Assertions, each, "the assertions") for each in _json_values(assertions)]
        if assertions is not None
        else []
    )
    report, everything = Report(runs=[], findings=[], notes=[]), []
    for whole, parts in _grouped_runs(runs):
        made: list[NumberedCall] = []
        for run in parts:
            name = whole if run.transcript else run.name
            if run.status == "error":
                cause = (run.error or "it gave no reason")[:SHOWN_CHARACTERS]
                report.findings.append(Finding(kind="run_failed", run=name, message=cause))
            for number, call in enumerate(run.calls, len(made)):
                if call.connector != STEP:
                    made.append((name, number if run.transcript or call.seq is None else call.seq, call))
                    report.findings += _call_findings(run, made[-1], tools)
        report.runs.append(verdict := _verdict(whole, made))
        if not made and {run.follows for run in parts} - {"", *(run.id for run in parts)}:
            report.notes.append(f"{whole} made no call, but follows steps that were not audited")
        elif code_mode or verdict.sandbox_calls or any(run.code for run in parts):
            report.findings += _purity_findings(verdict, made)
        everything += made
    report.findings += [finding for each in rules for finding in each.broken_by(everything)]
    report.notes += _notes([call for _, _, call in everything], tools if catalog is not None else None, rules)
    return report


def _grouped_runs(runs: Sequence[Recording]) -> Iterator[tuple[str, list[Recording]]]:
    """Groups the runs of a transcript or a session, since a single step may well call no tool."""
    grouped: dict[str | int, list[Recording]] = {}
    for run in runs:
        session = f"the session {run.session}" if isinstance(run.session, str) else None
        whole = f"the transcript at {run.transcript}" if run.transcript else session
        grouped.setdefault(whole or id(run), []).append(run)
    for key, parts in grouped.items():
        yield str(key) if parts[0].transcript or len(parts) > 1 else parts[0].name, parts


def _json_values(given: Any) -> list[Any]:
    """Reads the JSON values of a file, or takes a Python value as one."""
    if not isinstance(given, str | os.PathLike):
        return [json.loads(run_json.encode(given))]
    try:
        found = [value for _, value in files.values(Path(given).read_bytes())]
    except ArtifactsError as problem:
        raise ArtifactsError(f"{given}: {problem}") from None
    if not found:
        raise ArtifactsError(f"{given} is empty")
    return found


def _verdict(name: str, made: Sequence[NumberedCall]) -> RunVerdict:
    direct = sum(call.is_direct for _, _, call in made)
    return RunVerdict(
        run=name,
        pure_code_mode=bool(made) and not direct,
        sandbox_calls=len(made) - direct,
        direct_calls=direct,
    )


def _purity_findings(verdict: RunVerdict, made: Sequence[NumberedCall]) -> Iterator[Finding]:
    if not made:
        yield Finding(kind="not_code_mode", run=verdict.run, message="no call came from the sandbox")
    for run, seq, call in made:
        if call.is_direct:
            yield Finding(
                kind="not_code_mode", run=run, seq=seq, tool=call.name, message="it was made directly"
            )


def _call_findings(run: Recording, made: NumberedCall, tools: Catalog) -> Iterator[Finding]:
    name, seq, call = made
    if cause := _failure(call):
        swallowed = not call.is_direct and run.status != "error"
        # A transcript tells of a call that was never answered only in what the code printed.
        evidence = cause if call.error or call.has_result else " ".join([run.error or "", *(run.logs or [])])
        yield Finding(
            kind="call_timed_out" if _TIMED_OUT.search(_OTHER_CODE.sub(r"\1", evidence)) else "call_failed",
            run=name,
            seq=seq,
            tool=call.name,
            swallowed=swallowed,
            message=cause[:SHOWN_CHARACTERS] + " (the code swallowed this)" * swallowed,
        )
    elif call.has_result and (validator := tools.validator(call)):
        for path, fault in catalogs.drift(validator, call):
            yield Finding(
                kind="schema_drift", run=name, seq=seq, tool=call.name, path=path, message=f"{path}: {fault}"
            )


def _failure(call: Call) -> str | None:
    """Says why a call failed. Returns None if it did not."""
    result = call.result if isinstance(call.result, dict) else {}
    if call.error:
        return call.error if isinstance(call.error, str) else json.dumps(call.error)
    if call.state in ("executing", "error"):
        return (
            "it threw, or never answered" if call.state == "executing" else "the run was stopped at this call"
        )
    if result.get("isError") is True:
        return json.dumps(result.get("content"), ensure_ascii=False)
    if call.connector == "drive" and call.method in ("cp", "mv") and result.get("failures"):
        return f"part of it failed: {json.dumps(result['failures'], ensure_ascii=False)}"
    return None


def _notes(calls: Sequence[Call], tools: Catalog | None, rules: Sequence[Assertions]) -> Iterator[str]:
    """Lists what could not be checked."""
    if tools is None:
        yield "with no catalog, results were not checked for schema drift"
        if unseen := [rule.tool for each in rules for rule in each.never if not any(map(rule.names, calls))]:
            yield f"with no catalog, the spelling of {', '.join(unseen)} under `never` was not checked"
        return
    if unchecked := sorted({call.name for call in calls if not tools.validator(call)}):
        yield f"the catalog has no outputSchema for {', '.join(unchecked)}"
    for rule in (rule for each in rules for rule in each.never):
        wanted = f"_{plain(rule.tool)}"
        is_listed = any(wanted.endswith(f"_{name}") or f"_{name}".endswith(wanted) for name in tools.names())
        if not is_listed and "*" not in rule.tool and not any(map(rule.names, calls)):
            yield f"{rule.tool} is not in the catalog, so check its spelling under `never`"
