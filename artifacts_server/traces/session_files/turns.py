"""A conversation as turns, each a question and the work for it, and the runs that are made of those.

A file may be recorded again and again while it grows, and a fork repeats its parent. So a run's id follows
from its first reply or call alone, and a trailer lists all that it holds. What no run holds yet makes a
further run.
"""

import hashlib
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import takewhile
from typing import Any

import msgspec
from msgspec.structs import replace

from artifacts_server.traces import assembly, conventions, programs
from artifacts_server.traces.programs import Record
from artifacts_server.traces.spans import Span, objects, parsed, text
from artifacts_server.wire.base import LAST_MILLISECOND
from artifacts_server.wire.prompts import without_examples
from artifacts_server.wire.runs import CUT, epoch_ms

Line = Mapping[str, Any]

HOLDS_TRAILER = "Session-Steps"
UNANSWERED = "The session holds no result for it"
UNFINISHED = "The session ends, or moves on, before this question is answered"
SHORT_ID = 8
# Together, these keep a turn within what a server takes by default.
MAX_VALUE_BYTES, MAX_TURN_BYTES = 1 << 20, 8 << 20

_MCP_TOOL = re.compile(r"mcp__(.+?)__(.+)")


def digest(*parts: Any) -> str:
    return hashlib.sha256(text(parts).encode()).hexdigest()[:24]


def blocks(content: Any) -> list[dict[str, Any]]:
    """Gives a message's content as a list of blocks, however it is spelled."""
    listed = content if isinstance(content, list) else [content]
    return objects([{"type": "text", "text": each} if isinstance(each, str) else each for each in listed])


def texts(content: Any) -> list[str]:
    return [text(each["text"]) for each in blocks(content) if each.get("text") and not each.get("thought")]


def counts(given: Line, spellings: Mapping[str, Sequence[str]]) -> dict[str, int | float]:
    """Reads a reply's tokens. `spellings` names the format's counts that add up to each of ours."""
    valid = {
        name: count
        for name, count in given.items()
        if type(count) is int and 0 <= count <= conventions.MAX_COUNT
    }
    return {ours: sum(valid.get(name, 0) for name in theirs) for ours, theirs in spellings.items() if valid}


@dataclass
class Turn:
    agent: str
    session: str
    key: Any
    """What tells it from every other turn, and is the same in a fork."""
    question: str
    start: int
    subagent: str = ""
    is_asked: bool = True
    """False if its question is no person's, such as a notification."""
    earlier: Sequence[str] = ()
    spans: list[Span] = field(default_factory=list)
    is_closed: bool = False
    """Whether nothing more can come for it."""
    is_thinking: bool = False
    """Whether the words or calls of its last reply have yet to be written."""
    error: str = ""

    @property
    def is_answered(self) -> bool:
        last = next((span for span in reversed(self.spans) if span.answer or span.kind == "tool"), None)
        return bool(last and last.kind == "model" and not last.calls_tools)

    @property
    def waiting_calls(self) -> int:
        return 0 if self.is_closed else sum(span.error == UNANSWERED for span in self.spans)


class Thread:
    """The turns of one agent or subagent. A format's reader tells it what happened, in the file's order."""

    def __init__(self, agent: str, session: str, subagent: str = "") -> None:
        self.agent, self.session, self.subagent = agent, session, subagent
        self.turns: list[Turn] = []
        self._now = 0
        self._replies: dict[str, Span] = {}
        self._calls: dict[str, Span] = {}

    @property
    def turn(self) -> Turn:
        return self.turns[-1] if self.turns else self.begin(self.session, "")

    def at(self, timestamp: Any) -> None:
        self._now += 1  # The file's order counts, whatever its times say.
        with suppress(ValueError, OverflowError):
            self._now = max(self._now, min(epoch_ms(text(timestamp)), LAST_MILLISECOND) * 10**6)

    def begin(self, key: Any, question: str, *, is_asked: bool = True) -> Turn:
        if self.turns:
            self.turn.is_closed = True
        question = without_examples(question).strip()
        self.turns.append(Turn(self.agent, self.session, key, question, self._now, self.subagent, is_asked))
        return self.turn

    def add_words(self, words: str) -> None:
        """Adds to the question what was typed while the agent worked."""
        self.turn.question = "\n".join(filter(None, [self.turn.question, without_examples(words).strip()]))

    def reply(self, name: str, said: str = "", model: Any = None) -> Span:
        """Adds a model's reply, or adds to the one of that name."""
        if name not in self._replies:
            self._replies[name] = self._add("reply", name, Span("", kind="model"))
        reply = self._replies[name]
        reply.model = text(model) or reply.model
        reply.answer = reply.answer if said in reply.answer else "\n".join(filter(None, [reply.answer, said]))
        return reply

    def call(self, name: str, tool: str, args: Any) -> Span:
        """Adds a tool call, unless it is a repeat, as it may be after compaction."""
        if name not in self._calls:
            call = Span("", kind="tool", name=tool, args=args, error=UNANSWERED)
            call.is_execution = programs.is_execution(tool, args)
            if served := _MCP_TOOL.fullmatch(tool):
                call.connector, call.name = served.groups()
            self._calls[name] = self._add("call", name, call)
        return self._calls[name]

    def result(self, name: str, content: Any, *, has_failed: bool = False) -> None:
        if (call := self._calls.get(name)) and call.error == UNANSWERED:
            if isinstance(content, list) and content and len(said := texts(content)) == len(content):
                content = "\n".join(said)
            content, call.end = without_examples(content) if isinstance(content, str) else content, self._now
            call.error = (text(content) or "It failed") if has_failed else ""
            call.result = msgspec.UNSET if has_failed else parsed(content)

    def _add(self, kind: str, name: str, span: Span) -> Span:
        self._now += 1
        span.id, span.start, span.end = digest(self.turn.key, kind, name), self._now, self._now
        self.turn.spans.append(span)
        return span


