"""Reading runs from a file of JSON or JSON Lines: execution records, sessions, transcripts or traces."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

from artifacts_server.audit import transcripts
from artifacts_server.client import ArtifactsError
from artifacts_server.errors import Refusal
from artifacts_server.traces import assembly, conventions, otlp_json
from artifacts_server.traces.session_files import formats, turns
from artifacts_server.traces.session_files.formats import Sessions
from artifacts_server.traces.session_files.openai_messages import Branches
from artifacts_server.traces.spans import Span

MAX_NESTING = 2
"""The deepest nesting that is read: a list of exchanges, each with its request."""
_CONTENT = re.compile(r"[^\s\ufeff]")
_SIGNALS = ("resourceSpans", "resourceMetrics", "resourceLogs")
_FIELDS_OF_A_RUN = {"code", "status", "log", "answer", "calls"}
FORMATS = (
    "run records, the sessions of Claude Code, Codex and Gemini CLI, OpenAI's chat messages, "
    "Anthropic's transcripts, and OTLP's JSON"
)


class NotSupported(ArtifactsError):
    pass


def _is_otlp(item: Mapping[str, Any]) -> bool:
    return "resourceSpans" in item and "status" not in item


def _otlp_records(requests: Sequence[tuple[str, Mapping[str, Any]]]) -> list[dict[str, Any]]:
    """Makes the runs that the server would make of OTLP requests. Each comes with its place in the file."""
    traces: defaultdict[str, list[Span]] = defaultdict(list)
    for where, request in requests:
        if request and not any(signal in request for signal in _SIGNALS):
            raise ArtifactsError(f"{where}: a file of traces must hold nothing else")
        try:
            for given in otlp_json.read(request):
                if not conventions.has_valid_ids(given):
                    raise ArtifactsError(f"{where}: {conventions.ID_RULE}")
                traces[given.trace_id].append(conventions.read(given))
        except Refusal as refusal:
            raise ArtifactsError(f"{where}: {refusal}") from None
    works = [work for trace_id, spans in traces.items() for work in assembly.assemble(trace_id, spans)]
    if not works:
        raise ArtifactsError("none of the file's spans has to do with an agent")
    works.sort(key=lambda work: work.records[-1]["updatedAt"])
    return [record for work in works for record in work.records]


class Located(NamedTuple):
    """A record, with its place in the file."""

    where: str
    record: dict[str, Any]
    transcript: str | None = None
    """Where the transcript that it came from begins."""


def read_records(data: bytes, path: Path | None = None) -> list[Located]:
    """Reads all the execution records in a file, and takes its sessions to have ended."""
    if not isinstance(found := read(data, path), Sessions):
        return found
    for turn in found.latest_turns:
        turn.is_closed = True
    return of_sessions(turns.all_new_records(found.turns, lambda _: None))


def of_sessions(records: Iterable[dict[str, Any]]) -> list[Located]:
    return [Located(f"the run {record['id']}", record) for record in records]


def read(data: bytes, path: Path | None = None, branches: Branches | None = None) -> Sessions | list[Located]:
    """Reads an agent's sessions, or else the execution records that a file holds or gives."""
    try:
        listed, broken, failure = [(f"line {line}", value) for line, value in values(data)], list[int](), None
    except ArtifactsError as invalid:
        (listed, broken), failure = formats.whole_lines(data), invalid
    try:
        if sessions := formats.read(listed, broken, path, branches):
            return sessions
    except Refusal as refusal:
        raise ArtifactsError(str(refusal)) from None
    if failure:
        raise failure
    return _records(listed)


def _records(parsed: Sequence[tuple[str, Any]]) -> list[Located]:
    """Reads any mix of records, arrays of them, `{"runs": [...]}` and transcripts, or else only traces."""
    found: list[Located] = []
    loose = [*_with_replies_joined(each for place, value in parsed for each in _items(place, value))]
    if any(_is_otlp(each.record) for each in loose):
        return of_sessions(_otlp_records([(each.where, each.record) for each in loose]))
    if loose and not any(each.record.keys() & {*_FIELDS_OF_A_RUN, "role"} for each in loose):
        raise NotSupported(f"its format is not supported. These are: {FORMATS}")
    for (_, are_messages), items in groupby(
        loose, lambda each: (each.transcript, transcripts.is_message(each.record))
    ):
        listed = list(items)
        if are_messages:
            start = listed[0].transcript or listed[0].where
            records = transcripts.to_records([(each.where, each.record) for each in listed])
            listed = [Located(f"the transcript at {start}", record, start) for record in records]
        found += listed
    # A log of whole requests repeats each code execution in every later one, and the last knows most.
    last = {each.record["id"]: each for each in found if each.transcript}
    # A direct call makes a run of its own only if no later request shows the code that it goes with.
    with_code = (each.record for each in last.values() if each.record["code"] != transcripts.NO_CODE)
    taken = {call["id"] for record in with_code for call in record["log"]}
    return [
        each
        for each in found
        if not each.transcript or (last[each.record["id"]] is each and each.record["id"] not in taken)
    ]


def _with_replies_joined(items: Iterable[Located]) -> Iterator[Located]:
    """Puts each response in a log of bodies into the transcript of the request before it."""
    request = None
    for each in items:
        is_message = transcripts.is_message(each.record)
        if request and each.record.get("type") == "error" and "status" not in each.record:
            continue  # The API refused that request.
        request = (each.transcript or request) if is_message else None
        yield each._replace(transcript=request)


def _items(place: str, value: Any, depth: int = 0) -> Iterator[Located]:
    """Unpacks a JSON value into its records or messages.

    Messages that stand each on its own line are one transcript, and so is each list of them.
    """
    listed: Any = value
    if isinstance(value, dict) and "code" not in value:
        exchange = [value[name] for name in ("request", "response") if isinstance(value.get(name), dict)]
        listed = value.get("runs", value.get("messages", exchange if _holds_a_request(value) else value))
    is_list = isinstance(listed, list)
    is_transcript = is_list and not any(map(_holds_a_request, listed[:1]))
    for number, item in enumerate(listed if is_list else [listed], 1):
        where = f"item {number} of the list at {place}" if is_list else place
        if not isinstance(item, dict):
            raise ArtifactsError(f"{where}: a run must be a JSON object")
        if is_list and depth < MAX_NESTING and _holds_a_request(item):
            yield from _items(where, item, depth + 1)
        else:
            yield Located(where, item, place if is_transcript and transcripts.is_message(item) else None)


def _holds_a_request(item: Any) -> bool:
    keys = item.keys() if isinstance(item, dict) else set()
    return bool(keys & {"messages", "request"}) and not keys & {"code", "role", "sessionId", "answer", "log"}


def values(data: bytes) -> Iterator[tuple[int, Any]]:
    """Yields each JSON value in a file, with the line on which it starts."""
    decoder, line, counted, position = json.JSONDecoder(), 1, 0, 0
    try:
        text = data.decode("utf-8-sig")
        while start := _CONTENT.search(text, position):
            line, counted = line + text.count("\n", counted, start.start()), start.start()
            value, position = decoder.raw_decode(text, start.start())
            yield line, value
    except UnicodeDecodeError as problem:
        raise ArtifactsError(f"the file is not UTF-8: see byte {problem.start}") from None
    except RecursionError:
        raise ArtifactsError(f"line {line}: the JSON nests too deeply") from None
    except ValueError as problem:
        raise ArtifactsError(f"line {line}: not valid JSON: {problem}") from None
