"""Code, JSON, patches and raw bytes as bounded lines of markup. Templates call these, off the event loop."""

import codecs
import json
import re
import time
from collections.abc import Iterator
from itertools import groupby, zip_longest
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
_MIDDLE_LEFT_OUT = "The middle is left out."
_ONLY_THE_START, _LINES_CUT = "Only the start is shown.", "Long lines are cut."
_CONFLICT_SIDES = {"<<<<<<<": "removed", "|||||||": "hunk", "=======": "added", ">>>>>>>": ""}
CONFLICT_CONTEXT_LINES = 3
_FILE_START = re.compile(r"^(?=diff --git )", re.MULTILINE)
_FILE_HEADER = re.compile(r"^diff --git (?:a/(.*) b/\1$)?")
_PATCH_LINES = {"diff --git": "file", "@@": "hunk", "+": "added", "-": "removed"}

_DURATIONS = ((3_597_000, 3_600_000, "h"), (59_950, 60_000, "min"), (999.5, 1000, "s"))


def dollars(amount: float | None) -> str:
    if amount is None:
        return "unknown"
    if 0 < amount < 0.1:
        return f"${amount:.4f}" if amount >= 0.0001 else "under $0.0001"
    return f"${amount:,.2f}"


def duration(milliseconds: float | None) -> str:
    if milliseconds is None:
        return "none"
    # A figure takes the larger unit as soon as it would be rounded up to that.
    return next(
        (f"{milliseconds / size:,.1f} {unit}" for least, size, unit in _DURATIONS if milliseconds >= least),
        f"{milliseconds:.3g} ms",
    )


Line = tuple[str, str]
"""A line's CSS class and its text."""


class Listing(NamedTuple):
    lines: list[Line]
    note: str = ""

    @property
    def is_cut(self) -> bool:
        return any(each in self.note for each in (_MIDDLE_LEFT_OUT, _ONLY_THE_START, _LINES_CUT))


def cut(text: object, limit: int) -> str:
    return whole if len(whole := str(text)) <= limit else f"{whole[:limit]}…"


def cut_inside(text: str, limit: int, gap: str = " ") -> str:
    """Cuts the middle out of a long text. The end stays, since a traceback says there what went wrong."""
    if len(text) <= limit:
        return text
    return (
        f"{text[: limit // 2]}{gap}[… {len(text) - limit:,} characters left out …]{gap}{text[-limit // 2 :]}"
    )


def code(text: str, extension: str = "", *, is_whole: bool = True) -> Listing:
    return _highlighted(*_bounded(text.removeprefix("\ufeff").replace("\r\n", "\n"), is_whole), extension)


def _highlighted(lines: list[str], note: str, extension: str) -> Listing:
    if extension not in _LEXERS:
        return Listing([("", line) for line in lines], note)
    marked = pygments.format(_tokens("\n".join(lines), _LEXERS[extension]), HtmlFormatter(nowrap=True))
    return Listing([("", Markup(line)) for line in marked.removesuffix("\n").split("\n")], note)


def _bounded(text: str, is_whole: bool, max_lines: int = MAX_LINES) -> tuple[list[str], str]:
    """Splits a text into the lines that fit the limits, and a note on what was cut."""
    room = MAX_BYTES * max_lines // MAX_LINES
    lines = text[:room].removesuffix("\n").split("\n")
    shown = [cut_inside(line, MAX_LINE_CHARACTERS) for line in lines[:max_lines]]
    if not is_whole or len(text) > room or len(lines) > max_lines:
        return shown, _ONLY_THE_START
    return shown, "" if shown == lines else _LINES_CUT


def _tokens(text: str, lexer: str) -> Iterator[tuple[Any, str]]:
    """Yields a text's tokens. What is left when the time is up stays plain."""
    deadline, done = time.monotonic() + HIGHLIGHT_SECONDS, 0
    for _, kind, piece in get_lexer_by_name(lexer).get_tokens_unprocessed(text + "\n"):
        yield kind, piece
        done += len(piece)
        if time.monotonic() > deadline:
            yield Text, text[done:]
            return


def text(item: Any, limit: int = MAX_BYTES) -> Listing:
    """Shows what is meant to be text, such as an error or a log."""
    if not isinstance(item, str) or not item.strip():
        return value(item, limit)
    return _excerpted(item.replace("\r\n", "\n"), limit, "")


