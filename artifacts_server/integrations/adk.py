"""A memory for Google's Agent Development Kit. The names in `__all__` are public."""

import asyncio
from collections.abc import Hashable
from typing import Any, Unpack

from google.adk.agents.callback_context import CallbackContext
from google.adk.agents.invocation_context import InvocationContext
from google.adk.events import Event
from google.adk.models.llm_request import LlmRequest
from google.adk.models.llm_response import LlmResponse
from google.adk.plugins.base_plugin import BasePlugin
from google.adk.tools.base_tool import BaseTool
from google.adk.tools.tool_context import ToolContext
from google.genai.types import Content

from artifacts_server.integrations.recorder import Options
from artifacts_server.integrations.task import described, harmless
from artifacts_server.integrations.tool_loops import ToolLoopMemory
from artifacts_server.traces import wrappers
from artifacts_server.traces.spans import fields, text

__all__ = ["Memory"]


class Memory(ToolLoopMemory, BasePlugin):
    """A plugin with which each run is shown examples, is recorded in `repo`, and becomes an example."""

    def __init__(self, repo: str, **options: Unpack[Options]) -> None:
        ToolLoopMemory.__init__(self, repo, **options)
        BasePlugin.__init__(self, "artifacts")
        self._failed: set[str | None] = set()
        """The calls whose exceptions are recorded. Another plugin may yet give a result for them."""

    def _key_of(self, result: Any) -> Hashable:
        """Names an invocation by one of its events, or by a list of them."""
        return str((result[-1] if isinstance(result, list) else result).invocation_id)

    async def before_run_callback(self, *, invocation_context: InvocationContext) -> None:
        with harmless("looking up examples"):
            context, session = invocation_context, invocation_context.session
            before = (each for each in session.events if each.invocation_id != context.invocation_id)
            asked = [
                *(_words(each.content) for each in before if each.author == "user"),
                _words(context.user_content),
            ]
            self._begin(context.invocation_id, [*filter(None, asked)], session.id)

    async def before_model_callback(
        self, *, callback_context: CallbackContext, llm_request: LlmRequest
    ) -> None:
        if loop := self._under_way.get(callback_context.invocation_id):
            loop.task.model = llm_request.model
            if examples := await loop.examples_async([*llm_request.tools_dict]):
                llm_request.append_instructions([examples])

    async def after_model_callback(
        self, *, callback_context: CallbackContext, llm_response: LlmResponse
    ) -> None:
        loop, used = self._under_way.get(callback_context.invocation_id), llm_response.usage_metadata
        if loop and used and not llm_response.partial:
            usage = {
                "input_tokens": used.prompt_token_count,
                "output_tokens": (used.candidates_token_count or 0) + (used.thoughts_token_count or 0),
                "cached_tokens": used.cached_content_token_count,
            }
            loop.spend(llm_response.model_version, usage)

    async def after_tool_callback(
        self, *, tool: BaseTool, tool_args: dict[str, Any], tool_context: ToolContext, result: dict[str, Any]
    ) -> None:
        if tool_context.function_call_id in self._failed:
            self._failed.remove(tool_context.function_call_id)
        elif loop := self._under_way.get(tool_context.invocation_id):
            await asyncio.to_thread(
                loop.called, tool.name, tool_args, wrappers.of_adk(result), _error_in(result)
            )

    async def on_tool_error_callback(
        self, *, tool: BaseTool, tool_args: dict[str, Any], tool_context: ToolContext, error: Exception
    ) -> None:
        if loop := self._under_way.get(tool_context.invocation_id):
            self._failed.add(tool_context.function_call_id)
            await asyncio.to_thread(loop.called, tool.name, tool_args, error=described(error))

    async def on_run_error_callback(self, *, invocation_context: InvocationContext, error: Exception) -> None:
        if loop := self._under_way.get(invocation_context.invocation_id):
            await asyncio.to_thread(loop.finish, {"error": described(error)})

    async def after_run_callback(self, *, invocation_context: InvocationContext) -> None:
        if loop := self._under_way.get(name := invocation_context.invocation_id):
            own = [
                each
                for each in invocation_context.session.events
                if each.invocation_id == name and each.author != "user"
            ]
            await asyncio.to_thread(loop.finish, _ending(own))


def _words(content: Content | None) -> str:
    return "\n".join(
        part.text for part in (content and content.parts) or () if part.text and not part.thought
    )


def _error_in(result: Any) -> str | None:
    """Finds the error of a tool that returns it, as ADK's own tools do and its manual advises."""
    members = fields(result)
    has_failed = (
        members.get("error") or members.get("isError") or str(members.get("status")).lower() == "error"
    )
    causes = (members.get(name) for name in ("error", "error_message", "error_details", "message", "content"))
    return text(next(filter(None, causes), result)) if has_failed else None


def _ending(events: list[Event]) -> dict[str, str]:
    if events and (last := events[-1]).error_code:
        return {"error": last.error_message or str(last.error_code)}
    return {
        "answer": next(
            filter(None, (_words(each.content) for each in reversed(events) if each.is_final_response())), ""
        )
    }
