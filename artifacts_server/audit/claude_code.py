"""Claude Code's session files. Each question is read as an agent's trace, and gives the same runs."""

import hashlib
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from artifacts_server.client import ArtifactsError
from artifacts_server.traces import assembly, conventions, programs
from artifacts_server.traces.spans import Span, fields, objects, parsed, text
from artifacts_server.wire.base import LAST_MILLISECOND
from artifacts_server.wire.runs import epoch_ms

Line = Mapping[str, Any]

UNANSWERED = "The session holds no result for it"
UNFINISHED = "The session ends, or moves on, before this question is answered"

_NOT_A_QUESTION = re.compile(
    r"\s*(?:<(?:command-|local-command-|bash-|system-reminder|ide_|task-notification)|\[Request interrupted)"
)
_MCP_TOOL = re.compile(r"mcp__(.+?)__(.+)")


def is_item(item: Line) -> bool:
    """Says whether a JSON object is a line of a Claude Code session."""
    is_message = item.get("type") in ("user", "assistant") and "message" in item
    return "status" not in item and (
        is_message or ("type" in item and ("sessionId" in item or "leafUuid" in item))
    )


def to_records(lines: Sequence[tuple[str, Line]]) -> list[dict[str, Any]]:
    """Makes execution records of the sessions' lines. Each line comes with its place in the file."""
    sessions: dict[str, _Session] = {}
    for where, line in lines:
        if "type" not in line:
            raise ArtifactsError(f"{where}: a line of a Claude Code session must have a type")
        if line["type"] in ("user", "assistant"):
            if not isinstance(line.get("message"), dict):
                raise ArtifactsError(f"{where}: its message must be a JSON object")
            name = text(line.get("sessionId"))
            (sessions.get(name) or sessions.setdefault(name, _Session(name))).take(line)
    return [record for session in sessions.values() for record in session.records()]


def _id(*parts: Any) -> str:
    return hashlib.sha256(text(parts).encode()).hexdigest()[:16]


def _blocks(content: Any) -> list[dict[str, Any]]:
    return [{"type": "text", "text": content}] if isinstance(content, str) else objects(content)


def _texts(blocks: Sequence[Line]) -> list[str]:
    return [text(block.get("text")) for block in blocks if block.get("type") == "text"]


class _Session:
    def __init__(self, name: str) -> None:
        self._name, self._now = name, 0
        self._turns: list[list[Span]] = []
        """The spans of each turn, beginning with the agent's own."""
        self._seen_lines: set[str] = set()
        self._replies: dict[str, Span] = {}
        self._calls: dict[str, Span] = {}

    def take(self, line: Line) -> None:
        if (key := text(line.get("uuid") or line)) in self._seen_lines:
            return
        self._seen_lines.add(key)
        self._now += 1  # The file's order counts, whatever its times say.
        with suppress(ValueError, OverflowError):
            self._now = max(self._now, min(epoch_ms(text(line.get("timestamp"))), LAST_MILLISECOND) * 10**6)
        blocks = _blocks(line["message"].get("content"))
        if line["type"] == "assistant":
            self._take_reply(line, key, blocks)
        elif results := [block for block in blocks if block.get("type") == "tool_result"]:
            for block in results:
                self._take_result(block)
        elif not (
            line.get("isMeta") or line.get("isCompactSummary") or (line.get("isSidechain") and self._turns)
        ):
            asked = [each for each in _texts(blocks) if not _NOT_A_QUESTION.match(each)]
            if question := "\n".join(asked).strip():
                self._begin_turn(key, question)

    def _begin_turn(self, key: str, question: str) -> None:
        agent = Span(
            _id(key), "", "agent", start=self._now, end=self._now, session=self._name, question=question
        )
        self._turns.append([agent])

    def _add(self, span: Span) -> Span:
        if not self._turns:
            self._begin_turn(span.id, "")
        span.parent, span.start, span.end = self._turns[-1][0].id, self._now, self._now
        self._turns[-1].append(span)
        return span

    def _take_reply(self, line: Line, key: str, blocks: Sequence[Line]) -> None:
        """Adds a line to its reply. One reply spans several lines, and each repeats its usage so far."""
        message = line["message"]
        if message.get("model") == "<synthetic>" and not line.get("isApiErrorMessage"):
            return
        name = text(message.get("id")) or key
        reply = self._replies.get(name) or self._replies.setdefault(
            name, self._add(Span(_id(name), kind="model"))
        )
        said = "\n".join([each for each in _texts(blocks) if each not in reply.answer])
        if line.get("isApiErrorMessage"):
            reply.error = said
            return
        reply.model, reply.usage = (
            text(message.get("model")),
            _usage(fields(message.get("usage"))) or reply.usage,
        )
        reply.answer = "\n".join(filter(None, [reply.answer, said]))
        for block in blocks:
            if block.get("type") == "tool_use":
                reply.calls_tools = True
                self._take_call(block)

    def _take_call(self, block: Line) -> None:
        """Adds a tool call, unless it is a repeat, as it may be after compaction."""
        if (name := text(block.get("id"))) not in self._calls:
            call = Span(
                _id(name),
                kind="tool",
                name=text(block.get("name")),
                args=block.get("input"),
                error=UNANSWERED,
            )
            call.is_execution = programs.is_execution(call.name, call.args)
            if served := _MCP_TOOL.fullmatch(call.name):
                call.connector, call.name = served.groups()
            self._calls[name] = self._add(call)

    def _take_result(self, block: Line) -> None:
        if (call := self._calls.get(text(block.get("tool_use_id")))) and call.error == UNANSWERED:
            content = block.get("content")
            if content and len(texts := _texts(_blocks(content))) == len(_blocks(content)):
                content = "\n".join(texts)
            call.end = self._now
            if block.get("is_error"):
                call.error = text(content) or "It failed"
            else:
                call.error, call.result = "", parsed(content)

    def records(self) -> list[dict[str, Any]]:
        found: list[dict[str, Any]] = []
        for agent, *work in self._turns:
            if work:
                agent.end = max(span.end for span in work)
                last = [span for span in work if span.kind == "model"][-1:]
                agent.error = last[0].error if last and not last[0].calls_tools else UNFINISHED
                [done] = assembly.assemble(_id(self._name), [agent, *work], "claude")
                found += map(_with_progress, done.records)
        return found


def _with_progress(record: dict[str, Any]) -> dict[str, Any]:
    """Adds a digest of the run's progress to its id.

    A file may be pushed while it grows. A run that has come further is then a new run, and not a clash.
    """
    reached = [record.get(name) for name in ("updatedAt", "status", "usage")]
    progress = _id(reached, len(record.get("answer", "")), [call["state"] for call in record["log"]])
    return record | {"id": f"{record['id']}_{progress[:6]}"}


def _usage(given: Line) -> dict[str, int | float]:
    """Converts Anthropic's usage, whose `input_tokens` leaves out those that were cached."""
    counts = {
        name: count
        for name, count in given.items()
        if type(count) is int and 0 <= count <= conventions.MAX_COUNT
    }
    cached, written = counts.get("cache_read_input_tokens", 0), counts.get("cache_creation_input_tokens", 0)
    usage: dict[str, int | float] = {
        "input_tokens": counts.get("input_tokens", 0) + cached + written,
        "output_tokens": counts.get("output_tokens", 0),
        "cached_tokens": cached,
    }
    return usage if counts else {}
