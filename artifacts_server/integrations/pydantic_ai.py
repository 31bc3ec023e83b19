"""A memory for pydantic-ai's agents, with `CodeMode` or without. The names in `__all__` are public."""

import asyncio
import uuid
from collections import Counter, OrderedDict
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from typing import Any, ClassVar, Unpack
from weakref import WeakValueDictionary

import pydantic_ai

from artifacts_server.wire.vocabulary import CALLS_ONLY

# It comes before the imports that an older release would fail at, with no word of the cause.
if int(pydantic_ai.__version__.partition(".")[0]) < 2:
    raise ImportError(
        f"this integration needs pydantic-ai 2.0 or later, and {pydantic_ai.__version__} is installed"
    )

from pydantic_ai import AgentRunResult, RunContext, ToolReturn
from pydantic_ai.capabilities import AbstractCapability
from pydantic_ai.exceptions import ApprovalRequired, CallDeferred, ModelRetry
from pydantic_ai.messages import ModelMessage, ModelResponse, ToolCallPart, ToolReturnPart, UserPromptPart
from pydantic_ai.models import ModelRequestContext
from pydantic_ai.tools import DeferredToolRequests, ToolDefinition

from artifacts_server.integrations.recorder import Options, Recorder
from artifacts_server.integrations.task import Calls, Progress, Record, Task, described, harmless
from artifacts_server.traces.programs import outcome_of_run_code
from artifacts_server.traces.spans import parsed
from artifacts_server.wire.runs import Verdict

__all__ = ["Memory"]

SANDBOX = "pydantic-ai"
RUN_CODE = "run_code"
TASKS_THAT_CAN_BE_JUDGED = 10_000

# After these, CodeMode's interpreter has lost its variables.
_RESETS = ("Type error in code", "session was reset", "so it was reset")


class Memory(AbstractCapability[Any]):
    """A capability with which each run is shown examples, is recorded in `repo`, and becomes an example.

    One serves any number of runs at once.
    """

    def __init__(self, repo: str, **options: Unpack[Options]) -> None:
        super().__init__()
        self._recorder = Recorder(repo, **options)
        self._runs: OrderedDict[str | None, Progress] = OrderedDict()

    @classmethod
    def get_serialization_name(cls) -> None:
        return None

    async def for_run(self, ctx: RunContext[Any]) -> AbstractCapability[Any]:
        parts = _parts(ctx.messages)
        asked = [_text(part.content) for part in parts if isinstance(part, UserPromptPart)]
        # A run that resumes after an approval has no prompt of its own.
        *earlier, question = [*asked, _text(ctx.prompt)] if ctx.prompt else asked or [""]
        session = ctx.conversation_id or str(uuid.uuid4())
        with harmless("looking up examples"):
            task = self._recorder.begin(question, earlier, session, SANDBOX)
            self._runs[ctx.run_id] = task.progress
            if len(self._runs) > TASKS_THAT_CAN_BE_JUDGED:
                self._runs.popitem(last=False)
            return _OneRun(self._recorder, task, ctx)
        return self

    def judge(
        self, verdict: Verdict | None, result: AgentRunResult[Any] | None = None, *, note: str | None = None
    ) -> bool:
        """Judges each step of the run that gave `result`, or of the latest. Returns False if refused.

        The verdict waits in the outbox while the server is away. This blocks for up to ten seconds, so give
        it to `asyncio.to_thread` in an event loop.
        """
        task = self._runs.get(result.run_id) if result else self._recorder.latest
        return self._recorder.judge(task, verdict, note)

    def flush(self, timeout: float | None = None) -> bool:
        """Waits until the server has every step. Returns False if `timeout` seconds pass first."""
        return self._recorder.flush(timeout)


