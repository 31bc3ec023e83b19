"""Gemini CLI's session files: a line for each change, or in older versions one object."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from artifacts_server.traces.session_files.turns import Line, Thread, blocks, counts, texts
from artifacts_server.traces.spans import fields, objects, text
from artifacts_server.wire import command_outputs

NAME = "gemini"
USAGE = {
    "input_tokens": ("input", "tool"),
    "output_tokens": ("output", "thoughts"),
    "cached_tokens": ("cached",),
}
_ENDED = ("success", "error", "cancelled")
_ASIDES = re.compile(r"\s*<(session_context|hook_context)>.*?</\1>", re.DOTALL)


def is_line(line: Line) -> bool:
    return "sessionId" in line and "projectHash" in line


def companions(path: Path, lines: Sequence[Line]) -> Iterator[Path]:
    for session in (text(line["sessionId"]) for line in lines if is_line(line)):
        if re.fullmatch(r"[\w-]+", session):
            yield from (path.parent / session).glob("*.json*")


def read(lines: Sequence[tuple[str, Line]], folder: str) -> list[Thread]:
    """Reads sessions. A subagent's file lies in a folder that is named after its parent's session."""
    sessions: list[tuple[Thread, dict[str, Line]]] = []
    for _, line in lines:
        if is_line(line):
            own = text(line["sessionId"])
            is_subagent = line.get("kind") == "subagent"
            sessions.append((Thread(NAME, folder or own, own) if is_subagent else Thread(NAME, own), {}))
        for message in [
            line,
            *objects(line.get("messages")),
            *objects(fields(line.get("$set")).get("messages")),
        ]:
            if sessions and "id" in message and "type" in message:  # A message is written anew as it grows.
                name, known = text(message["id"]), sessions[-1][1]
                known[name] = {**known.get(name, {}), **{key: each for key, each in message.items() if each}}
    for thread, messages in sessions:
        for name, message in messages.items():
            thread.at(message.get("timestamp"))
            _take(thread, name, message)
    return [thread for thread, _ in sessions]


def _take(thread: Thread, name: str, message: Line) -> None:
    content, kind = message.get("content"), message.get("type")
    if kind == "user" and not any("functionResponse" in each for each in blocks(content)):
        said = [_ASIDES.sub("", each) for each in texts(message.get("displayContent") or content)]
        thread.begin((name, message.get("timestamp")), "\n".join(filter(None, said)))
    elif kind == "gemini":
        reply = thread.reply(name, "".join(texts(content)), message.get("model"))
        reply.usage, thread.turn.error = counts(fields(message.get("tokens")), USAGE), ""
        for number, call in enumerate(objects(message.get("toolCalls"))):
            reply.calls_tools = True
            thread.call(key := f"{name} {call.get('id', number)}", text(call.get("name")), call.get("args"))
            if call.get("status") in _ENDED:
                thread.at(call.get("timestamp"))
                output, has_failed = _outcome(call)
                thread.result(key, output, has_failed=has_failed)
    elif kind == "error" and thread.turns and not thread.turn.is_answered:
        thread.reply(name)
        thread.turn.error = "\n".join(texts(content))


def _outcome(call: Line) -> tuple[Any, bool]:
    """Gives a call's result, and whether it failed. A command that exits with 1 has the status "success"."""
    responses = (
        fields(fields(each.get("functionResponse")).get("response")) for each in blocks(call.get("result"))
    )
    response = next(filter(None, responses), {})
    output = response.get("error") or response.get("output", response or call.get("resultDisplay"))
    has_failed = call["status"] != "success" or bool(response.get("error"))
    if not isinstance(output, str):
        return output, has_failed
    printed, code = command_outputs.of_gemini(text(call.get("name")), _ASIDES.sub("", output))
    return command_outputs.with_exit_code(printed, code), has_failed or bool(code)
