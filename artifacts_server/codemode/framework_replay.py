"""Replaying the steps of smolagents and pydantic-ai, which share variables and call tools by bare names."""

import asyncio
import builtins
import re
from collections.abc import Callable, Sequence
from contextlib import AsyncExitStack
from typing import Any

from pydantic_monty import AsyncMontySession, MontyError, MontyRuntimeError, MontySyntaxError

from artifacts_server.audit.recordings import Call, Recording
from artifacts_server.codemode import values
from artifacts_server.codemode.differences import Difference, Replayed, first_difference
from artifacts_server.codemode.sandboxes.bridge import MAX_CONSOLE_CHARACTERS
from artifacts_server.codemode.sandboxes.python import Python
from artifacts_server.codemode.settings import Limits
from artifacts_server.codemode.values import AgentError
from artifacts_server.traces.programs import ANSWERING, lines
from artifacts_server.wire.runs import CUT

SANDBOXES = ("smolagents", "pydantic-ai")

_REFUSED = re.compile(
    r"\A(?:Type error in code|Syntax error in code|Code parsing failed)|due to: InterpreterError"
)
_LACKING = ("ModuleNotFoundError", "ImportError", "NotImplementedError", "SyntaxError")


async def replay(steps: Sequence[Recording], edited: str | None, limits: Limits) -> Replayed:
    """Replays the steps, and compares the last one with code in full. The others rebuild its variables."""
    if not (with_code := [step for step in steps if step.code]):
        raise AgentError("there is no code to run")
    *earlier, last = with_code
    if edited is None and _REFUSED.search(last.error or ""):
        raise AgentError(f"{last.sandbox} itself refused this code, so it cannot be replayed: {last.error}")
    player = _Player(with_code)
    async with AsyncExitStack() as opened:
        opened.push_async_callback((sandbox := Python(limits)).close)
        session = await opened.enter_async_context(await sandbox.checkout())
        for step in earlier:
            if difference := await player.play(session, step, step.code or "", limits, is_last=False):
                difference.message = f"in the earlier step {step.name}, {difference.message}"
                break
        else:
            code = last.code if edited is None else edited
            difference = await player.play(session, last, code or "", limits, is_last=True)
    return Replayed(
        run=last.name,
        matched_calls=player.matched,
        recorded_calls=sum(len(_sandbox_calls(step)) for step in with_code),
        difference=difference,
    )


def _sandbox_calls(step: Recording) -> list[Call]:
    return [call for call in step.calls if not call.is_direct]


class _Stop(Exception):
    """Stops a step's code. Code can catch it, so the player also remembers why it was raised."""


