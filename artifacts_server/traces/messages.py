"""Finding the question and the answer among a model's messages, however an exporter spells those."""

import re
from collections.abc import Mapping
from typing import Any

from artifacts_server.traces.values import fields, first, objects, parsed, text

Message = dict[str, Any]

_FLATTENED = re.compile(r"(\d{1,9})\.(?:message\.)?(.*)")
_TEXT_KEY = re.compile(r"content|contents\.\d+\.message_content\.text")
_TOOL_PARTS = ("tool_call", "tool-call", "tool_use")


def question(attributes: Mapping[str, Any]) -> str:
    """The last thing that the user said."""
    listed = parsed(first(attributes, "gen_ai.input.messages", "ai.prompt.messages", "gen_ai.prompt"))
    asked = _asked(objects(listed) or _unflattened(attributes, ("llm.input_messages.", "gen_ai.prompt.")))
    return asked.removeprefix("New task:\n")  # smolagents puts that before it.


def question_in(given: Any) -> str:
    """Of what an agent was called with: text, messages, or an object that holds either."""
    for name in ("task", "prompt", "messages", "input", "question", "query"):
        if fields(given).get(name):
            given = given[name]
            break
    return _asked(objects(given)) or text(given)


def reply(attributes: Mapping[str, Any]) -> tuple[str, bool]:
    """What the model said last, and whether it called a tool."""
    if "ai.operationId" in attributes or "ai.response.text" in attributes:
        return text(attributes.get("ai.response.text")), "ai.response.toolCalls" in attributes
    listed = objects(parsed(attributes.get("gen_ai.output.messages")))
    last = (listed or _unflattened(attributes, ("llm.output_messages.", "gen_ai.completion.")) or [{}])[-1]
    parts = objects(last.get("parts"))
    # An agent's one message may hold its whole work, with the answer after the last call.
    calls = [number for number, part in enumerate(parts, 1) if part.get("type") in _TOOL_PARTS]
    said = _said({"parts": parts[calls[-1] :]} if calls else last)
    return said, bool(calls or last.get("tool_calls"))


def _asked(messages: list[Message]) -> str:
    said = (_said(each) for each in reversed(messages) if each.get("role") in ("user", "human"))
    return next(filter(None, said), "")


def _said(message: Message) -> str:
    content = message.get("parts", message.get("content"))
    if isinstance(content, str):
        return text(content)
    parts = (each for each in objects(content) if each.get("type") in ("text", "input_text", "output_text"))
    return "\n".join([text(first(each, "content", "text")) for each in parts])


def _unflattened(attributes: Mapping[str, Any], prefixes: tuple[str, ...]) -> list[Message]:
    """From keys such as `llm.input_messages.0.message.role`."""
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
