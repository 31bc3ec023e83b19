"""Printing results as a table or as JSON, and failures as one line."""

import json
import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO, Protocol

import click

from artifacts_server.errors import CannotStart, Unavailable

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")
_EXTRAS = {
    **dict.fromkeys(["_quickjs", "pydantic_monty", "openai", "mcp", "httpx2"], "agents"),
    **dict.fromkeys(["bashkit", "uvicorn", "starlette", "tree_sitter", "tree_sitter_javascript"], "agents"),
    **dict.fromkeys(["psycopg", "obstore", "botocore"], "cluster"),
}


class Dumpable(Protocol):
    def model_dump(self) -> dict[str, Any]: ...


def printable(text: str) -> str:
    """Escapes control characters, so that what agents and other users wrote cannot drive the terminal."""
    return _CONTROL.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def show_json(value: Any) -> None:
    click.echo(json.dumps(value, indent=2))


def show_bytes(data: bytes) -> None:
    """Prints bytes as they are, or escaped if the output is a terminal."""
    click.echo(printable(data.decode("utf-8", "replace")) if sys.stdout.isatty() else data, nl=False)


def show_one(item: Dumpable | Mapping[str, Any], as_json: bool) -> None:
    fields = item if isinstance(item, Mapping) else item.model_dump()
    if as_json:
        show_json(fields)
        return
    fields = dict(_flattened(fields))
    width = max(map(len, fields))
    for name, value in fields.items():
        click.echo(f"{name:<{width}}  {_cell(value)}")


def _flattened(fields: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    for name, value in fields.items():
        if name in ("upstream", "last_sync") and value:
            yield from ((f"{name}.{inner}", each) for inner, each in _flattened(value))
        else:
            yield name, value


def show_many(items: Sequence[Dumpable | Mapping[str, Any]], columns: Sequence[str], as_json: bool) -> None:
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    rows = [item if isinstance(item, Mapping) else item.model_dump() for item in items]
    if as_json:
        show_json(rows)
        return
    table = Table(*(Column(name.upper(), overflow="fold") for name in columns), box=None, pad_edge=False)
    for row in rows:
        table.add_row(
            *(Text(_cell(row[name][:12] if name in ("sha", "commit") else row[name])) for name in columns)
        )
    # A pipe has no width, and a program reading it wants each row on one line.
    Console(width=None if sys.stdout.isatty() else 100_000).print(table)


def _cell(value: Any) -> str:
    if value is None or value == []:
        return "-"
    if isinstance(value, bool):
        return "yes" if value else "no"
    text = ", ".join(map(str, value)) if isinstance(value, list) else str(value)
    return printable(text).replace("\n", " ")


@contextmanager
def whole_or_nothing(name: str) -> Iterator[BinaryIO]:
    """Opens a file that replaces an existing one only once it is complete. "-" is standard output."""
    if name == "-":
        yield sys.stdout.buffer
        return
    unfinished = Path(f"{name}.part")
    try:
        with unfinished.open("wb") as file:
            yield file
        unfinished.replace(name)
    except OSError as problem:
        raise click.ClickException(f"cannot write {name}: {problem.strerror}") from None
    finally:
        with suppress(OSError):
            unfinished.unlink()


@contextmanager
def explained() -> Iterator[None]:
    """Turns an expected failure, such as a missing extra, into a message of one line."""
    from artifacts_server.client import ArtifactsError

    try:
        yield
    except ModuleNotFoundError as missing:
        if not (extra := _EXTRAS.get(missing.name or "")):
            raise
        raise click.ClickException(f"this needs an extra: in a clone, run pip install '.[{extra}]'") from None
    except (ArtifactsError, CannotStart, Unavailable) as failure:
        raise click.ClickException(str(failure)) from None
    except OSError as problem:
        raise click.ClickException(f"{problem.filename or 'a file'}: {problem.strerror}") from None
