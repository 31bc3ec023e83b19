"""The audit itself."""

import json
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from artifacts_server.audit import catalog as catalogs
from artifacts_server.audit import files, recordings
from artifacts_server.audit.assertions import Assertions, Made
from artifacts_server.audit.catalog import Catalog
from artifacts_server.audit.findings import Finding, Report, RunVerdict, checked
from artifacts_server.audit.recordings import Call, Recording, Source, plain
from artifacts_server.client import ArtifactsError, run_json
from artifacts_server.wire.runs import STEP

SHOWN_CHARACTERS = 500
# A refusal with a code of its own is told by that, whatever path or text it goes on to quote.
_OTHER_CODE = re.compile(r"^(?!TOOL_ERROR)([A-Z_]{4,}):.*", re.DOTALL)
_TIMED_OUT = re.compile(r"time[d _-]*out|time_exceeded|deadline", re.IGNORECASE)


def audit(runs: Source, *, catalog: Any = None, assertions: Any = None) -> Report:
    """`runs` is a trace file, or what `Client.get_run` gives, records or messages. The other two are each a
    file, or its JSON as Python values. Input that cannot be read raises `ArtifactsError`."""
    return audit_recordings(recordings.load(runs), catalog, assertions)


def audit_recordings(runs: Sequence[Recording], catalog: Any, assertions: Any) -> Report:
    if not runs:
        raise ArtifactsError("there are no runs to audit")
    tools = Catalog([] if catalog is None else _values(catalog))
    rules = (
        [checked(Assertions, each, "the assertions") for each in _values(assertions)]
        if assertions is not None
        else []
    )
    report, everything = Report(runs=[], findings=[], notes=[]), []
    for whole, parts in _wholes(runs):
        made: list[Made] = []
        for run in parts:
            name = whole if run.transcript else run.name
            if run.status == "error":
                cause = (run.error or "it gave no reason")[:SHOWN_CHARACTERS]
                report.findings.append(Finding(kind="run_failed", run=name, message=cause))
            for number, call in enumerate(run.calls, len(made)):
                if call.connector != STEP:
                    made.append((name, number if run.transcript or call.seq is None else call.seq, call))
                    report.findings += _faults(run, made[-1], tools)
        report.runs.append(verdict := _verdict(whole, made))
        if not made and {run.follows for run in parts} - {"", *(run.id for run in parts)}:
            report.notes.append(f"{whole} made no call, but follows steps that were not audited")
        else:
            report.findings += _impurities(verdict, made)
        everything += made
    report.findings += [finding for each in rules for finding in each.broken_by(everything)]
    report.notes += _notes([call for _, _, call in everything], tools if catalog is not None else None, rules)
    return report


def _wholes(runs: Sequence[Recording]) -> Iterator[tuple[str, list[Recording]]]:
    """A transcript or a session is judged whole: one of its steps may well call no tool."""
    grouped: dict[str | int, list[Recording]] = {}
    for run in runs:
        session = f"the session {run.session}" if isinstance(run.session, str) else None
        whole = f"the transcript at {run.transcript}" if run.transcript else session
        grouped.setdefault(whole or id(run), []).append(run)
    for key, parts in grouped.items():
        yield str(key) if parts[0].transcript or len(parts) > 1 else parts[0].name, parts


def _values(given: Any) -> list[Any]:
    if not isinstance(given, str | os.PathLike):
        return [json.loads(run_json.encode(given))]
    try:
        found = [value for _, value in files.values(Path(given).read_bytes())]
    except ArtifactsError as problem:
        raise ArtifactsError(f"{given}: {problem}") from None
    if not found:
        raise ArtifactsError(f"{given} is empty")
    return found


def _verdict(name: str, made: Sequence[Made]) -> RunVerdict:
    direct = sum(call.is_direct for _, _, call in made)
    return RunVerdict(
        run=name,
        pure_code_mode=bool(made) and not direct,
        sandbox_calls=len(made) - direct,
        direct_calls=direct,
    )


def _impurities(verdict: RunVerdict, made: Sequence[Made]) -> Iterator[Finding]:
    if not made:
        yield Finding(kind="not_code_mode", run=verdict.run, message="no call came from the sandbox")
    for run, seq, call in made:
        if call.is_direct:
            yield Finding(
                kind="not_code_mode", run=run, seq=seq, tool=call.name, message="it was made directly"
            )


def _faults(run: Recording, made: Made, tools: Catalog) -> Iterator[Finding]:
    name, seq, call = made
    if cause := _failure(call):
        swallowed = not call.is_direct and run.status != "error"
        # A transcript tells of a call that was never answered only in what the code printed.
        told = cause if call.error or call.has_result else " ".join([run.error or "", *(run.logs or [])])
        yield Finding(
            kind="call_timed_out" if _TIMED_OUT.search(_OTHER_CODE.sub(r"\1", told)) else "call_failed",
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
