"""Where each convention or instrumentation puts each fact of a span. The first name that has a value counts.

They are those of OpenTelemetry's GenAI conventions, OpenInference, OpenLLMetry, LangSmith, Google's ADK, the
Vercel AI SDK, pydantic-ai and Claude Code.
"""

from artifacts_server.traces.spans import Kind

SCOPE_ATTRIBUTE = "artifacts.scope"
"""The resource attribute that offers an agent's work as examples."""
KINDS: dict[str, dict[str, Kind]] = {
    "openinference.span.kind": {"agent": "agent", "llm": "model", "tool": "tool"},
    "gen_ai.operation.name": {
        **dict.fromkeys(["invoke_agent", "invoke_workflow"], "agent"),
        **dict.fromkeys(["chat", "text_completion", "generate_content"], "model"),
        "execute_tool": "tool",
    },
    "traceloop.span.kind": {"agent": "agent", "workflow": "agent", "tool": "tool"},
    "langsmith.span.kind": {"llm": "model", "tool": "tool"},
}
"""The attributes that state a span's kind. A chain counts as an agent if it is the root."""
NOT_TOOLS = ("(merged tools)", "(merged)")
OUTCOME_OF_ITS_PARENT = "claude_code.tool.execution"

USAGE = {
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
        "gen_ai.usage.cached_input_tokens",
        "gen_ai.usage.cache_read_input_tokens",
        "gen_ai.usage.input_cached_tokens",
        "gen_ai.usage.cached_tokens",
    ),
    "cost_usd": ("gen_ai.usage.cost", "operation.cost", "llm.cost.total", "cost_usd"),
}
SESSION = (
    "gen_ai.conversation.id",
    "session.id",
    "ai.telemetry.metadata.sessionId",
    "traceloop.association.properties.session_id",
    "traceloop.association.properties.thread_id",
    "traceloop.association.properties.conversation_id",
    "langsmith.metadata.thread_id",
    "langsmith.metadata.session_id",
    "gcp.vertex.agent.session_id",
)
MODEL = (
    "gen_ai.response.model",
    "ai.response.model",
    "gen_ai.request.model",
    "llm.model_name",
    "ai.model.id",
)
AGENT = (
    "gen_ai.agent.name",
    "agent.name",
    "agent_name",
    "ai.telemetry.functionId",
    "langsmith.metadata.lc_agent_name",
)
TOOL = ("gen_ai.tool.name", "tool.name", "ai.toolCall.name")
ARGS = (
    "gen_ai.tool.call.arguments",
    "ai.toolCall.args",
    "ai.toolCall.input",
    "tool_arguments",
    "input.value",
    "traceloop.entity.input",
    "gen_ai.prompt",
    "gcp.vertex.agent.tool_call_args",
    "tool_input",
)
RESULT = (
    "gen_ai.tool.call.result",
    "ai.toolCall.result",
    "ai.toolCall.output",
    "tool_response",
    "output.value",
    "traceloop.entity.output",
    "gen_ai.completion",
    "gcp.vertex.agent.tool_response",
)

ENTITY = ("traceloop.entity.name", "langsmith.trace.name")
"""The name of whatever the span is about."""
REPLY_ID = ("gen_ai.response.id", "ai.response.id")
AGENT_INPUT = ("ai.prompt", "input.value", "traceloop.entity.input", "gen_ai.prompt", "user_prompt")
AGENT_OUTPUT = ("output.value", "traceloop.entity.output", "gen_ai.completion")
STRUCTURED_ANSWER = ("final_result", "ai.response.object")
MESSAGES_IN = (
    "gen_ai.input.messages",
    "ai.prompt.messages",
    "gen_ai.prompt",
    "pydantic_ai.all_messages",
    "gcp.vertex.agent.llm_request",
)
MESSAGES_OUT = (
    "gen_ai.output.messages",
    "gen_ai.completion",
    "gcp.vertex.agent.llm_response",
    "response.model_output",
)
ONE_ARGUMENT = {"full_command": "command", "file_path": "file_path"}
"""Attributes that hold a single argument of a tool, with that argument's name."""
WITHHELD = ("<REDACTED>", "__REDACTED__", "<not specified>", "<not serializable>")
"""What stands in for content that an instrumentation has left out."""
