"""A folder of CSV, JSON and Markdown files as read-only SQL tables and documents."""

import csv
import io
import json
import os
import re
import sqlite3
import tempfile
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from itertools import chain, count
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field
from typing_extensions import TypedDict

from artifacts_server.codemode.connectors import Connector, ToolError
from artifacts_server.codemode.values import AgentError

QUERY_SECONDS = 20
MAX_ROWS = 10_000
MAX_CHARACTERS = 500_000

_READING = (sqlite3.SQLITE_SELECT, sqlite3.SQLITE_READ, sqlite3.SQLITE_FUNCTION, sqlite3.SQLITE_RECURSIVE)
# A leading zero marks a code, not a number.
_NUMBER = re.compile(r"-?(?:0|[1-9][0-9]{0,17})(\.[0-9]+)?([eE][-+][0-9]{1,2})?")


class Table(TypedDict):
    name: str
    columns: list[str]
    rows: int


class Rows(TypedDict):
    rows: list[dict[str, Any]]
    truncated: bool


@contextmanager
def files_connector(
    folder: str | os.PathLike[str], name: str = "data", *, leave_out: Iterable[Path] = ()
) -> Iterator[Connector]:
    """Makes a read-only connector of a folder's files.

    CSV files and JSON lists of objects become tables. Markdown, text and other JSON are documents.
    """
    with tempfile.TemporaryDirectory(prefix="artifacts-files-") as scratch:
        database = Path(scratch, "tables.sqlite")
        listed, texts = _load(Path(folder), database, {path.resolve() for path in leave_out})

        def tables() -> list[Table]:
            """The SQL tables. Lists and objects in a row are JSON text: use json_each and json_extract."""
            return listed

        def query(
            sql: str,
            params: list[str | int | float | None] | None = None,
            limit: Annotated[int, Field(ge=1, le=MAX_ROWS)] = 200,
        ) -> Rows:
            """Run one SQLite SELECT, with ? for each of `params`."""
            return _query(database, sql, params or [], limit)

        def documents() -> list[str]:
            """The names of the documents."""
            return list(texts)

        def read(
            name: str,
            offset: Annotated[int, Field(ge=0)] = 0,
            length: Annotated[int, Field(ge=1, le=100_000)] = 100_000,
        ) -> str:
            """A document's text, from `offset` characters in."""
            if name not in texts:
                raise ToolError("NOT_FOUND", f"there is no document {name}")
            return texts[name][offset : offset + length]

        table_names, document_names = ", ".join(each["name"] for each in listed), ", ".join(texts)
        about = f"Tables: {table_names or 'none'}. Documents: {document_names or 'none'}."
        yield Connector(name, tables, query, documents, read, description=about)


def _load(folder: Path, database: Path, leave_out: set[Path]) -> tuple[list[Table], dict[str, str]]:
    tables: list[Table] = []
    documents = {}
    with closing(sqlite3.connect(database)) as db, db:
        for path in sorted(folder.rglob("*")):
            kind, relative = path.suffix.lower(), path.relative_to(folder)
            hidden = any(part.startswith(".") for part in relative.parts) or path.resolve() in leave_out
            if hidden or kind not in (".csv", ".json", ".md", ".txt") or not path.is_file():
                continue
            try:
                text = path.read_text(encoding="utf-8-sig")
                if (
                    parsed := _csv_table(text)
                    if kind == ".csv"
                    else _json_table(text)
                    if kind == ".json"
                    else None
                ):
                    wanted = re.sub(r"\W+", "_", str(relative.with_suffix("")))
                    name = _distinct([*(table["name"] for table in tables), wanted])[-1]
                    tables.append(_add_table(db, name, _distinct(parsed[0]), parsed[1]))
                else:
                    documents[str(relative)] = text
            except (ValueError, csv.Error, sqlite3.Error, OverflowError, RecursionError) as problem:
                raise AgentError(f"cannot read {path}: {problem}") from None
    if not tables and not documents:
        raise AgentError(f"{folder} holds no CSV, JSON, Markdown or text files")
    return tables, documents


