"""Claude Code's session files."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from artifacts_server.errors import InvalidInput
from artifacts_server.traces.session_files.turns import Line, Thread, blocks, counts, texts
from artifacts_server.traces.spans import fields, text

NAME = "claude-code"
# Anthropic's `input_tokens` leaves out those that were read from the cache or written to it.
USAGE = {
    "input_tokens": ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens"),
    "output_tokens": ("output_tokens",),
    "cached_tokens": ("cache_read_input_tokens",),
}
_ASIDE = r"system-reminder|ide_\w+|user-prompt-submit-hook|local-command-\w+|bash-std\w+|command-message"
# A tag that is never closed, in the middle of a text, was typed by the user.
_ASIDES = re.compile(rf"<({_ASIDE})>(?:(?!<\1>).)*?</\1>\s*|\A<({_ASIDE})>(?:.*?</\2>\s*|.*)", re.DOTALL)
_COMMAND = re.compile(r"<(command-name|command-args|bash-input)>(.*?)(?:</\1>|\Z)", re.DOTALL)
_NOBODYS = re.compile(r"<([a-z]+(?:-[a-z]+)+)[ >].*</\1>", re.DOTALL)
_INTERRUPTED = "[Request interrupted"


def is_line(line: Line) -> bool:
    is_message = line.get("type") in ("user", "assistant") and "message" in line
    return "status" not in line and (
        is_message or ("type" in line and ("sessionId" in line or "leafUuid" in line))
    )


def companions(path: Path, _: Sequence[Line]) -> Iterator[Path]:
    return (path.with_suffix("") / "subagents").rglob("agent-*.jsonl")


def read(lines: Sequence[tuple[str, Line]], _: str) -> list[Thread]:
    threads: dict[tuple[str, str], Thread] = {}
    seen: set[str] = set()
    for where, line in lines:
        if "type" not in line:
            raise InvalidInput(f"{where}: a line of a Claude Code session must have a type")
        if (data := fields(line.get("data"))).get("type") == "agent_progress":
            helper = data.get("agentId") or line.get("parentToolUseID")
            line = {**line, **fields(data.get("message")), "isSidechain": True, "agentId": helper}
            if not isinstance(line.get("message"), dict):
                continue
        if line["type"] in ("user", "assistant") and not isinstance(line.get("message"), dict):
            raise InvalidInput(f"{where}: its message must be a JSON object")
        session, origin = text(line.get("sessionId")), fields(line.get("forkedFrom"))
        subagent = text(line.get("agentId") or "sidechain") if line.get("isSidechain") else ""
        name = text(origin.get("messageUuid") or line.get("uuid") or line)
        if line["type"] in ("user", "assistant", "attachment") and f"{session} {name}" not in seen:
            seen.add(f"{session} {name}")
            thread = threads.get((session, subagent)) or threads.setdefault(
                (session, subagent), Thread(NAME, session, subagent)
            )
            thread.session = text(origin.get("sessionId")) or session
            thread.at(line.get("timestamp"))
            _take(thread, line, name)
    return [*threads.values()]


def _take(thread: Thread, line: Line, name: str) -> None:
    if thread.subagent and not thread.turns:
        thread.begin(thread.subagent, "")
    if line["type"] == "assistant":
        _take_reply(thread, line, name)
    elif line["type"] == "user":
        _take_message(thread, line, name)
    elif _is_typed(queued := fields(line.get("attachment"))):
        words = _words(queued.get("prompt"))
        if thread.turn.is_answered:
            thread.begin((name, words), words)
        else:
            thread.add_words(words)


def _is_typed(attachment: Line) -> bool:
    """Says whether an attachment is a prompt that the user typed during a turn."""
    is_prompt = attachment.get("commandMode", "prompt") == "prompt" and not attachment.get("isMeta")
    return attachment.get("type") == "queued_command" and is_prompt


def _words(content: Any) -> str:
    """Gives what the user typed, without what Claude Code put around it."""
    said = "\n".join(filter(None, (_ASIDES.sub("", each).strip() for each in texts(content))))
    if not said.startswith(("<command-", "<bash-input>")):
        return said
    parts = dict(_COMMAND.findall(said))
    if "bash-input" in parts:
        return f"!{parts['bash-input']}"
    return f"{parts.get('command-name', '')} {parts.get('command-args', '')}".strip()


def _take_message(thread: Thread, line: Line, name: str) -> None:
    content = blocks(line["message"].get("content"))
    results, words = [each for each in content if each.get("type") == "tool_result"], _words(content)
    for block in results:
        returned = block.get("content")
        if isinstance(returned, str) and "</system-reminder>" in returned:
            returned = re.sub(r"(?s)\s*<system-reminder>.*?</system-reminder>", "", returned)
        thread.result(text(block.get("tool_use_id")), returned, has_failed=bool(block.get("is_error")))
    key = thread.subagent or (name, line.get("timestamp"), words)
    is_aside = line.get("isMeta") or line.get("isCompactSummary")
    if words.startswith(_INTERRUPTED):
        thread.turn.is_closed = True
    elif results:
        thread.add_words("" if is_aside else words)
    elif not is_aside and (words or any(each.get("type") != "text" for each in content)):
        thread.begin(key, words, is_asked=not _NOBODYS.match(words))
    elif thread.turns and thread.turn.is_answered:  # Whatever follows must not replace that answer.
        thread.begin(key, "", is_asked=False)


def _take_reply(thread: Thread, line: Line, name: str) -> None:
    """Adds a line to its reply. One reply spans several lines, and each repeats its usage so far."""
    message = line["message"]
    said = "\n".join(texts(content := blocks(message.get("content"))))
    if line.get("isApiErrorMessage"):
        thread.reply(name)
        thread.turn.is_thinking = False
        thread.turn.error = said or "The model's API failed"
    elif message.get("model") != "<synthetic>":
        reply = thread.reply(text(message.get("id")) or name, said, message.get("model"))
        reply.usage, thread.turn.error = counts(fields(message.get("usage")), USAGE) or reply.usage, ""
        calls = [each for each in content if each.get("type") == "tool_use"]
        reply.calls_tools |= bool(calls) or message.get("stop_reason") == "tool_use"
        thread.turn.is_thinking = not (reply.answer or reply.calls_tools or message.get("stop_reason"))
        for block in calls:
            thread.call(text(block.get("id")), text(block.get("name")), block.get("input"))
