"""Finding the question and the answer among a model's messages, however an exporter spells those."""

import re
from collections.abc import Mapping
from typing import Any

from artifacts_server.traces.spans import fields, first, objects, parsed, text

Message = dict[str, Any]

_FLATTENED = re.compile(r"(\d{1,9})\.(?:message\.)?(.*)")
_TEXT_KEY = re.compile(r"content|contents\.\d+\.message_content\.text")
_MODEL_ROLES = ("assistant", "ai")
_TEXT_PARTS = ("text", "input_text", "output_text")
_TOOL_PARTS = ("tool_call", "tool-call", "tool_use")


def question(attributes: Mapping[str, Any]) -> str:
    """Finds the last thing that the user said."""
    names = ("gen_ai.input.messages", "ai.prompt.messages", "gen_ai.prompt", "pydantic_ai.all_messages")
    listed = parsed(first(attributes, *names))
    asked = _last_user_text(
        objects(listed) or _unflattened(attributes, ("llm.input_messages.", "gen_ai.prompt."))
    )
    return asked.removeprefix("New task:\n")  # smolagents puts that before it.


def question_in(given: Any) -> str:
    """Finds the question in what an agent was called with: text, messages, or an object that holds either."""
    for name in ("task", "prompt", "messages", "input", "question", "query"):
        if fields(given).get(name):
            given = given[name]
            break
    return _last_user_text(_conversation(given)) or text(given)


def answer_in(given: Any) -> str:
    """Finds the answer of an agent that returns its whole conversation, as LangGraph's do."""
    said = (
        _message_text(each)
        for each in _conversation(fields(given).get("messages"))
        if each["role"] in _MODEL_ROLES
    )
    return ["", *said][-1]


def _conversation(given: Any) -> list[Message]:
    """Gives each message a `role`. LangChain spells one as a pair, or with a `type` and perhaps `data`."""
    found = []
    for each in given if isinstance(given, list) else ():
        message = (
            {"role": each[0], "content": each[1]}
            if isinstance(each, list) and len(each) == 2
            else fields(each)
        )
        found.append({"role": message.get("type"), **fields(message.get("data")), **message})
    return found


def in_events(events: Mapping[str, Mapping[str, Any]], *, is_tool: bool) -> dict[str, Any]:
    """Gives as attributes the content that some instrumentations put into a span's events."""
    choice = parsed(events.get("gen_ai.choice", {}).get("message"))
    if is_tool:
        given = events.get("gen_ai.tool.message", {}).get("content")
        returned = _message_text({"content": choice}) or choice
        return {"gen_ai.tool.call.arguments": given, "gen_ai.tool.call.result": returned}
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
    listed = objects(parsed(attributes.get("gen_ai.output.messages")))
    last = (listed or _unflattened(attributes, ("llm.output_messages.", "gen_ai.completion.")) or [{}])[-1]
    parts = objects(last.get("parts"))
    # An agent's one message may hold its whole work, with the answer after the last call.
    calls = [
        number for number, part in enumerate(parts, 1) if part.get("type") in _TOOL_PARTS or "toolUse" in part
    ]
    said = _message_text({"parts": parts[calls[-1] :]} if calls else last)
    return said, bool(calls or last.get("tool_calls"))


def _last_user_text(messages: list[Message]) -> str:
    said = (_message_text(each) for each in reversed(messages) if each.get("role") in ("user", "human"))
    return next(filter(None, said), "")


def _message_text(message: Message) -> str:
    content = message.get("parts", message.get("content"))
    if isinstance(content, str):
        return text(content)
    parts = (each for each in objects(content) if each.get("type") in _TEXT_PARTS or each.keys() == {"text"})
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
