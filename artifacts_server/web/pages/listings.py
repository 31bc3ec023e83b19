"""Code, JSON, patches and raw bytes as bounded lines of markup. Templates call these, off the event loop."""

import codecs
import json
import re
import time
from collections.abc import Iterator
from typing import Any, NamedTuple

import pygments
from markupsafe import Markup
from pygments.formatters import HtmlFormatter
from pygments.lexers import get_lexer_by_name
from pygments.token import Text

MAX_BYTES = 200_000
MAX_LINES = 4000
MAX_LINE_CHARACTERS = 2000
HIGHLIGHT_SECONDS = 0.25
DUMPED_BYTES = 512
SNIFFED_BYTES = 8000

# Only lexers in wide use: a rare one may take very long over a file that was made for it.
_LEXERS = {
    **dict.fromkeys(["js", "mjs", "cjs"], "javascript"),
    **dict.fromkeys(["json", "jsonl"], "json"),
    **dict.fromkeys(["py", "python"], "python"),
    **dict.fromkeys(["yml", "yaml"], "yaml"),
    **{name: name for name in ("ts", "toml", "sh", "sql", "css", "go")},
    "rs": "rust",
}
_FILE_HEADER = re.compile(r"^diff --git (?:a/(.*) b/\1$)?")
_PATCH_LINES = {"diff --git": "file", "@@": "hunk", "+": "added", "-": "removed"}


class Listing(NamedTuple):
    lines: list[tuple[str, str]]
    """Each with its CSS class."""
    note: str = ""


def cut(text: object, limit: int) -> str:
    return whole if len(whole := str(text)) <= limit else f"{whole[:limit]}…"


def code(text: str, extension: str = "", *, is_whole: bool = True) -> Listing:
    lines, note = _bounded(text, is_whole)
    if extension not in _LEXERS:
        return Listing([("", line) for line in lines], note)
    marked = pygments.format(_tokens("\n".join(lines), _LEXERS[extension]), HtmlFormatter(nowrap=True))
    return Listing([("", Markup(line)) for line in marked.removesuffix("\n").split("\n")], note)


def _bounded(text: str, is_whole: bool) -> tuple[list[str], str]:
    lines = text[:MAX_BYTES].removeprefix("\ufeff").replace("\r\n", "\n").removesuffix("\n").split("\n")
    shown = [cut(line, MAX_LINE_CHARACTERS) for line in lines[:MAX_LINES]]
    if not is_whole or len(text) > MAX_BYTES or len(lines) > MAX_LINES:
        return shown, "Only the start is shown."
    return shown, "" if shown == lines else "Long lines are cut."


def _tokens(text: str, lexer: str) -> Iterator[tuple[Any, str]]:
    """What is left when the time is up stays plain."""
    deadline, done = time.monotonic() + HIGHLIGHT_SECONDS, 0
    for _, kind, piece in get_lexer_by_name(lexer).get_tokens_unprocessed(text + "\n"):
        yield kind, piece
        done += len(piece)
        if time.monotonic() > deadline:
            yield Text, text[done:]
            return


def value(item: Any, limit: int = MAX_BYTES) -> Listing:
    """Text as it is, and anything else as JSON."""
    if isinstance(item, str):
        return code(item[:limit], is_whole=len(item) <= limit)
    text = _json(item, limit, indent=2)
    return code(text[:limit], "json", is_whole=len(text) <= limit)


def one_line(item: Any, limit: int) -> str:
    return cut(_json(item, limit, indent=None), limit)


def _json(item: Any, limit: int, indent: int | None) -> str:
    """It stops soon after `limit`, however large the value is."""
    pieces, room = [], limit
    for piece in json.JSONEncoder(ensure_ascii=False, indent=indent).iterencode(item):
        pieces.append(piece)
        if (room := room - len(piece)) < 0:
            break
    return "".join(pieces)


def patch(text: str, *, is_whole: bool = True) -> Listing:
    lines, note = _bounded(text, is_whole)
    shown, kind = [], ""
    for line in lines:
        marked = next((name for start, name in _PATCH_LINES.items() if line.startswith(start)), "")
        is_header = kind == "file" and marked not in ("file", "hunk")
        if not is_header:
            shown.append((kind := marked, _FILE_HEADER.sub(r"\1", line)))
        elif not line.startswith(("index ", "--- ", "+++ ")):
            shown.append(("hunk", line))
    return Listing(shown, note)


def file(start: bytes, size: int, name: str) -> Listing:
    if b"\0" in start[:SNIFFED_BYTES]:
        rows = (
            f"{offset:04x}  {row.hex(' '):<48} "
            f"{''.join(chr(each) if 32 <= each < 127 else '.' for each in row)}"
            for offset in range(0, min(len(start), DUMPED_BYTES), 16)
            if (row := start[offset : offset + 16])
        )
        return Listing([("raw", row) for row in rows], "This file is binary: these are its first bytes.")
    return text_file(start, size, name)


def text_file(start: bytes, size: int, name: str) -> Listing:
    is_whole = len(start) == size
    text, used = codecs.utf_8_decode(start, "backslashreplace", is_whole)
    listing = code(text, name.rpartition(".")[2].lower(), is_whole=is_whole)
    if text.encode() != start[:used]:
        return listing._replace(note=f"Bytes that are not UTF-8 are written \\xNN. {listing.note}")
    return listing