def value(item: Any, limit: int = MAX_BYTES) -> Listing:
    """Shows a value as JSON, so that `"null"` is not taken for `null`. Text of several lines stays text."""
    if isinstance(item, str) and "\n" in item.strip():
        shown = text(item, limit)
        return shown._replace(note=f"This is text. {shown.note}")
    spelled = json.dumps(item, ensure_ascii=False)
    return _excerpted(
        json.dumps(item, ensure_ascii=False, indent=2) if len(spelled) <= limit else spelled, limit, "json"
    )


def _excerpted(whole: str, limit: int, extension: str) -> Listing:
    if len(whole) <= limit and whole.count("\n") < MAX_LINES:
        return _highlighted(whole.removesuffix("\n").split("\n"), "", extension)
    lines, half = cut_inside(whole, limit, "\n").removesuffix("\n").split("\n"), MAX_LINES // 2
    if len(lines) > MAX_LINES:
        lines[half:-half] = ["[… lines left out …]"]
    return _highlighted(lines, _MIDDLE_LEFT_OUT, "")


def one_line(item: Any, limit: int) -> str:
    return cut(json.dumps(item, ensure_ascii=False), limit)


def patch(whole: str, *, is_whole: bool = True, lines_per_file: int = MAX_LINES) -> Listing:
    shown, notes = [], set()
    for section in _FILE_START.split(whole):
        lines, note = _bounded(section, is_whole, lines_per_file) if section else ([], "")
        notes.add(note)
        is_header = section.startswith("diff --git")
        for line in lines:
            kind = next((name for start, name in _PATCH_LINES.items() if line.startswith(start)), "")
            is_header = is_header and kind != "hunk"
            if not is_header or kind == "file":
                shown.append((kind, _FILE_HEADER.sub(r"\1", _with_endings(kind, line))))
            elif not line.startswith(("index ", "--- ", "+++ ")):
                shown.append(("hunk", line))
        if note == _ONLY_THE_START:
            shown.append(("hunk", "[… the rest of this diff is left out …]"))
    return Listing(shown, max(notes))


def conflict(marked: str) -> Listing:
    """Shows the parts of a file that lie between conflict markers, each side in its colour."""
    lines, side = list[Line](), ""
    for line in marked.split("\n"):
        is_marker = line[:7] in _CONFLICT_SIDES and bool(side or line.startswith("<"))
        side = _CONFLICT_SIDES[line[:7]] if is_marker else side
        lines.append(
            ("hunk" if is_marker else side, cut_inside(line.removesuffix("\r"), MAX_LINE_CHARACTERS))
        )
    reach = range(-CONFLICT_CONTEXT_LINES, CONFLICT_CONTEXT_LINES + 1)
    near = {place + step for place, (kind, _) in enumerate(lines) if kind for step in reach}
    shown = [line for place, line in enumerate(lines) if place in near]
    return Listing(shown[: MAX_LINES // 10], _ONLY_THE_START * (len(shown) > MAX_LINES // 10))


def _with_endings(kind: str, line: str) -> str:
    """Keeps a changed line's invisible characters, to be shown as escapes: they may be all that differs."""
    return line.replace("\ufeff", r"\ufeff") if kind else line.removesuffix("\r")


def side_by_side(hunks: str, *, is_whole: bool) -> tuple[list[tuple[Line, Line]], str]:
    """Lays one file's patch out as rows of an old line and a new one, and returns them with a note."""
    rows: list[tuple[Line, Line]] = []
    listing = patch(hunks, is_whole=is_whole)
    lines = [(kind, line[1:]) for kind, line in listing.lines if kind != "hunk" and line[:1] != "\\"]
    for is_changed, group in groupby(lines, lambda each: bool(each[0])):
        some = [*group]
        old, new = ([each for each in some if each[0] != other] for other in ("added", "removed"))
        rows += (
            zip_longest(old, new, fillvalue=("absent", "")) if is_changed else zip(some, some, strict=True)
        )
    return rows, listing.note


def file(start: bytes, size: int, name: str) -> Listing:
    """Shows a file's start as text, or as a hex dump if it is binary."""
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
    decoded, used = codecs.utf_8_decode(start, "backslashreplace", is_whole)
    listing = code(decoded, name.rpartition(".")[2].lower(), is_whole=is_whole)
    if decoded.encode() != start[:used]:
        return listing._replace(note=f"Bytes that are not UTF-8 are written \\xNN. {listing.note}")
    return listing
