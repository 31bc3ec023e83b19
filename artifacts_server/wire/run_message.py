"""A run's commit message: a subject, a blank line, and trailers that no value can forge."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from artifacts_server.errors import InvalidInput, TooLarge
from artifacts_server.wire.base import well_formed
from artifacts_server.wire.run_context import CONTEXT_TRAILER
from artifacts_server.wire.runs import (
    CONNECTORS_TRAILER,
    EXECUTION_TRAILER,
    SNIPPETS_TRAILER,
    STATUS_TRAILER,
    RunRecord,
)

FALLBACK_SUBJECT = "codemode run"
SUBJECT_UNITS = 72

# What JavaScript's trim() removes, which is not what Python's strip() does.
SPACE = "\t\n\v\f\r \xa0\u1680\u2028\u2029\u202f\u205f\u3000\ufeff" + "".join(map(chr, range(0x2000, 0x200B)))

MAX_CHARACTERS = 256 << 10
RESERVED = {key.lower() for key in (EXECUTION_TRAILER, STATUS_TRAILER, CONNECTORS_TRAILER, SNIPPETS_TRAILER)}
_KEY = re.compile(r"[A-Za-z0-9][A-Za-z0-9-]{0,127}")
_BREAKS = re.compile(r"[\x00-\x08\n-\x1f\x85\u2028\u2029]+")
_BLANK_LINES = re.compile(r"\n(?:[ \t\r]*+\n)++")
_TRAILER = re.compile(rf"(?m)^({_KEY.pattern})[ \t]*+:(.*+(?:\n[ \t].*+)*+)")
_SNIPPET = re.compile(r"""codemode\.run\(\s*(["'`])([^"'`\n]{1,256})\1""")
# A subject that some readers would take for a trailer, or that git would cut the message at.
_MISLEADING = re.compile(r"codemode-[a-z-]*\s*:|# -+ >8 -+$", re.IGNORECASE)


def subject_of(code: str, language: str, intent: str | None) -> str:
    """Picks a subject: the intent's first line, else the code's first comment, else its first line."""
    given = (intent or "").lstrip("\r\n").partition("\n")[0]
    return given if given.strip(SPACE) else _from_code(code, language)


def _from_code(code: str, language: str) -> str:
    marker = "#" if language == "python" else "//"
    first_line = ""
    for raw in code.split("\n"):
        line = raw.strip(SPACE)
        if not line.startswith(marker):
            first_line = first_line or line
        elif comment := line[len(marker) :].lstrip(SPACE):
            return _shortened(comment)
    return _shortened(first_line or FALLBACK_SUBJECT)


def _shortened(text: str) -> str:
    """Cuts a text to a subject's length, which is counted as in JavaScript, in UTF-16 code units."""
    if len(text) <= SUBJECT_UNITS and text.isascii():
        return text
    units = text[: SUBJECT_UNITS + 1].encode("utf-16-le", "surrogatepass")
    if len(units) <= 2 * SUBJECT_UNITS:
        return text
    return units[: 2 * (SUBJECT_UNITS - 3)].decode("utf-16-le", "replace") + "..."


class Message(NamedTuple):
    text: str
    subject: str
    """The subject, as `read_subject` gives it."""
    trailers: dict[str, str]
    """The trailers, as `read_trailers` gives them."""


def build_message(record: RunRecord, execution_id: str, context: str = "") -> Message:
    """Builds a record's commit message. `context` is already encoded, and has limits of its own."""
    if record.code is None and not record.log and record.answer is None:
        raise InvalidInput("Invalid code: a run with no calls and no answer must have it", pointer="/code")
    if _one_line(execution_id) != execution_id:
        problem = "an execution id cannot hold control characters, or start or end with a space"
        raise InvalidInput(problem, pointer="/id")
    lines = [first := subject(record), ""]
    by_key: dict[str, str] = {}
    for key, value in _trailers(record, execution_id, context):
        if value and (line := _one_line(value)):
            lines.append(f"{key}: {line}")
            by_key.setdefault(key.lower(), line)
    text = "\n".join(lines) + "\n"
    if len(text) - len(context) > MAX_CHARACTERS:
        raise TooLarge.over("the run's subject with its trailers", MAX_CHARACTERS)
    return Message(text, first.rstrip(" \t"), by_key)


def subject(record: RunRecord) -> str:
    text = subject_of(_described(record), record.language, record.intent)
    text = well_formed(text).replace("\r", "").replace("\0", "\ufffd")
    return f'"{text}"' if _MISLEADING.match(text.lstrip()) else text


def _described(record: RunRecord) -> str:
    """Returns the run's code, or else the text that best says what the run was for."""
    if record.code is not None:
        return record.code
    names = (
        ".".join(str(call[key]) for key in ("connector", "method") if key in call)
        for call in record.log or ()
    )
    return (record.question or next(names, "") or record.answer or "").strip().partition("\n")[0]


def _trailers(record: RunRecord, execution_id: str, context: str) -> Iterator[tuple[str, str]]:
    yield EXECUTION_TRAILER, execution_id
    yield STATUS_TRAILER, record.status
    yield CONNECTORS_TRAILER, ", ".join(record.connectors or [])
    yield (
        SNIPPETS_TRAILER,
        ", ".join(dict.fromkeys([name for _, name in _SNIPPET.findall(record.code or "")])),
    )
    yield CONTEXT_TRAILER, context
    for key, value in (record.trailers or {}).items():
        if not _KEY.fullmatch(key):
            problem = (
                "a trailer's key is at most 128 letters, digits and '-', starting with a letter or digit"
            )
            raise InvalidInput(problem, pointer="/trailers")
        if key.lower() in RESERVED:
            raise InvalidInput(f"the trailer {key} is written by the server", pointer="/trailers")
        yield key, value if isinstance(value, str) else ", ".join(value)


def _one_line(value: str) -> str:
    if value.isascii() and value.isprintable():
        return value.strip()
    return _BREAKS.sub(" ", well_formed(value)).strip(SPACE)


def read(text: str) -> Message:
    return Message(text, read_subject(text), read_trailers(text))


def read_trailers(text: str) -> dict[str, str]:
    """Reads the last paragraph's trailers, by lower-case key.

    The first of a key counts, because codemode-git lets a later value add lines of its own.
    """
    found: dict[str, str] = {}
    for key, value in each_trailer(text):
        found.setdefault(key.lower(), value)
    return found


def each_trailer(text: str) -> Iterator[tuple[str, str]]:
    for key, value in _TRAILER.findall(_paragraphs(text)[-1]):
        yield key, _one_line(" ".join(map(str.strip, value.split("\n"))))


def read_subject(text: str) -> str:
    """Reads the first paragraph as one line, as git does.

    A message without a subject gets the fallback: codemode-git writes none for code that starts with `//`.
    """
    first, *others = _paragraphs(text)
    return " ".join([line.rstrip(" \t\r") for line in first.split("\n")]) if others else FALLBACK_SUBJECT


def _paragraphs(text: str) -> list[str]:
    """Splits a message at blank lines. As in git, a line of spaces or a CR alone is blank."""
    return [each for each in _BLANK_LINES.split(f"\n\n{text}\n\n") if each] or [""]
