"""Finding the question and the answer among a model's messages, however an exporter spells those."""

import re
from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any

from artifacts_server.traces import spellings
from artifacts_server.traces.spans import fields, first, objects, parsed, text
from artifacts_server.wire.prompts import without_examples

Message = dict[str, Any]

_FLATTENED = re.compile(r"(\d{1,9})\.(?:message\.)?(.*)")
_TEXT_KEY = re.compile(r"content|contents\.\d+\.message_content\.text")
_MODEL_ROLES = ("assistant", "ai", "model")
_TEXT_PARTS = ("text", "input_text", "output_text")
_TOOL_PARTS = ("tool_call", "tool-call", "tool_use")
_TOOL_KEYS = {"toolUse", "function_call", "functionCall"}
_INPUT_KEYS = (
    "inputs",
    "task",
    "prompt",
    "messages",
    "contents",
    "new_message",
    "input",
    "question",
    "query",
    "user_msg",
    "kwargs",
    "args",
)
_OUTPUT_KEYS = ("outputs", "messages", "generations", "choices", "message", "output")
_DEEPEST_WRAPPER = 6


def questions(attributes: Mapping[str, Any], most: int) -> list[str]:
    """Finds the last things that the user said, the newest first."""
    listed = _conversation(_inside(parsed(first(attributes, *spellings.MESSAGES_IN)), _INPUT_KEYS))
    asked = _user_texts(listed or _unflattened(attributes, ("llm.input_messages.", "gen_ai.prompt.")))
    return [each.removeprefix("New task:\n") for each in islice(asked, most)]  # smolagents adds that.


def question_in(given: Any) -> str:
    """Finds the words in what an agent was called with: text, messages, or an object that holds either."""
    found = _inside(given, _INPUT_KEYS)
    return (
        next(_user_texts(_conversation(found)), "")
        if isinstance(found, dict | list)
        else without_examples(text(found))
    )


def answer_in(given: Any) -> str:
    """Finds the words in what an agent returned. That may be its whole conversation, as with LangGraph."""
    if not isinstance(given, dict | list):
        return text(given)
    found = _inside(given, _OUTPUT_KEYS)
    said = (message_text(each) for each in _conversation(found) if each["role"] in _MODEL_ROLES)
    return ["", *said][-1]


def _inside(given: Any, keys: tuple[str, ...]) -> Any:
    """Goes down through the objects and lists that a framework has put around some messages."""
    for _ in range(_DEEPEST_WRAPPER):
        if key := next((each for each in keys if fields(given).get(each)), None):
            given = given[key]
        elif isinstance(given, list) and len(given) == 1 and (isinstance(given[0], str) or objects(given[0])):
            given = given[0]
    return given


def flattened(message: Message) -> Message:
    """Lifts a message's fields out of the member in which a framework has put them."""
    inner = (message.get(key) for key in ("message", "data", "kwargs", "content"))
    return (
        flattened(nested)
        if (
            nested := next(
                (each for each in inner if fields(each).keys() & {"content", "parts", "kwargs"}), None
            )
        )
        else message
    )


def _conversation(given: Any) -> list[Message]:
    """Gives each message a `role`. LangChain spells one as a pair, or with a `type`."""
    found = []
    for each in given if isinstance(given, list) else [given] if fields(given) else ():
        is_a_pair = isinstance(each, list) and len(each) == 2
        message = {"role": each[0], "content": each[1]} if is_a_pair else flattened(fields(each))
        found.append({"role": message.get("type") or fields(each).get("type"), **message})
    return found


def in_events(events: Mapping[str, Mapping[str, Any]], *, is_tool: bool) -> dict[str, Any]:
    """Gives as attributes the content that some instrumentations put into a span's events."""
    choice = parsed(events.get("gen_ai.choice", {}).get("message"))
    if is_tool:
        given = events.get("gen_ai.tool.message", {}).get("content")
        returned = message_text({"content": choice}) or choice
        printed = first(events.get("tool.output", {}), "output", "content", "diff")
        return {"gen_ai.tool.call.arguments": given, "gen_ai.tool.call.result": returned or printed or None}
    asked = events.get("gen_ai.user.message", {}).get("content")
    answered = choice if isinstance(choice, dict) else {"parts": objects(choice) or text(choice)}
    return {
        "gen_ai.input.messages": asked and [{"role": "user", "content": objects(parsed(asked)) or asked}],
        "gen_ai.output.messages": choice and [answered],
        **events.get("gen_ai.client.inference.operation.details", {}),
    }


def reply(attributes: Mapping[str, Any]) -> tuple[str, bool]:
    """Returns what the model said last, and whether it called a tool."""
    if "ai.operationId" in attributes or "ai.response.text" in attributes:
        return text(attributes.get("ai.response.text")), "ai.response.toolCalls" in attributes
    stated = parsed(first(attributes, *spellings.MESSAGES_OUT))
    listed = (
        [{"content": stated}] if isinstance(stated, str) else _conversation(_inside(stated, _OUTPUT_KEYS))
    )
    last = (listed or _unflattened(attributes, ("llm.output_messages.", "gen_ai.completion.")) or [{}])[-1]
    parts = objects(last.get("parts"))
    # An agent's one message may hold its whole work, with the answer after the last call.
    calls = [
        number
        for number, part in enumerate(parts, 1)
        if part.get("type") in _TOOL_PARTS or any(map(part.get, _TOOL_KEYS))
    ]
    said = message_text({"parts": parts[calls[-1] :]} if calls else last)
    return said, bool(calls or last.get("tool_calls"))


def _user_texts(messages: list[Message]) -> Iterator[str]:
    said = (message_text(each) for each in reversed(messages) if each.get("role") in ("user", "human"))
    return filter(None, map(without_examples, said))


def message_text(message: Message) -> str:
    content = message.get("parts", message.get("content"))
    if isinstance(content, str):
        return text(content)
    parts = (
        each
        for each in objects(content)
        if each.get("type") in _TEXT_PARTS
        or (each.get("text") and not each.get("type") and not each.get("thought"))
    )
    return "\n".join([text(first(each, "content", "text")) for each in parts])


def _unflattened(attributes: Mapping[str, Any], prefixes: tuple[str, ...]) -> list[Message]:
    """Rebuilds messages from keys such as `llm.input_messages.0.message.role`."""
    found: dict[int, Message] = {}
    for key, value in attributes.items():
        if key.startswith(prefixes) and (match := _FLATTENED.fullmatch(key.split(".", 2)[2])):
            message = found.setdefault(int(match[1]), {"parts": []})
            if match[2] == "role":
                message["role"] = value
            elif match[2].startswith("tool_calls"):
                message["tool_calls"] = True
            elif _TEXT_KEY.fullmatch(match[2]):
                part = {"type": "text", "text": value}
                if message["parts"][-1:] != [part]:  # Some give the text under both keys.
                    message["parts"].append(part)
    return [found[number] for number in sorted(found)]
