"""Codex's rollout files."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import filterfalse
from pathlib import Path
from typing import Any

from artifacts_server.traces.session_files.turns import Line, Thread, counts, texts
from artifacts_server.traces.spans import Span, fields, first, parsed, text
from artifacts_server.wire.command_outputs import with_exit_code

NAME = "codex"
USAGE = {
    "input_tokens": ("input_tokens",),
    "output_tokens": ("output_tokens",),
    "cached_tokens": ("cached_input_tokens",),
}
_CALLS = ("function_call", "custom_tool_call", "local_shell_call", "web_search_call")
_ARGUMENTS = ("arguments", "input", "action")
_NOT_TYPED = re.compile(
    r"\s*(?:<([a-z_]+)\b[^>]*>(?:.*</\1>)?\s*\Z|</image>|# AGENTS\.md instructions)", re.DOTALL
)
_SHELL_HEADER = re.compile(
    r"(?:(?:Chunk ID|Wall time|Exit code|Process|Original token|Total output)\b.*\n)+Output:\n?"
)
_EXIT_CODE = re.compile(r"(?:exited with code|Exit code:) (-?\d{1,10})")
_THREAD_ID = re.compile(r"[0-9a-f-]{36}")


def is_line(line: Line) -> bool:
    return line.get("type") in ("session_meta", "response_item", "event_msg") and "payload" in line


def companions(path: Path, lines: Sequence[Line]) -> Iterator[Path]:
    """Finds the rollouts of the threads that this one has started. They may be in another day's folder."""
    payloads = [fields(line.get("payload")) for line in lines]
    spawns = {
        each.get("call_id")
        for each in payloads
        if each.get("name") == "spawn_agent" and isinstance(each.get("call_id"), str)
    }
    for payload in payloads:
        item = fields(payload.get("item")) or payload
        stated = [item.get(key) for key in ("receiver_thread_ids", "new_thread_id", "agent_thread_id")]
        stated += [payload.get("output")] if text(payload.get("call_id")) in spawns else []
        for thread_id in _THREAD_ID.findall(text(stated)):
            is_dated = all(part.isdecimal() for part in path.parent.parts[-3:]) and len(path.parts) > 3
            folder, days = (path.parents[3], "*/*/*/") if is_dated else (path.parent, "")
            yield from folder.glob(f"{days}rollout-*-{thread_id}.jsonl")


def read(lines: Sequence[tuple[str, Line]], _: str) -> list[Thread]:
    rollouts: list[_Rollout] = []
    for _where, line in lines:
        payload = fields(line.get("payload"))
        # A fork repeats its parent's first line straight after its own.
        is_first = line.get("type") == "session_meta" and (not rollouts or rollouts[-1].thread.turns)
        if is_first or not rollouts:
            rollouts.append(_Rollout(payload if is_first else {}))
        rollouts[-1].thread.at(line.get("timestamp"))
        rollouts[-1].take(line, payload)
    return [each.thread for each in rollouts]


class _Rollout:
    def __init__(self, meta: Line) -> None:
        spawn = fields(fields(fields(meta.get("source")).get("subagent")).get("thread_spawn"))
        parent, own = (
            text(meta.get("parent_thread_id") or spawn.get("parent_thread_id")),
            text(meta.get("id")),
        )
        self.thread = Thread(
            NAME, text(meta.get("session_id")) or parent or own or NAME, own if parent else ""
        )
        self._model = ""
        self._total: Any = None
        self._is_running = self._has_usage_records = False
        self._failed: set[str] = set()

    def take(self, line: Line, payload: Line) -> None:
        thread, kind = self.thread, payload.get("type") or line.get("type")
        if kind == "turn_context":
            self._model = text(payload.get("model")) or self._model
        elif kind in ("task_started", "turn_started"):
            key = payload.get("turn_id") or (thread.session, line.get("timestamp"))
            waiting = (
                thread.turn.question
                if thread.turns and not thread.turn.spans and not thread.turn.is_closed
                else ""
            )
            thread.begin(key, waiting)
            self._is_running, self._has_usage_records = True, False
        elif kind in ("task_complete", "turn_complete", "turn_aborted"):
            thread.turn.is_closed, self._is_running = True, False
            thread.turn.error = "" if thread.turn.is_answered else thread.turn.error
        elif kind == "error":
            self._reply()
            thread.turn.error = text(payload.get("message"))
        elif kind == "token_usage_record":
            self._has_usage_records = True
            self._spend(payload.get("usage"), payload.get("thread_token_usage") or payload.get("response_id"))
        elif kind == "token_count" and not self._has_usage_records and (info := fields(payload.get("info"))):
            self._spend(info.get("last_token_usage"), info.get("total_token_usage"))
        elif kind == "item_completed" and (item := fields(payload.get("item"))).get("status") == "failed":
            self._failed.add(text(item.get("id")))
        elif kind == "user_message" or (kind == "item_completed" and item.get("type") == "UserMessage"):
            # Only these events tell a typed text in tags from one that Codex has added.
            typed = texts(payload.get("message") if kind == "user_message" else item.get("content"))
            self._ask(filter(_NOT_TYPED.match, typed), line.get("timestamp"))
        elif line.get("type") == "response_item":
            self._take_item(payload, text(kind), line.get("timestamp"))

    def _ask(self, said: Iterable[str], timestamp: Any) -> None:
        if (words := "\n".join(said)) and self._is_running:
            self.thread.add_words(words)
        elif words:
            self.thread.begin((self.thread.session, timestamp, words), words)

    def _reply(self, said: str = "") -> Span:
        turn = self.thread.turn
        return self.thread.reply(f"{turn.key} {len(turn.spans)}", said, self._model)

    def _spend(self, usage: Any, total: Any) -> None:
        """Counts a reply's tokens. The same running total is often reported again."""
        if total != self._total:
            self._reply().usage, self._total = counts(fields(usage), USAGE), total

    def _take_item(self, item: Line, kind: str, timestamp: Any) -> None:
        thread = self.thread
        name = f"{thread.turn.key} {item.get('call_id') or item.get('id') or len(thread.turn.spans)}"
        if kind == "message" and item.get("role") == "assistant":
            self._reply("\n".join(texts(item.get("content"))))
        elif kind == "message" and item.get("role") == "user":
            self._ask(filterfalse(_NOT_TYPED.match, texts(item.get("content"))), timestamp)
        elif kind in _CALLS:
            tool, space = text(item.get("name")) or kind.removesuffix("_call"), text(item.get("namespace"))
            tool = f"{space.rstrip('_')}__{tool}" if space.startswith("mcp__") else tool
            thread.call(name, tool, parsed(first(item, *_ARGUMENTS)))
            if kind == "web_search_call":
                thread.result(name, None, has_failed=item.get("status") == "failed")
        elif kind.endswith("_call_output"):
            output, code = _outcome(item.get("output"))
            has_failed = bool(code) or text(item.get("call_id")) in self._failed
            thread.result(name, with_exit_code(output, code), has_failed=has_failed)


def _outcome(output: Any) -> tuple[Any, Any]:
    """Splits a command's output from its exit code. Any other tool's result has no code."""
    if "exit_code" in (metadata := fields(fields(members := parsed(output)).get("metadata"))):
        return members.get("output"), metadata["exit_code"]
    if isinstance(output, str) and (header := _SHELL_HEADER.match(output)):
        stated = _EXIT_CODE.search(header[0])
        return output[header.end() :], stated and int(stated[1])
    return output, None
