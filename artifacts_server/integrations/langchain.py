"""A memory for LangChain's `create_agent`, and for deepagents. The names in `__all__` are public."""

import asyncio
import uuid
from collections.abc import Awaitable, Callable, Hashable, Iterator
from contextlib import contextmanager
from typing import Any

from langchain.agents.middleware import (
    AgentMiddleware,
    AgentState,
    ModelRequest,
    ModelResponse,
    ToolCallRequest,
)
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage, ToolMessage
from langgraph.config import get_config
from langgraph.errors import GraphBubbleUp
from langgraph.runtime import Runtime

from artifacts_server.integrations.task import Record, described, harmless
from artifacts_server.integrations.tool_loops import ToolLoop, ToolLoopMemory

__all__ = ["Memory"]


class Memory(ToolLoopMemory, AgentMiddleware[AgentState[Any], Any, Any]):
    """A middleware with which each run is shown examples, is recorded in `repo`, and becomes an example."""

    def _key_of(self, result: Any) -> Hashable:
        """Names a run by its question's message, which its state and its result both hold."""
        return next(
            (each.id for each in reversed(result["messages"]) if isinstance(each, HumanMessage)), None
        )

    def _loop(self, state: Any) -> ToolLoop:
        if loop := self._under_way.get(key := self._key_of(state)):
            return loop
        thread = get_config().get("configurable", {}).get("thread_id")
        asked = [each.text for each in state["messages"] if isinstance(each, HumanMessage)]
        return self._begin(key, asked, str(thread or uuid.uuid4()))

    def wrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], ModelResponse[Any]]
    ) -> ModelResponse[Any]:
        loop = self._loop(request.state)
        with _failure_recorded(loop):
            return _counted(loop, handler(_with_examples(request, loop.examples(_tool_names(request)))))

    async def awrap_model_call(
        self,
        request: ModelRequest[Any],
        handler: Callable[[ModelRequest[Any]], Awaitable[ModelResponse[Any]]],
    ) -> ModelResponse[Any]:
        loop = self._loop(request.state)
        with _failure_recorded(loop):
            examples = await loop.examples_async(_tool_names(request))
            return _counted(loop, await handler(_with_examples(request, examples)))

    def wrap_tool_call(self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Any]) -> Any:
        loop = self._loop(request.state)
        with _failure_recorded(loop, request):
            returned = handler(request)
        _note_call(loop, request, returned)
        return returned

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[Any]]
    ) -> Any:
        loop = self._loop(request.state)
        with _failure_recorded(loop, request):
            returned = await handler(request)
        await asyncio.to_thread(_note_call, loop, request, returned)
        return returned

    def after_agent(self, state: AgentState[Any], runtime: Runtime[Any]) -> None:
        self._loop(state).finish(_ending(state))

    async def aafter_agent(self, state: AgentState[Any], runtime: Runtime[Any]) -> None:
        await asyncio.to_thread(self._loop(state).finish, _ending(state))


@contextmanager
def _failure_recorded(loop: ToolLoop, call: ToolCallRequest | None = None) -> Iterator[None]:
    """Ends the run with an exception, since no hook follows one. An interrupt only pauses it."""
    try:
        yield
    except GraphBubbleUp:
        raise
    except Exception as failure:
        if call:
            loop.called(call.tool_call["name"], call.tool_call["args"], error=described(failure))
        loop.finish({"error": described(failure)})
        raise


def _tool_names(request: ModelRequest[Any]) -> list[str]:
    return [
        str(each.get("name", each.get("type"))) if isinstance(each, dict) else each.name
        for each in request.tools
    ]


def _with_examples(request: ModelRequest[Any], examples: str) -> ModelRequest[Any]:
    if not examples:
        return request
    given = request.system_message.content if request.system_message else ""
    content = (
        f"{given}\n\n{examples}".lstrip()
        if isinstance(given, str)
        else [*given, {"type": "text", "text": examples}]
    )
    return request.override(system_message=SystemMessage(content))


def _counted(loop: ToolLoop, response: ModelResponse[Any]) -> ModelResponse[Any]:
    with harmless("counting tokens"):
        for reply in (each for each in response.result if isinstance(each, AIMessage)):
            used: Any = reply.usage_metadata or {}
            cached = used.get("input_token_details", {}).get("cache_read")
            usage = {name: used.get(name) for name in ("input_tokens", "output_tokens")}
            loop.spend(reply.response_metadata.get("model_name"), usage | {"cached_tokens": cached})
    return response


def _note_call(loop: ToolLoop, request: ToolCallRequest, returned: Any) -> None:
    """Notes a call's outcome. A tool that changes the graph's state returns its message inside a command."""
    update = getattr(returned, "update", None)
    listed = update.get("messages", []) if isinstance(update, dict) else [returned]
    message = next((each for each in reversed(listed) if isinstance(each, ToolMessage)), None)
    error = (str(message.text) or "It failed") if message and message.status == "error" else None
    loop.called(
        request.tool_call["name"], request.tool_call["args"], message.content if message else None, error
    )


def _ending(state: Any) -> Record:
    stated = state.get("structured_response")
    return {"answer": str(state["messages"][-1].text) if stated is None else stated}
