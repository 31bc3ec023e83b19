"""Reading runs from a file of JSON or JSON Lines: execution records, transcripts or traces."""

import json
import re
from collections.abc import Iterator
from itertools import groupby
from typing import Any, NamedTuple

from artifacts_server.audit import claude_code, otlp_files, transcripts
from artifacts_server.client import ArtifactsError

_CONTENT = re.compile(r"[^\s\ufeff]")


class Located(NamedTuple):
    where: str
    record: dict[str, Any]
    transcript: str | None = None
    """Where the transcript that it came from begins."""


def read_records(data: bytes) -> list[Located]:
    """Any sequence of records, arrays of them, `{"runs": [...]}`, or transcripts. Or else traces alone, or
    Claude Code's sessions alone."""
    found: list[Located] = []
    loose = [each for line, value in values(data) for each in _items(line, value)]
    for source in (otlp_files, claude_code):
        if any(source.is_item(each.record) for each in loose):
            read = source.to_records([(each.where, each.record) for each in loose])
            return [Located(f"the run {record['id']}", record) for record in read]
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
    return [each for each in found if not each.transcript or last[each.record["id"]] is each]


def _items(line: int, value: Any) -> Iterator[Located]:
    """Messages that stand each on its own line are one transcript, and so is each list of them."""
    listed = value
    if isinstance(value, dict) and "code" not in value:
        listed = value.get("runs", value.get("messages", value))
    for number, item in enumerate(listed if isinstance(listed, list) else [listed], 1):
        where = f"item {number} of the list at line {line}" if isinstance(listed, list) else f"line {line}"
        if not isinstance(item, dict):
            raise ArtifactsError(f"{where}: a run must be a JSON object")
        in_list = isinstance(listed, list) and transcripts.is_message(item)
        yield Located(where, item, f"line {line}" if in_list else None)


def values(data: bytes) -> Iterator[tuple[int, Any]]:
    """Each with the line on which it starts."""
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
