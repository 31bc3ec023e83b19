"""Taking a tool's arguments and result out of what a framework has wrapped around them."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import msgspec

from artifacts_server.traces import messages
from artifacts_server.traces.spans import fields, parsed, text


def arguments(given: Any, attributes: Mapping[str, Any]) -> Any:
    members = fields(given)
    if "input_str" in members and "kwargs" in members:  # OpenLLMetry on LangChain.
        return members.get("inputs") or parsed(members["input_str"])
    # smolagents, LlamaIndex and OpenLLMetry's decorators trace a tool as a Python call.
    if isinstance(members.get("kwargs"), dict) and members.keys() <= {
        "args",
        "kwargs",
        "sanitize_inputs_outputs",
    }:
        listed, names = members.get("args"), fields(parsed(attributes.get("tool.parameters")))
        names = fields(names["properties"]) if names.get("type") == "object" else names
        positional = listed if isinstance(listed, list) else []
        keys = [*names, *map(str, range(len(names), len(positional)))]
        return dict(zip(keys, positional, strict=False)) | members["kwargs"]
    return given


class Outcome(NamedTuple):
    result: Any
    error: str = ""


def outcome(given: Any, attributes: Mapping[str, Any]) -> Outcome:
    members = fields(given)
    is_of_langchain = "traceloop.span.kind" in attributes or "langsmith.span.kind" in attributes
    if is_of_langchain and "output" in members and members.keys() <= {"output", "kwargs"}:
        members = fields(given := members["output"])
    if "tool_call_id" in (message := messages.flattened(members)) and "content" in message:  # LangChain.
        return _ending(message["content"], message.get("status") == "error")
    if "raw_output" in members and "tool_name" in members:  # LlamaIndex.
        return _ending(members["raw_output"], members.get("is_error") is True)
    if any(name.startswith("gcp.vertex.agent.") for name in attributes):
        return Outcome(of_adk(members["response"] if members.keys() == {"id", "name", "response"} else given))
    return Outcome(given)


def of_adk(response: Any) -> Any:
    """Undoes the wrapping that ADK gives to a result which is no object."""
    return response["result"] if fields(response).keys() == {"result"} else response


def _ending(content: Any, has_failed: bool) -> Outcome:
    return Outcome(msgspec.UNSET, text(content) or "It failed") if has_failed else Outcome(parsed(content))
