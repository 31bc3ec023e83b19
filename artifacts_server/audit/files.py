"""Reading execution records from a file of JSON or JSON Lines."""

import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import click

_CONTENT = re.compile(r"[^\s\ufeff]")


class Located(NamedTuple):
    where: str
    record: dict[str, Any]


def read_records(data: bytes) -> list[Located]:
    """Any sequence of records, arrays of them, or `{"runs": [...]}`. All is parsed before any is sent."""
    records = []
    for line, value in _values(data):
        listed = value["runs"] if isinstance(value, dict) and value.keys() == {"runs"} else value
        for number, record in enumerate(listed if isinstance(listed, list) else [listed], 1):
            where = (
                f"item {number} of the list at line {line}" if isinstance(listed, list) else f"line {line}"
            )
            if not isinstance(record, dict):
                raise click.ClickException(f"{where}: a run must be a JSON object")
            records.append(Located(where, record))
    return records


def _values(data: bytes) -> Iterator[tuple[int, Any]]:
    decoder, line, counted, position = json.JSONDecoder(), 1, 0, 0
    try:
        text = data.decode(json.detect_encoding(data))
        while start := _CONTENT.search(text, position):
            line, counted = line + text.count("\n", counted, start.start()), start.start()
            value, position = decoder.raw_decode(text, start.start())
            yield line, value
    except UnicodeDecodeError as problem:
        raise click.ClickException(f"the file is not UTF-8: see byte {problem.start}") from None
    except RecursionError:
        raise click.ClickException(f"line {line}: the JSON nests too deeply") from None
    except ValueError as problem:
        raise click.ClickException(f"line {line}: not valid JSON: {problem}") from None