def _csv_table(text: str) -> tuple[list[str], Iterable[Sequence[Any]]] | None:
    reader = csv.reader(io.StringIO(text))
    lines = (line for line in reader if any(cell.strip() for cell in line))
    if not (header := next(lines, None)):
        return None

    rows = []
    for line in lines:
        if any(line[len(header) :]):
            raise ValueError(f"line {reader.line_num} has more cells than the header")
        rows.append((line + [""] * len(header))[: len(header)])
    names = [name.strip() or f"column_{number}" for number, name in enumerate(header, 1)]
    return names, zip(*map(_typed, zip(*rows, strict=True)), strict=True)


def _typed(column: Sequence[str]) -> list[Any]:
    """Converts a column to numbers only if every cell is one, so that no code is changed."""
    if all(_NUMBER.fullmatch(cell.strip()) for cell in column if cell):
        return [
            (int(cell) if cell.strip().lstrip("-").isdigit() else float(cell)) if cell else None
            for cell in column
        ]
    return [cell or None for cell in column]


def _distinct(names: Iterable[str]) -> list[str]:
    """Numbers each name that repeats, in any case."""
    taken: dict[str, str] = {}
    for name in names:
        free = next(
            each for each in chain([name], (f"{name}_{n}" for n in count(2))) if each.lower() not in taken
        )
        taken[free.lower()] = free
    return list(taken.values())


def _json_table(text: str) -> tuple[list[str], Iterable[Sequence[Any]]] | None:
    items = json.loads(text)
    if not (isinstance(items, list) and all(isinstance(item, dict) for item in items) and any(items)):
        return None
    columns = list(dict.fromkeys(key for item in items for key in item))
    cells = ([item.get(column) for column in columns] for item in items)
    return columns, (
        [json.dumps(cell) if isinstance(cell, list | dict) else cell for cell in row] for row in cells
    )


def _add_table(db: sqlite3.Connection, name: str, columns: list[str], rows: Iterable[Sequence[Any]]) -> Table:
    table, *names = ('"{}"'.format(each.replace('"', '""')) for each in (name, *columns))
    db.execute(f"CREATE TABLE {table} ({', '.join(names)})")
    added = db.executemany(f"INSERT INTO {table} VALUES ({', '.join('?' * len(names))})", rows).rowcount
    return Table(name=name, columns=columns, rows=added)


def _query(database: Path, sql: str, params: list[Any], limit: int) -> Rows:
    deadline, room = time.monotonic() + QUERY_SECONDS, MAX_CHARACTERS
    with closing(sqlite3.connect(f"{database.as_uri()}?immutable=1", uri=True)) as db:
        # Their first use makes a table of sorts, which the authoriser would refuse.
        db.execute("SELECT 1 FROM json_each('0'), json_tree('0')").fetchall()
        db.set_authorizer(lambda action, *_: sqlite3.SQLITE_OK if action in _READING else sqlite3.SQLITE_DENY)
        db.set_progress_handler(lambda: time.monotonic() > deadline, 10_000)
        db.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, 4 * MAX_CHARACTERS)
        rows: list[dict[str, Any]] = []
        try:
            found = db.execute(sql, params)
            names = _distinct(column[0] for column in found.description or ())
            for row in found:
                room -= len(str(cells := dict(zip(names, row, strict=True))))
                if len(rows) == limit or room < 0:
                    return Rows(rows=rows, truncated=True)
                rows.append(cells)
        except (sqlite3.Error, OverflowError) as failure:
            if time.monotonic() > deadline:
                raise ToolError("TIMEOUT", f"the query took more than {QUERY_SECONDS} s") from None
            raise ToolError("SQL_ERROR", str(failure)) from None
        return Rows(rows=rows, truncated=False)
