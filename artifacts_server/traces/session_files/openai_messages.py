"""Conversations as OpenAI's chat messages: a list, a line for each, or objects with `messages`."""

import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from artifacts_server.errors import InvalidInput
from artifacts_server.traces.session_files.turns import Line, Thread, blocks, counts, digest, texts
from artifacts_server.traces.spans import fields, first, objects, parsed, text

NAME = "chat"
USAGE = {
    "input_tokens": ("prompt_tokens", "input_tokens"),
    "output_tokens": ("completion_tokens", "output_tokens"),
    "cached_tokens": ("cached_tokens",),
}
SESSION = ("session", "session_id", "conversation_id", "thread_id", "id")
_FAILURE = re.compile(r"\s*(?:\w*(?:Error|Exception)\b ?:|Traceback \(most recent call last\))")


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


def read(found: Sequence[Conversation]) -> list[Thread]:
    """Reads each conversation. One that only continues an earlier one has the same session."""
    threads, branches = [], dict[str, list[list[Any]]]()
    for where, messages, stated in found:
        opening = next((number for number, each in enumerate(messages, 1) if each["role"] == "assistant"), 0)
        spoken = [
            (each["role"], texts(each.get("content")), each.get("tool_calls") or None) for each in messages
        ]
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


def _take_all(thread: Thread, where: str, messages: Sequence[Line], stated: Line) -> None:
    waiting: list[tuple[Any, str]] = []
    last = None
    for number, message in enumerate(messages):
        thread.at(message.get("timestamp"))
        said, role = "\n".join(texts(message.get("content"))), message["role"]
        if role == "user" and thread.turns and not thread.turn.spans:
            thread.add_words(said)
        elif role == "user":
            thread.begin((thread.session, number, said), said)
        elif role == "assistant":
            calls = objects(message.get("tool_calls")) or [
                {"function": each} for each in objects([message.get("function_call")])
            ]
            name = digest(number, said, calls)
            last = thread.reply(
                name, said or text(message.get("refusal")), message.get("model") or stated.get("model")
            )
            last.usage, last.calls_tools = _usage(message), bool(calls)
            # Some exports give several calls one id, or none.
            waiting = [(call.get("id"), f"{name} {place}") for place, call in enumerate(calls)]
            for call, (_, key) in zip(calls, waiting, strict=True):
                function = fields(first(call, "function", "custom")) or call
                if not function.get("name"):
                    raise InvalidInput(f"{where}: a tool call of message {number + 1} has no name")
                thread.call(
                    key, text(function["name"]), parsed(first(function, "arguments", "input", "args"))
                )
        elif role in ("tool", "function") and waiting:
            waiting.remove(
                answered := next(
                    (each for each in waiting if each[0] == message.get("tool_call_id")), waiting[0]
                )
            )
            members = fields(parsed(said))
            error = members.get("error") if members.keys() == {"error"} else _FAILURE.match(said) and said
            thread.result(answered[1], error or message.get("content"), has_failed=bool(error))
    if last and not any(span.usage for turn in thread.turns for span in turn.spans):
        last.usage = _usage(stated)


def _usage(holder: Line) -> dict[str, int | float]:
    usage = fields(holder.get("usage"))
    return counts(fields(usage.get("prompt_tokens_details")) | usage, USAGE)