class _OneRun(AbstractCapability[Any]):
    """The hooks of a single run of an agent."""

    _under_way: ClassVar["WeakValueDictionary[int, _OneRun]"] = WeakValueDictionary()

    def __init__(self, recorder: Recorder, task: Task, ctx: RunContext[Any]) -> None:
        super().__init__()
        self._recorder = recorder
        self._task, self._meter, self._counted = task, ctx.usage, Counter(_usage(ctx))
        self._under_way[id(self)] = self
        self._messages: Sequence[ModelMessage] = ctx.messages
        self._known_calls = {part.tool_call_id for part in _parts(ctx.messages) if _is_refusal(part)}
        self._executing: dict[str, Calls] = {}
        self._direct = Calls()
        """The direct calls, which go into the next run that is recorded."""
        self._recording_lock = asyncio.Lock()

    def get_instructions(self) -> Callable[[RunContext[Any]], Awaitable[str | None]]:
        async def examples(ctx: RunContext[Any]) -> str | None:
            """Recalls examples at the first request, since the agent's tools are known only then.

            A later request brings those for the errors that came before it.
            """
            with harmless("looking up examples"):
                for call in self._direct.log:
                    self._task.meet(call.get("error", ""))
                sandbox = SANDBOX if RUN_CODE in ctx.tools else CALLS_ONLY
                await self._recorder.recall_async(self._task, _tool_names(ctx), sandbox)
            return self._task.prompt or None

        return examples

    async def before_model_request(
        self, ctx: RunContext[Any], request_context: ModelRequestContext
    ) -> ModelRequestContext:
        self._messages = ctx.messages  # The context that `wrap_run` is given never has them.
        return request_context

    async def wrap_tool_execute(
        self,
        ctx: RunContext[Any],
        *,
        call: ToolCallPart,
        tool_def: ToolDefinition,
        args: dict[str, Any],
        handler: Callable[[dict[str, Any]], Awaitable[Any]],
    ) -> Any:
        self._known_calls.add(call.tool_call_id)
        if call.tool_name == RUN_CODE and isinstance(args.get("code"), str):
            return await self._execute(ctx, call.tool_call_id, args, handler)
        # CodeMode numbers a program's calls after the call that runs it.
        around = self._executing.get(call.tool_call_id.rpartition("__")[0])
        given = call.args if isinstance(call.args, dict) else args
        with (around or self._direct).log_call(call.tool_name, given, is_direct=not around) as ending:
            returned = await handler(args)
            ending["result"] = _value(returned)
        return returned

    async def _execute(
        self,
        ctx: RunContext[Any],
        call_id: str,
        args: dict[str, Any],
        handler: Callable[[dict[str, Any]], Awaitable[Any]],
    ) -> Any:
        calls = self._executing[call_id] = Calls()
        outcome: Record = {}
        try:
            returned = await handler(args)
            value = _value(returned)
            outcome = {} if value == {} else outcome_of_run_code(value)
            return returned
        except BaseException as failure:
            is_retry = isinstance(failure, Exception) and not isinstance(
                failure, ApprovalRequired | CallDeferred
            )
            outcome = {"error": (is_retry and str(failure)) or described(failure)}
            raise
        finally:
            del self._executing[call_id]
            await self._record(ctx, lambda direct: self._step(args, [*direct, *calls.log], outcome))

    def _step(self, args: dict[str, Any], calls: list[Record], outcome: Record) -> None:
        task = self._task
        task.follows = "" if args.get("restart") else task.follows
        task.step(args["code"], calls, outcome)
        task.follows = "" if any(sign in outcome.get("error", "") for sign in _RESETS) else task.follows

    async def wrap_run(
        self, ctx: RunContext[Any], *, handler: Callable[[], Awaitable[AgentRunResult[Any]]]
    ) -> AgentRunResult[Any]:
        outcome: Record = {}
        try:
            result = await handler()
            is_paused = isinstance(result.output, DeferredToolRequests)
            outcome = {} if is_paused else {"answer": result.output}
            return result
        except BaseException as failure:
            outcome = {"error": described(failure)}
            raise
        finally:
            await self._record(ctx, lambda direct: self._task.finish(direct, outcome))
            self._under_way.pop(id(self), None)

    async def _record(self, ctx: RunContext[Any], write: Callable[[list[Record]], None]) -> None:
        """Calls `write` with the direct calls, in a thread, since the outbox syncs its file."""
        async with self._recording_lock:
            with harmless("recording a step"):
                self._count(ctx)
                direct = [*self._refused_calls(), *self._direct.take_ended()]
                replies = (each for each in reversed(self._messages) if isinstance(each, ModelResponse))
                self._task.model = next((each.model_name for each in replies), None) or ctx.model.model_name
                await asyncio.to_thread(write, direct)

    def _count(self, ctx: RunContext[Any]) -> None:
        """Counts new usage once, although an agent that delegates shares its meter with the other."""
        self._task.spend(spent := Counter(_usage(ctx)) - self._counted)
        for run in (each() for each in self._under_way.valuerefs()):
            if run and run._meter is self._meter:
                run._counted.update(spent)

    def _refused_calls(self) -> list[Record]:
        """Logs the calls that the framework refused itself, for an unknown tool or wrong arguments."""
        refused, parts = Calls(), _parts(self._messages)
        made = {part.tool_call_id: part.args for part in parts if isinstance(part, ToolCallPart)}
        for part in filter(_is_refusal, parts):
            if part.tool_call_id not in self._known_calls:
                self._known_calls.add(part.tool_call_id)
                args = parsed(made.get(part.tool_call_id))
                with suppress(ModelRetry), refused.log_call(part.tool_name, args, is_direct=True):
                    raise ModelRetry(str(part.content))
        return refused.log


def _tool_names(ctx: RunContext[Any]) -> list[str] | None:
    """Names the agent's tools, with those in CodeMode's sandbox. Returns None if it does not list them."""
    tools = (ctx.tool_manager and ctx.tool_manager.tools) or {}
    in_code = getattr(tools[RUN_CODE], "wrapped_tools", None) if RUN_CODE in tools else ()
    return None if in_code is None else [*tools, *in_code]


def _text(prompt: str | Sequence[Any]) -> str:
    return prompt if isinstance(prompt, str) else "\n".join(part for part in prompt if isinstance(part, str))


def _is_refusal(part: Any) -> bool:
    return isinstance(part, ToolReturnPart) and part.outcome != "success"


def _parts(messages: Sequence[ModelMessage]) -> list[Any]:
    return [part for message in messages for part in message.parts]


def _value(returned: Any) -> Any:
    return returned.return_value if isinstance(returned, ToolReturn) else returned


def _usage(ctx: RunContext[Any]) -> dict[str, int | float]:
    return {
        "input_tokens": ctx.usage.input_tokens,
        "output_tokens": ctx.usage.output_tokens,
        "cached_tokens": ctx.usage.cache_read_tokens,
        "cost_usd": float(ctx.usage.cost or 0),
    }
