"""A memory for the OpenAI Agents SDK. The names in `__all__` are public."""

import asyncio
import copy
import inspect
import uuid
from collections.abc import Hashable
from dataclasses import replace
from typing import Any

from agents import (
    Agent,
    FunctionTool,
    ModelResponse,
    RunConfig,
    RunHooks,
    Runner,
    RunResult,
    RunResultStreaming,
    Tool,
)
from agents.run_config import CallModelData, ModelInputData
from agents.tool import resolve_function_tool_failure_error_function, set_function_tool_failure_error_function

from artifacts_server.integrations.task import described, harmless
from artifacts_server.integrations.tool_loops import ToolLoop, ToolLoopMemory
from artifacts_server.traces.messages import message_text
from artifacts_server.traces.spans import objects, parsed

__all__ = ["Memory"]

_KEY = "_artifacts_run"
_FAILED = "An error occurred while running the tool."


class Memory(ToolLoopMemory):
    """Stands in for `Runner`. Each run is shown examples, is recorded in `repo`, and becomes an example."""

    async def run(self, agent: Agent[Any], input: Any, **options: Any) -> RunResult:
        hooks = _Hooks(self, options)
        try:
            result = await Runner.run(hooks.watched(agent), input, **hooks.options)
        except BaseException as failure:
            hooks.fail(failure)
            raise
        return hooks.after(result)

    def run_sync(self, agent: Agent[Any], input: Any, **options: Any) -> RunResult:
        hooks = _Hooks(self, options)
        try:
            result = Runner.run_sync(hooks.watched(agent), input, **hooks.options)
        except BaseException as failure:
            hooks.fail(failure)
            raise
        return hooks.after(result)

    def run_streamed(self, agent: Agent[Any], input: Any, **options: Any) -> RunResultStreaming:
        hooks = _Hooks(self, options)
        result = Runner.run_streamed(hooks.watched(agent), input, **hooks.options)
        vars(result)[_KEY] = hooks.key
        if result.run_loop_task:
            result.run_loop_task.add_done_callback(hooks.after_streaming)
        return result

    def _key_of(self, result: Any) -> Hashable:
        return getattr(result, _KEY, None)


class _Hooks(RunHooks[Any]):
    """The hooks of one run. Each calls the caller's own hook of the same name."""

    def __init__(self, memory: Memory, options: dict[str, Any]) -> None:
        self._memory, self.key = memory, uuid.uuid4()
        self._theirs: RunHooks[Any] = options.get("hooks") or RunHooks()
        config = options.get("run_config") or RunConfig()
        config = RunConfig(**config) if isinstance(config, dict) else config
        self._filter, self._model = config.call_model_input_filter, config.model
        stated = getattr(options.get("session"), "session_id", None) or options.get("conversation_id")
        self._session = str(stated or config.group_id or self.key)
        self.options: dict[str, Any] = options | {
            "hooks": self,
            "run_config": replace(config, call_model_input_filter=self._with_examples),
        }
        self._loop: ToolLoop | None = None
        self._errors: dict[str, str] = {}
        self.on_llm_start = self._theirs.on_llm_start  # type: ignore[method-assign]
        self.on_agent_start = self._theirs.on_agent_start  # type: ignore[method-assign]
        self.on_handoff = self._theirs.on_handoff  # type: ignore[method-assign]
        self.on_tool_start = self._theirs.on_tool_start  # type: ignore[method-assign]

    def watched(self, agent: Agent[Any]) -> Agent[Any]:
        """Copies the agent with tools that tell us why they failed, which the SDK keeps from its hooks."""
        return agent.clone(
            tools=[self._watched(each) if isinstance(each, FunctionTool) else each for each in agent.tools]
        )

    def _watched(self, tool: FunctionTool) -> FunctionTool:
        def explain(context: Any, failure: Exception) -> Any:
            self._errors[getattr(context, "tool_call_id", "")] = described(failure)
            if theirs := resolve_function_tool_failure_error_function(tool, context):
                return theirs(context, failure)
            raise failure

        return set_function_tool_failure_error_function(copy.copy(tool), explain)

    async def _with_examples(self, data: CallModelData[Any]) -> ModelInputData:
        given: Any = self._filter(data) if self._filter else data.model_data
        given = await given if inspect.isawaitable(given) else given
        examples = ""
        with harmless("looking up examples"):
            if not self._loop:
                asked = [
                    message_text(each)
                    for each in objects(data.model_data.input)
                    if each.get("role") == "user"
                ]
                self._loop = self._memory._begin(self.key, asked, self._session)
            # The tools of an MCP server are known only to the run itself.
            tools = None if data.agent.mcp_servers else [each.name for each in data.agent.tools]
            examples = await self._loop.examples_async(tools)
        return ModelInputData(given.input, "\n\n".join(filter(None, [given.instructions, examples])) or None)

    async def on_llm_end(self, context: Any, agent: Agent[Any], response: ModelResponse) -> None:
        if self._loop:
            used, model = response.usage, self._model or agent.model
            usage = {"input_tokens": used.input_tokens, "output_tokens": used.output_tokens}
            name = model if isinstance(model, str) else getattr(model, "model", None)
            self._loop.spend(name, usage | {"cached_tokens": used.input_tokens_details.cached_tokens})
        await self._theirs.on_llm_end(context, agent, response)

    async def on_tool_end(self, context: Any, agent: Agent[Any], tool: Tool, result: object) -> None:
        if self._loop:
            is_failure = isinstance(result, str) and result.startswith(_FAILED)
            error = self._errors.pop(
                getattr(context, "tool_call_id", ""), str(result) if is_failure else None
            )
            args = parsed(getattr(context, "tool_arguments", None))
            await asyncio.to_thread(self._loop.called, tool.name, args, result, error)
        await self._theirs.on_tool_end(context, agent, tool, result)

    async def on_agent_end(self, context: Any, agent: Agent[Any], output: Any) -> None:
        if self._loop:
            await asyncio.to_thread(self._loop.finish, {"answer": output})
        await self._theirs.on_agent_end(context, agent, output)

    def after(self, result: RunResult) -> RunResult:
        """Records a run that has paused for an approval, and marks the result so that it can be judged."""
        if self._loop:
            self._loop.finish({})
        vars(result)[_KEY] = self.key
        return result

    def after_streaming(self, task: "asyncio.Future[Any]") -> None:
        if failure := asyncio.CancelledError() if task.cancelled() else task.exception():
            self.fail(failure)
        elif self._loop:
            self._loop.finish({})

    def fail(self, failure: BaseException) -> None:
        if self._loop:
            self._loop.finish({"error": described(failure)})