def of_threads(threads: Iterable[Thread]) -> list[Turn]:
    """Lists the turns that have any work. A subagent's has the question of the turn in which it began."""
    turns = [turn for thread in threads for turn in thread.turns if turn.spans]
    asked: dict[str, list[Turn]] = {}
    for turn in (each for each in turns if not each.subagent):
        before = asked.setdefault(turn.session, [])
        turn.earlier = [each.question for each in before[-10:] if each.is_asked]
        before.append(turn)
    helpers: dict[int, list[Turn]] = {}
    for turn in (each for each in turns if each.subagent):
        parent = next(
            (each for each in reversed(asked.get(turn.session, ())) if each.start <= turn.start), None
        )
        turn.question = parent.question if parent else turn.question
        helpers.setdefault(id(parent), []).append(turn)
    ordered = [each for turn in turns if not turn.subagent for each in (*helpers.get(id(turn), ()), turn)]
    return ordered + helpers.get(id(None), [])


Recorded = Callable[[str], str | None]
"""Gives the `HOLDS_TRAILER` of the run with an id, or None if there is no such run."""


def new_records(turn: Turn, recorded: Recorded, scope: str | None = None) -> list[Record]:
    """Makes records of what no run holds yet of a turn, and offers an answered question to `scope`."""
    written = turn.spans[:-1] if turn.is_thinking and not turn.is_closed else turn.spans
    left = [*takewhile(lambda span: turn.is_closed or span.error != UNANSWERED, written)]
    while left and (held := recorded(_run_id(turn, left[0]))) is not None:
        known = {held[start : start + SHORT_ID] for start in range(0, len(held), SHORT_ID)}
        left = [span for span in left[1:] if span.id[:SHORT_ID] not in known]
    if not left:
        return []
    is_dropped = turn.is_closed and not turn.is_answered and not turn.subagent
    agent = Span(
        "agent",
        kind="agent",
        start=turn.start if left[0] is turn.spans[0] else left[0].start,
        end=max(span.end for span in left),
        session=turn.session,
        question=turn.question,
        error=turn.error or (UNFINISHED if is_dropped else ""),
    )
    [(_, records)] = assembly.assemble(turn.session, [agent, *_within_limits(left)])
    name = _run_id(turn, left[0])
    for number, record in enumerate(records, 1):
        record["id"] = name if number == len(records) else f"{name}_{number}"
        record["labels"] = {"agent": turn.agent} | ({"subagent": True} if turn.subagent else {})
        if not record["updatedAt"]:  # The file has no times.
            del record["createdAt"], record["updatedAt"]
    last = records[-1]
    last["trailers"] = last.get("trailers", {}) | {
        HOLDS_TRAILER: "".join(span.id[:SHORT_ID] for span in left)
    }
    if "answer" in last and (
        turn.subagent or not turn.is_answered
    ):  # What it said is not the session's answer.
        last["answer"] = ""
    return assembly.offered(records, scope, turn.earlier) if scope and turn.is_asked else records


def all_new_records(turns: Iterable[Turn], recorded: Recorded, scope: str | None = None) -> Iterator[Record]:
    """Yields the records of several turns, of which some may repeat others."""
    made: dict[str, str] = {}
    for turn in turns:
        if records := new_records(turn, lambda name: made.get(name) or recorded(name), scope):
            made[records[-1]["id"]] = records[-1]["trailers"][HOLDS_TRAILER]
            yield from records


def _run_id(turn: Turn, first: Span) -> str:
    return f"{turn.agent}_{first.id}"


def _within_limits(spans: Sequence[Span]) -> Iterator[Span]:
    """Cuts the largest values, as far as the turn needs."""
    sizes = [len(text(value).encode()) for span in spans for value in (span.args, span.result, span.error)]
    limit = MAX_VALUE_BYTES
    while sum(min(size, limit) for size in sizes) > MAX_TURN_BYTES:
        limit //= 2

    def cut(value: Any) -> Any:
        whole = text(value).encode()
        return (
            value
            if len(whole) <= limit
            else f"{whole[:limit].decode(errors='ignore')}\n{CUT} from {len(whole):,} bytes"
        )

    return (
        replace(span, parent="agent", args=cut(span.args), result=cut(span.result), error=cut(span.error))
        for span in spans
    )
