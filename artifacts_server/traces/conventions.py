"""What a span means, by OpenTelemetry's GenAI conventions, OpenInference's or the Vercel AI SDK's."""

import re
from collections.abc import Mapping
from typing import Any

import msgspec

from artifacts_server.traces import messages, programs
from artifacts_server.traces.spans import Exported, Kind, Span, fields, first, parsed, text

MAX_COUNT = 10**9
LAST_NANOSECOND = 2**64 - 1
ID_RULE = "a trace's id must be 16 bytes and a span's 8, and neither all zeros"

_STEP = re.compile(r"Step \d+")
_GEN_AI: dict[str, Kind] = {
    **dict.fromkeys(["invoke_agent", "invoke_workflow"], "agent"),
    **dict.fromkeys(["chat", "text_completion", "generate_content"], "model"),
    "execute_tool": "tool",
}
_OPENINFERENCE: dict[str, Kind] = {"AGENT": "agent", "LLM": "model", "TOOL": "tool"}
_AI_SDK = re.compile(r"ai\.(?:generate|stream)(?:Text|Object)(\.do\w+)?")
_USAGE = {
    "input_tokens": (
        "gen_ai.usage.input_tokens",
        "gen_ai.usage.prompt_tokens",
        "llm.token_count.prompt",
        "ai.usage.inputTokens",
        "ai.usage.promptTokens",
        "gen_ai.aggregated_usage.input_tokens",
    ),
    "output_tokens": (
        "gen_ai.usage.output_tokens",
        "gen_ai.usage.completion_tokens",
        "llm.token_count.completion",
        "ai.usage.outputTokens",
        "ai.usage.completionTokens",
        "gen_ai.aggregated_usage.output_tokens",
    ),
    "cached_tokens": (
        "gen_ai.usage.cache_read.input_tokens",
        "gen_ai.usage.details.cache_read_tokens",
        "llm.token_count.prompt_details.cache_read",
        "ai.usage.cachedInputTokens",
    ),
    "cost_usd": ("gen_ai.usage.cost", "operation.cost", "llm.cost.total"),
}
_SESSION = ("gen_ai.conversation.id", "session.id", "ai.telemetry.metadata.sessionId")
_MODEL = (
    "gen_ai.response.model",
    "ai.response.model",
    "gen_ai.request.model",
    "llm.model_name",
    "ai.model.id",
)
_AGENT = ("gen_ai.agent.name", "agent.name", "agent_name", "ai.telemetry.functionId")
_TOOL = ("gen_ai.tool.name", "tool.name", "ai.toolCall.name")
_ARGS = (
    "gen_ai.tool.call.arguments",
    "ai.toolCall.args",
    "ai.toolCall.input",
    "tool_arguments",
    "input.value",
)
_RESULT = (
    "gen_ai.tool.call.result",
    "ai.toolCall.result",
    "ai.toolCall.output",
    "tool_response",
    "output.value",
)


def has_valid_ids(given: Exported) -> bool:
    sizes = len(given.trace_id) == 32 and len(given.id) == 16 and len(given.parent) in (0, 16)
    return sizes and bool(given.trace_id.strip("0") and given.id.strip("0"))


def read(given: Exported) -> Span:
    """Reduces an exported span. One unrelated to agents keeps only its ids, which link the others."""
    attributes, parent = given.attributes, given.parent if given.parent.strip("0") else ""
    span = Span(given.id, parent, _kind(given, is_root=not parent), given.has_remote_parent)
    if span.kind == "other":
        return span
    if given.events:
        attributes = {**messages.in_events(given.events, is_tool=span.kind == "tool"), **attributes}
        given = given._replace(attributes=attributes)
    span.start, span.end = (min(max(time, 0), LAST_NANOSECOND) for time in (given.start, given.end))
    span.session = text(first(attributes, *_SESSION) or given.resource.get("session.id"))
    span.service = text(given.resource.get("service.name"))
    span.error = _error(given) if given.has_failed else ""
    if span.kind == "tool":
        _read_tool(span, given)
    elif span.kind == "step":
        span.result = first(attributes, "output.value")
    else:
        span.model, span.usage = text(first(attributes, *_MODEL)), _usage(attributes)
        span.question = messages.question(attributes)
        span.answer, span.calls_tools = messages.reply(attributes)
    if span.kind == "agent":
        _read_agent(span, given)
    return span


