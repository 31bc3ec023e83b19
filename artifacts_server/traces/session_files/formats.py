"""Telling which agent's file some JSON is, and reading it with the files of its subagents."""

import json
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from artifacts_server.errors import InvalidInput
from artifacts_server.traces.session_files import claude_code, codex, gemini, openai_messages, turns
from artifacts_server.traces.session_files.openai_messages import Branches
from artifacts_server.traces.session_files.turns import Line, Thread, Turn

Values = Sequence[tuple[str, Any]]
"""A file's JSON values, each with its place in the file."""


class Format(NamedTuple):
    is_line: Callable[[Line], bool]
    """Says whether an object can only be a line of this format."""
    read: Callable[[Sequence[tuple[str, Line]], str], list[Thread]]
    """Reads a file's lines, given the name of its folder."""
    companions: Callable[[Path, Sequence[Line]], Iterable[Path]]
    """Finds the files of a session's subagents."""


FORMATS = [Format(each.is_line, each.read, each.companions) for each in (gemini, codex, claude_code)]


class Sessions(NamedTuple):
    turns: list[Turn]
    files: set[Path]
    """The files that were read, with the subagents'."""
    notes: list[str]
    """What was left out, in words."""

    @property
    def latest_turns(self) -> list[Turn]:
        """Lists the last state of each turn, which a log of requests repeats as it grows."""
        return [*{turns.digest(each.session, each.key): each for each in self.turns}.values()]


def whole_lines(data: bytes) -> tuple[list[tuple[str, Any]], list[int]]:
    """Parses JSON Lines, and gives the numbers of the lines that are no JSON too, as after a kill."""
    found, broken = [], []
    for number, line in enumerate(data.split(b"\n"), 1):
        try:
            found += (
                [(f"line {number}", json.loads(line.decode("utf-8-sig")))]
                if line.strip(b" \t\r\xef\xbb\xbf")
                else []
            )
        except (ValueError, RecursionError):
            broken.append(number)
    return found, broken


def read(
    values: Values, broken: Sequence[int] = (), path: Path | None = None, branches: Branches | None = None
) -> Sessions | None:
    """Reads the turns of an agent's file, or returns None if it is of another kind.

    `broken` numbers the lines that could not be parsed. With the file's `path`, its subagents are read too.
    Files that share `branches` keep their chats apart, even if those begin alike.
    """
    sessions = Sessions([], {path.resolve()} if path else set(), [])
    if (threads := _threads(values, broken, path, sessions, {} if branches is None else branches)) is None:
        return None
    last = [thread.turn for thread in threads if thread.turns and not thread.subagent]
    # A slash command or a shell command needs no reply.
    if count := sum(not turn.spans and turn.question[:1] not in "/!" for turn in last):
        sessions.notes.append(f"{path or 'the file'}: questions that have no reply yet: {count:,}")
    return sessions._replace(turns=turns.of_threads(threads))


def _threads(
    values: Values, broken: Sequence[int], path: Path | None, sessions: Sessions, branches: Branches
) -> list[Thread] | None:
    lines = [
        (where, each) for where, value in values for each in (value if isinstance(value, list) else [value])
    ]
    known = next(
        (each for each in FORMATS if any(isinstance(line, dict) and each.is_line(line) for _, line in lines)),
        None,
    )
    if not known and not (chats := openai_messages.conversations(values)):
        return None
    if known and (stray := next((where for where, line in lines if not isinstance(line, dict)), None)):
        raise InvalidInput(f"{stray}: a line of a session must be a JSON object")
    threads = (
        known.read(lines, path.parent.name if path else "")
        if known
        else openai_messages.read(chats, branches)
    )
    if broken:
        listed = ", ".join(map(str, broken[:5])) + (" and more" if broken[5:] else "")
        sessions.notes.append(
            f"{path or 'the file'}: left out line {listed}, which is cut short or is no JSON"
        )
        # Nothing more will come for a session that was killed.
        if not values or broken[-1] > int(values[-1][0].split()[-1]):
            for thread in threads:
                thread.turn.is_closed = True
    for other in sorted({*known.companions(path, [line for _, line in lines])}) if known and path else ():
        if other.resolve() not in sessions.files:
            sessions.files.add(other.resolve())
            threads += _threads(*whole_lines(other.read_bytes()), other, sessions, branches) or []
    return threads