class _Player:
    """Runs steps in one session, and answers their calls from the recording."""

    def __init__(self, steps: Sequence[Recording]) -> None:
        self.matched = 0
        names = {call.method for step in steps for call in _sandbox_calls(step)}
        self._is_async = steps[-1].sandbox == "pydantic-ai"
        self._tools = {re.sub(r"\W", "_", name): self._tool(name) for name in names}
        self._tools |= {} if self._is_async else {ANSWERING: self._answer}
        self._waiting: list[Call] = []
        self._console = ""
        self._stopped: Difference | dict[str, Any] | None = None
        """The first difference, or the ending that an answer makes."""
        self._lossy: Call | None = None

    async def play(
        self, session: AsyncMontySession, step: Recording, code: str, limits: Limits, *, is_last: bool
    ) -> Difference | None:
        self._waiting, self._console, self._stopped = _sandbox_calls(step), "", None
        ending = await self._ending(session, code, limits)
        difference = self._difference(step, ending, is_last=is_last)
        if difference and (call := self._lossy):
            what = f"a {call.python_type}" if call.python_type else "a value that was cut short"
            cause = f"{call.name} gave {what}, which a run does not keep as it was"
            return difference.model_copy(
                update={"kind": "unrecorded", "message": f"{difference.message}: {cause}"}
            )
        return difference

    async def _ending(self, session: AsyncMontySession, code: str, limits: Limits) -> dict[str, Any]:
        try:
            async with asyncio.timeout(limits.seconds):
                value = await session.feed_run(code, external_lookup=self._tools, print_callback=self._print)
            return {"result": values.storable(value)}
        except (MontyRuntimeError, MontySyntaxError) as failure:
            return {"error": failure.display("type-msg")}
        except (MontyError, ValueError, TimeoutError, values.Unstorable) as failure:
            return {"error": f"Limit exceeded: {failure or f'the step took more than {limits.seconds:g} s'}"}

    def _difference(self, step: Recording, ending: dict[str, Any], *, is_last: bool) -> Difference | None:
        stopped = self._stopped
        if step.error and not is_last and not self._waiting:
            return None  # It has done all that it did then. Its framework may have stopped it sooner.
        if isinstance(stopped, Difference):
            return stopped
        ending = stopped or ending
        kind = str(ending.get("error", "")).partition(":")[0]
        if kind and kind not in (step.error or "") and (cause := self._unrecorded_cause(kind)):
            return Difference(kind="unrecorded", message=cause, replayed=ending)
        if self._waiting:
            call = self._waiting[0]
            message = "the code ends before this call"
            return Difference(
                kind="call", seq=call.seq, message=message, recorded=_shown(call), replayed=ending
            )
        if step.error and kind and kind in step.error:  # Each framework words an error in its own way.
            return None
        recorded = {"error": step.error} if step.error else {"result": step.result, "logs": step.logs or []}
        if "result" in ending:
            # smolagents gives an assignment a value too, where Python gives none.
            has_value = self._is_async or stopped or ending["result"] is not None
            result = ending["result"] if has_value else step.result
            ending = {"result": result or None if result == {} and self._is_async else result}
            ending["logs"] = lines(self._console) if self._console else []
        if (is_last or "error" in ending) and (path := first_difference(recorded, ending, "$")):
            message = "the run ends differently"
            return Difference(kind="result", path=path, message=message, recorded=recorded, replayed=ending)
        return None

    def _unrecorded_cause(self, kind: str) -> str | None:
        if kind == "NameError":
            return "the code needs a tool that was never called, or a variable that no recorded step set"
        if kind in (*_LACKING, "AttributeError") and not self._is_async and not self._lossy:
            return "the code needs more of Python than the replay's sandbox has"
        return None

    def _print(self, _stream: str, text: str) -> None:
        if not self._stopped:
            self._console += text[: MAX_CONSOLE_CHARACTERS - len(self._console)]

    def _answer(self, *positional: Any, **named: Any) -> None:
        given = [*positional, *named.values(), None]
        self._stopped = self._stopped or {"result": values.storable(given[0])}
        raise _Stop

    def _tool(self, name: str) -> Callable[..., Any]:
        def call(*positional: Any, **named: Any) -> Any:
            return self._call(name, positional, named)

        async def awaited(*positional: Any, **named: Any) -> Any:
            return self._call(name, positional, named)

        return awaited if self._is_async else call

    def _call(self, name: str, positional: Sequence[Any], named: dict[str, Any]) -> Any:
        if self._stopped:
            raise _Stop
        recorded = self._waiting[0] if self._waiting else None
        # Arguments that were given by position stand first in the record, under their names.
        keys = [*recorded.args] if recorded and isinstance(recorded.args, dict) else []
        keys += map(str, range(len(keys), len(positional)))
        made = {"tool": name, "args": values.storable(dict(zip(keys, positional, strict=False)) | named)}
        if not recorded:
            self._stopped = Difference(
                kind="call", message="the recording has no further call", replayed=made
            )
            raise _Stop
        if path := first_difference(was := _shown(recorded), made, "$"):
            message = "another tool is called" if path == "$.tool" else "the arguments differ"
            self._stopped = Difference(
                kind="call", seq=recorded.seq, path=path, message=message, recorded=was, replayed=made
            )
            raise _Stop
        self.matched += 1
        self._waiting = self._waiting[1:]
        if recorded.error:
            raise _thrown(str(recorded.error))
        if recorded.python_type or (isinstance(recorded.result, str) and CUT in recorded.result):
            self._lossy = recorded
        return values.untagged(recorded.result)


def _shown(call: Call) -> dict[str, Any]:
    return {"tool": call.method, "args": call.args or {}}


def _thrown(error: str) -> Exception:
    """Rebuilds a recorded error, in its own class if Python has it, so that the same `except` catches it."""
    name, _, message = error.partition(": ")
    kind = getattr(builtins, name, None)
    is_plain = (
        isinstance(kind, type)
        and issubclass(kind, Exception)
        and "Unicode" not in name
        and "Group" not in name
    )
    return (
        kind(message.strip("'") if kind is KeyError else message) if kind and is_plain else Exception(message)
    )