def is_about_agents(given: Exported, span: Span) -> bool:
    """Says whether a span has to do with agents. A framework's wrappers do, though only ids are kept."""
    return span.kind != "other" or (
        given.attributes.get("openinference.span.kind") == "CHAIN"
        or given.attributes.get("gen_ai.operation.name") == "agent_step"
    )


def lacks_content(span: Span) -> bool:
    if span.kind == "model":
        return not (span.question or span.answer or span.calls_tools or span.error)
    return span.kind == "tool" and span.args is span.result is msgspec.UNSET and not span.error


def _kind(given: Exported, *, is_root: bool) -> Kind:
    attributes = given.attributes
    if stated := text(attributes.get("openinference.span.kind")).upper():
        if stated == "CHAIN" and _STEP.fullmatch(given.name):
            return "step"
        return "agent" if stated == "CHAIN" and is_root else _OPENINFERENCE.get(stated, "other")
    operation = text(attributes.get("ai.operationId")) or given.name
    if found := _AI_SDK.fullmatch(operation):
        return "model" if found[1] else "agent"
    if stated := text(attributes.get("gen_ai.operation.name")):
        return _GEN_AI.get(stated, "other")
    if first(attributes, *_TOOL):
        return "tool"
    if "gen_ai.request.model" in attributes:
        return "other" if "embed" in text(attributes.get("llm.request.type")) else "model"
    return "agent" if "agent_name" in attributes else "other"


def _error(given: Exported) -> str:
    kind = text(given.exception.get("exception.type")).rpartition(".")[2]
    cause = text(given.exception.get("exception.message"))
    thrown = ": ".join(filter(None, [kind, cause])) if cause or not given.status_message else ""
    stated = text(given.status_message or given.attributes.get("error.type"))
    return thrown or stated or "It failed, and its span gives no cause"


def _usage(attributes: Mapping[str, Any]) -> dict[str, int | float]:
    usage: dict[str, int | float] = {}
    for name, keys in _USAGE.items():
        count = parsed(first(attributes, *keys))
        if type(count) in (int, float) and 0 <= count <= MAX_COUNT:
            usage[name] = count if name == "cost_usd" else int(count)
    return usage


def _read_agent(span: Span, given: Exported) -> None:
    attributes = given.attributes
    span.name = text(first(attributes, *_AGENT))
    if not span.name and given.name.endswith(".run") and "smolagents.max_steps" in attributes:
        named = given.name.removesuffix(".run")
        span.name = "" if named in ("CodeAgent", "ToolCallingAgent") else text(named)
    elif not span.name and given.name.startswith("invoke_agent "):
        named = given.name.removeprefix("invoke_agent ")
        span.name = "" if named == span.model else text(named)
    span.question = span.question or messages.question_in(
        parsed(first(attributes, "ai.prompt", "input.value"))
    )
    stated = first(attributes, "final_result", "output.value", "ai.response.object")
    span.answer = messages.answer_in(parsed(stated)) or text(stated) or span.answer


def _read_tool(span: Span, given: Exported) -> None:
    attributes = given.attributes
    span.name = text(first(attributes, *_TOOL) or given.name.removeprefix("execute_tool "))
    span.args, span.result = parsed(first(attributes, *_ARGS)), parsed(first(attributes, *_RESULT))
    if "sanitize_inputs_outputs" in fields(span.args):  # smolagents' tools are traced as Python calls.
        listed, names = span.args.get("args"), fields(parsed(attributes.get("tool.parameters")))
        positional = listed if isinstance(listed, list) else []
        keys = [*names, *map(str, range(len(names), len(positional)))]
        span.args = dict(zip(keys, positional, strict=False)) | fields(span.args.get("kwargs"))
    span.is_execution = programs.is_execution(span.name, span.args)
    if span.is_execution:
        is_ai_sdk = "ai.toolCall.name" in attributes
        span.language = text(given.resource.get("telemetry.sdk.language")) or ("nodejs" if is_ai_sdk else "")
