"""What a span means, under any of the conventions in `spellings.py`."""

import hashlib
import re
from collections.abc import Mapping
from typing import Any

import msgspec

from artifacts_server.traces import messages, programs, spellings, wrappers
from artifacts_server.traces.spans import Exported, Kind, Span, fields, first, parsed, text
from artifacts_server.wire.vocabulary import EARLIER_KEPT

MAX_COUNT = 10**9
LAST_NANOSECOND = 2**64 - 1
ID_RULE = "a trace's id must be 16 bytes and a span's 8, and neither all zeros"

_STEP = re.compile(r"Step \d+")
_AI_SDK = re.compile(r"ai\.(?:generate|stream)(?:Text|Object)(\.do\w+)?")
_AGENT_IN_STATE = re.compile(r"current_agent_name='([^']{1,200})'")
_OBJECT = re.compile(r"[A-Z]\w+\(\w+=")
# LangChain names a chain after its class, unless it was given a name.
_UNNAMED = re.compile(r"LangGraph|Runnable\w*|AgentExecutor")


def has_valid_ids(given: Exported) -> bool:
    sizes = len(given.trace_id) == 32 and len(given.id) == 16 and len(given.parent) in (0, 16)
    return sizes and bool(given.trace_id.strip("0") and given.id.strip("0"))


def read(given: Exported) -> Span:
    """Reduces an exported span. One unrelated to agents keeps only its ids, which link the others."""
    attributes, parent = given.attributes, given.parent if given.parent.strip("0") else ""
    span = Span(given.id, parent, _kind(given, is_root=not parent), given.has_remote_parent)
    if span.kind == "other":
        if given.name == spellings.OUTCOME_OF_ITS_PARENT and given.has_failed:
            span.error = _error(given)
        elif named := given.name.endswith(".init_run") and _AGENT_IN_STATE.search(
            text(attributes.get("output.value"))
        ):
            span.name = named[1]  # Only this span of LlamaIndex has the agent's name.
        return span
    attributes = {name: value for name, value in attributes.items() if value not in spellings.WITHHELD}
    if given.events:
        attributes = {**messages.in_events(given.events, is_tool=span.kind == "tool"), **attributes}
    given = given._replace(attributes=attributes)
    span.start, span.end = (min(max(time, 0), LAST_NANOSECOND) for time in (given.start, given.end))
    span.session = text(first(attributes, *spellings.SESSION) or given.resource.get("session.id"))
    span.service = text(given.resource.get("service.name"))
    span.error = _error(given) if given.has_failed else ""
    if span.kind == "tool":
        _read_tool(span, given)
    elif span.kind == "step":
        span.result = first(attributes, "output.value")
    else:
        span.model, span.usage = text(first(attributes, *spellings.MODEL)), _usage(attributes)
        # Only an example needs the earlier questions.
        most = 1 + EARLIER_KEPT * (spellings.SCOPE_ATTRIBUTE in given.resource)
        span.question, *earlier = messages.questions(attributes, most) or [""]
        span.earlier = earlier[::-1]
        span.answer, span.calls_tools = messages.reply(attributes)
    if span.kind == "model":
        stated = first(attributes, *spellings.REPLY_ID) or fields(parsed(attributes.get("output.value"))).get(
            "id"
        )
        span.reply_id = hashlib.sha256(text(stated).encode()).hexdigest()[:16] if stated else ""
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
    if first(attributes, *spellings.TOOL) in spellings.NOT_TOOLS:
        return "other"
    operation = text(attributes.get("ai.operationId")) or given.name
    if "openinference.span.kind" not in attributes and (found := _AI_SDK.fullmatch(operation)):
        return "model" if found[1] else "agent"
    for name, kinds in spellings.KINDS.items():
        if (stated := text(attributes.get(name)).lower()) == "chain":
            return "step" if _STEP.fullmatch(given.name) else "agent" if is_root else "other"
        if stated:
            return kinds.get(stated, "other")
    if first(attributes, *spellings.TOOL):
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
    for name, keys in spellings.USAGE.items():
        count = parsed(first(attributes, *keys))
        if type(count) in (int, float) and 0 <= count <= MAX_COUNT:
            usage[name] = count if name == "cost_usd" else int(count)
    return usage


def _read_agent(span: Span, given: Exported) -> None:
    attributes = given.attributes
    span.name = text(first(attributes, *spellings.AGENT))
    if not span.name and given.name.endswith(".run") and "smolagents.max_steps" in attributes:
        named = given.name.removesuffix(".run")
        span.name = "" if named in ("CodeAgent", "ToolCallingAgent") else text(named)
    elif not span.name and given.name.startswith("invoke_agent "):
        named = given.name.removeprefix("invoke_agent ")
        span.name = "" if named == span.model else text(named)
    elif not span.name and (named := text(first(attributes, *spellings.ENTITY)) or _name_of_graph(given)):
        span.name = "" if _UNNAMED.fullmatch(named) else named
        span.service = named if span.service.startswith("unknown_service") else span.service
    asked, answered = (
        parsed(first(attributes, *names)) for names in (spellings.AGENT_INPUT, spellings.AGENT_OUTPUT)
    )
    span.question = span.question or messages.question_in(asked)
    if (stated := first(attributes, *spellings.STRUCTURED_ANSWER)) is not msgspec.UNSET:
        span.answer = text(stated)
    elif not (isinstance(answered, str) and _OBJECT.match(answered)):
        span.answer = messages.answer_in(answered) or span.answer
    span.args, span.result = (
        msgspec.UNSET if words else state
        for words, state in ((span.question, asked), (span.answer, answered))
    )


def _name_of_graph(given: Exported) -> str:
    """Gives the name of a LangGraph agent that OpenInference has traced, which is that of its span."""
    has_messages = "messages" in fields(parsed(given.attributes.get("input.value")))
    return (
        text(given.name)
        if has_messages and given.attributes.get("openinference.span.kind") == "CHAIN"
        else ""
    )


def _read_tool(span: Span, given: Exported) -> None:
    attributes = given.attributes
    span.name = text(
        first(attributes, *spellings.TOOL, *spellings.ENTITY) or given.name.removeprefix("execute_tool ")
    )
    single = {name: attributes[key] for key, name in spellings.ONE_ARGUMENT.items() if key in attributes}
    args, result = (parsed(first(attributes, *names)) for names in (spellings.ARGS, spellings.RESULT))
    span.args = single if single and args is msgspec.UNSET else wrappers.arguments(args, attributes)
    span.result, error = wrappers.outcome(result, attributes)
    span.error = span.error or error
    span.is_execution = programs.is_execution(span.name, span.args)
    if span.is_execution:
        is_ai_sdk = "ai.toolCall.name" in attributes
        span.language = text(given.resource.get("telemetry.sdk.language")) or ("nodejs" if is_ai_sdk else "")
