"""A memory for pydantic-ai's agents, with `CodeMode` or without. The names in `__all__` are public."""

import asyncio
import uuid
from collections import OrderedDict
from collections.abc import Awaitable, Callable
from typing import Any, Unpack

from pydantic_ai import AgentRunResult, RunContext, ToolReturn
from pydantic_ai.capabilities import AbstractCapability
from pydantic_ai.exceptions import ApprovalRequired, CallDeferred
from pydantic_ai.messages import ModelResponse, ToolCallPart
from pydantic_ai.tools import DeferredToolRequests, ToolDefinition

from artifacts_server.integrations.calls import Calls, Record, described
from artifacts_server.integrations.recorder import Options, Recorder
from artifacts_server.integrations.task import Task, harmless
from artifacts_server.traces.programs import outcome_of_run_code
from artifacts_server.wire.runs import Verdict

__all__ = ["Memory"]

RUN_CODE = "run_code"
TASKS_THAT_CAN_BE_JUDGED = 10_000

# After these, CodeMode's interpreter has lost its variables.
_RESETS = ("Type error in code", "session was reset", "so it was reset")


class Memory(AbstractCapability[Any]):
    """With it among an agent's capabilities, each run is shown examples, is recorded in `repo`, and becomes
    an example. One serves any number of runs at once."""

    def __init__(self, repo: str, **options: Unpack[Options]) -> None:
        super().__init__()
        self._recorder = Recorder(repo, **options)
        self._steps: OrderedDict[str | None, list[str]] = OrderedDict()
        """The execution ids of each run."""

    @classmethod
    def get_serialization_name(cls) -> None:
        return None

    async def for_run(self, ctx: RunContext[Any]) -> AbstractCapability[Any]:
        parts = [ctx.prompt] if isinstance(ctx.prompt, str) else ctx.prompt or ()
        question = "\n".join([part for part in parts if isinstance(part, str)])
        session = ctx.conversation_id or str(uuid.uuid4())
        with harmless("looking up examples"):
            task = await self._recorder.begin_async(question, session, "pydantic-ai")
            self._steps[ctx.run_id] = task.execution_ids
            if len(self._steps) > TASKS_THAT_CAN_BE_JUDGED:
                self._steps.popitem(last=False)
            return _OneRun(task, ctx)
        return self

    def judge(
        self, verdict: Verdict | None, result: AgentRunResult[Any] | None = None, *, note: str | None = None
    ) -> bool:
        """Judges each step of the run that gave `result`, or of the latest. False if the server did not
        take the verdict. It blocks, so give it to `asyncio.to_thread` in an event loop."""
        steps = self._steps.get(result.run_id) if result else self._recorder.latest
        return self._recorder.judge(steps or [], verdict, note)

    def flush(self, timeout: float | None = None) -> bool:
        """Waits until the server has every step. False if `timeout` seconds pass first."""
        return self._recorder.flush(timeout)


class _OneRun(AbstractCapability[Any]):
    def __init__(self, task: Task, ctx: RunContext[Any]) -> None:
        super().__init__()
        self._task, self._counted = task, _usage(ctx)
        self._executing: dict[str, Calls] = {}
        self._direct = Calls()
        """They go into the next run that is recorded."""
        self._turn = asyncio.Lock()

    def get_instructions(self) -> str | None:
        return self._task.prompt or None

    async def wrap_tool_execute(
        self,
        ctx: RunContext[Any],
        *,
        call: ToolCallPart,
        tool_def: ToolDefinition,
        args: dict[str, Any],
        handler: Callable[[dict[str, Any]], Awaitable[Any]],
    ) -> Any:
        if call.tool_name == RUN_CODE and isinstance(args.get("code"), str):
            return await self._execute(ctx, call.tool_call_id, args, handler)
        # CodeMode numbers a program's calls after the call that runs it.
        around = self._executing.get(call.tool_call_id.rpartition("__")[0])
        given = call.args if isinstance(call.args, dict) else args
        with (around or self._direct).making(call.tool_name, given, is_direct=not around) as ending:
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
            outcome = (
                {"error": "The run waits for deferred calls"} if is_paused else {"answer": result.output}
            )
            return result
        except BaseException as failure:
            outcome = {"error": described(failure)}
            raise
        finally:
            await self._record(ctx, lambda direct: self._task.finish(direct, outcome))

    async def _record(self, ctx: RunContext[Any], write: Callable[[list[Record]], None]) -> None:
        """The outbox syncs its file, which must not hold up the event loop."""
        async with self._turn:
            with harmless("recording a step"):
                total, direct = _usage(ctx), self._direct.take_ended()
                self._task.spend({name: count - self._counted[name] for name, count in total.items()})
                self._counted = total
                replies = (each for each in reversed(ctx.messages) if isinstance(each, ModelResponse))
                self._task.model = next((each.model_name for each in replies), None) or ctx.model.model_name
                await asyncio.to_thread(write, direct)


def _value(returned: Any) -> Any:
    return returned.return_value if isinstance(returned, ToolReturn) else returned


def _usage(ctx: RunContext[Any]) -> dict[str, int | float]:
    return {
        "input_tokens": ctx.usage.input_tokens,
        "output_tokens": ctx.usage.output_tokens,
        "cached_tokens": ctx.usage.cache_read_tokens,
        "cost_usd": float(ctx.usage.cost or 0),
    }
