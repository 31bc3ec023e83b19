"""Conversations as OpenAI's chat messages: a list, a line for each, or objects with `messages`."""

import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from artifacts_server.errors import InvalidInput
from artifacts_server.traces.session_files.turns import Line, Thread, blocks, counts, digest, texts
from artifacts_server.traces.spans import Span, fields, first, objects, parsed, text

NAME = "chat"
USAGE = {
    "input_tokens": ("prompt_tokens", "input_tokens"),
    "output_tokens": ("completion_tokens", "output_tokens"),
    "cached_tokens": ("cached_tokens",),
}
SESSION = ("session", "session_id", "conversation_id", "thread_id", "id")
_FAILURE = re.compile(r"\s*(?:\w*(?:Error|Exception)\b ?:|Traceback \(most recent call last\))")


Branches = dict[str, list[list[str]]]
"""The conversations read so far that would have the same session, each as its messages' fingerprints."""


class _Call(NamedTuple):
    id: Any
    tool: str
    key: str
    span: Span


class Conversation(NamedTuple):
    where: str
    messages: list[dict[str, Any]]
    stated: Line
    """The object that holds the messages, with the response if it is a log of a request."""


def conversations(values: Sequence[tuple[str, Any]]) -> list[Conversation]:
    """Finds a file's conversations. It gives none if the file holds anything else, or Anthropic's tools."""
    items = [value for _, value in values]
    if values and all("role" in fields(each) for each in items):
        values = [(values[0][0], items)]
    found = [each for where, value in values for each in _conversations(where, value)]
    found = [each for each in found if each.messages or each.stated.get("messages") != []]
    messages = [message for each in found for message in each.messages]
    is_anthropics = any(
        text(block.get("type")).endswith(("tool_use", "tool_result"))
        for each in messages
        for block in blocks(each.get("content"))
    )
    is_chat = all(each.messages for each in found) and all(
        "role" in each and "code" not in each for each in messages
    )
    return found if is_chat and not is_anthropics else []


def _conversations(where: str, value: Any) -> Iterator[Conversation]:
    if isinstance(value, list) and value and not any("role" in fields(each) for each in value):
        for number, each in enumerate(value, 1):
            yield _conversation(f"item {number} of the list at {where}", each)
    else:
        yield _conversation(where, value)


def _conversation(where: str, value: Any) -> Conversation:
    stated = fields(value)
    stated = {**fields(stated.get("request")), **fields(stated.get("response")), "id": None, **stated}
    listed = (
        value
        if isinstance(value, list)
        else None
        if "status" in stated and "code" in stated
        else stated.get("messages")
    )
    replies = [fields(each.get("message")) for each in objects(stated.get("choices"))[:1]]
    return Conversation(where, [*map(fields, listed), *replies] if isinstance(listed, list) else [], stated)


def read(found: Sequence[Conversation], branches: Branches) -> list[Thread]:
    """Reads each conversation. One that only continues an earlier one has the same session."""
    threads = []
    for where, messages, stated in found:
        opening = next((number for number, each in enumerate(messages, 1) if each["role"] == "assistant"), 0)
        spoken = [*map(_fingerprint, messages)]
        name = text(first(stated, *SESSION)) or f"chat-{digest(spoken[:opening])[:16]}"
        known = branches.setdefault(name, [])
        number = next(
            (number for number, each in enumerate(known) if each[: len(spoken)] == spoken[: len(each)]),
            len(known),
        )
        known[number : number + 1] = [max([spoken, *known[number : number + 1]], key=len)]
        thread = Thread(NAME, f"{name}-{number + 1}" if number else name)
        _take_all(thread, where, messages, stated)
        threads.append(thread)
    return threads


def _fingerprint(message: Line) -> str:
    parts = [each.get("text", each) for each in blocks(message.get("content")) if each.get("text") != ""]
    return digest(message["role"], parts, _calls(message))


def _calls(message: Line) -> list[dict[str, Any]]:
    return objects(message.get("tool_calls")) or [
        {"function": each} for each in objects([message.get("function_call")])
    ]


def _take_all(thread: Thread, where: str, messages: Sequence[Line], stated: Line) -> None:
    waiting: list[_Call] = []
    last, in_a_row = None, 0
    for number, message in enumerate(messages):
        thread.at(message.get("timestamp"))
        said, role = "\n".join(texts(message.get("content"))), message["role"]
        if role == "user" and thread.turns and not thread.turn.spans:
            thread.add_words(said)
        elif role == "user":
            thread.begin((thread.session, number, said), said)
        elif role == "assistant":
            name = digest(number, said, calls := _calls(message))
            refusal = "".join(
                text(each.get("refusal")) for each in (message, *blocks(message.get("content")))
            )
            last = thread.reply(name, said or refusal, message.get("model") or stated.get("model"))
            last.usage, last.calls_tools = _usage(message), bool(calls)
            for place, call in enumerate(calls):
                function = fields(first(call, "function", "custom")) or call
                if not function.get("name"):
                    raise InvalidInput(f"{where}: a tool call of message {number + 1} has no name")
                key, tool = f"{name} {place}", text(function["name"])
                span = thread.call(key, tool, parsed(first(function, "arguments", "input", "args")))
                # The calls since the last result go before any older ones that never got theirs.
                waiting.insert(in_a_row, _Call(call.get("id"), tool, key, span))
                in_a_row += 1
        elif role in ("tool", "function") and waiting:
            # Some exports give several calls one id, or none.
            answered = max(
                waiting,
                key=lambda each: (each.id == message.get("tool_call_id"), each.tool == message.get("name")),
            )
            waiting.remove(answered)
            # A chat that is pushed later may be the same up to this result.
            answered.span.id = digest(answered.span.id, said)
            members = fields(parsed(said))
            error = members.get("error") if members.keys() == {"error"} else _FAILURE.match(said) and said
            thread.result(answered.key, error or message.get("content"), has_failed=bool(error))
        in_a_row = in_a_row if role == "assistant" else 0
    if last and not any(span.usage for turn in thread.turns for span in turn.spans):
        last.usage = _usage(stated)


def _usage(holder: Line) -> dict[str, int | float]:
    usage = fields(holder.get("usage"))
    return counts(fields(usage.get("prompt_tokens_details")) | usage, USAGE)
