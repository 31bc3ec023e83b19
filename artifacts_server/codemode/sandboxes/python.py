"""A subset of Python on Monty, in a worker process that serves one run."""

import asyncio
import builtins
import keyword
from collections.abc import Iterator, Sequence
from contextlib import AsyncExitStack
from pathlib import Path
from typing import Any

from pydantic_monty import (
    AsyncMonty,
    AsyncMontySession,
    MontyError,
    MontyRuntimeError,
    MontySyntaxError,
    ResourceLimits,
)

from artifacts_server.codemode import values
from artifacts_server.codemode.sandboxes import python_forms
from artifacts_server.codemode.sandboxes.bridge import NOTHING, Bridge, Program, Reply
from artifacts_server.codemode.settings import Limits
from artifacts_server.codemode.values import CodeFailed
from artifacts_server.common.concurrency import cancelled

# These are the positional parameters of `codemode`'s own functions.
_PARAMETERS = {
    "search": ("query",),
    "describe": ("name",),
    "run": ("name", "input"),
    "step": ("name", "value"),
}
# Monty's threads must be done with Python before the interpreter ends, or it aborts.
SETTLE_SECONDS = 0.1
PARSED_AT_ONCE_CHARACTERS = 4000

_PRELUDE, _REGEX = (
    Path(__file__).with_name(name).read_text(encoding="utf-8") for name in ("prelude.monty", "regex.monty")
)
_LACKING = (
    "NotImplementedError",
    "ModuleNotFoundError",
    "ImportError",
    "AttributeError: module",
    "TypeError: Monty",
)
_ADVICE = (
    ". This is a subset of Python: write it with plain functions, loops and the APIs that you were shown"
)


class Python:
    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._starting = asyncio.Lock()
        self._open = AsyncExitStack()
        self._pool: AsyncMonty | None = None

    async def _started(self) -> AsyncMonty:
        async with self._starting:
            if not self._pool:
                # Runs are bounded before they get here, and a snippet must not wait for its caller's worker.
                pool = await asyncio.to_thread(
                    AsyncMonty, max_processes=4096, max_checkouts_per_worker=1, pre_warm=2
                )
                self._open.push_async_callback(asyncio.sleep, SETTLE_SECONDS)
                self._pool = await self._open.enter_async_context(pool)
            return self._pool

    async def close(self) -> None:
        self._pool = None
        await self._open.aclose()

    async def checkout(self) -> AsyncMontySession:
        """Takes a new Monty session, under the run's limits."""
        limits: ResourceLimits = {
            "max_memory": self._limits.memory_bytes,
            "max_feed_duration_secs": self._limits.seconds + 2,
            "max_suspensions": 10 * self._limits.calls + 1000,
        }
        return (await self._started()).checkout(limits=limits)

    async def run(self, program: Program, bridge: Bridge) -> Any:
        program = program._replace(connectors={**program.connectors, "codemode": _PARAMETERS})
        is_short = len(program.code) < PARSED_AT_ONCE_CHARACTERS
        code = (
            python_forms.prepared(program)
            if is_short
            else await asyncio.to_thread(python_forms.prepared, program)
        )
        # Monty runs each call as a task, and abandons those that are unanswered when the program ends.
        calls: list[asyncio.Task[Reply]] = []

        async def call(connector: str, method: str, given: list[Any]) -> Any:
            arguments = _arguments(f"{connector}.{method}", program.connectors[connector][method], *given)
            calls.append(asyncio.create_task(bridge.call(connector, method, arguments)))
            if (reply := await calls[-1]).error is not None:
                raise RuntimeError(reply.error)
            return None if reply.result is NOTHING else values.untagged(reply.result)

        def show(stream: str, text: str) -> None:
            bridge.print(text if stream == "stdout" else f"[error] {text}")

        try:
            async with await self.checkout() as session:
                uses_regex = code and ("_pattern(" in code or "_template(" in code)
                preludes = [_PRELUDE, _REGEX] if uses_regex else [_PRELUDE]
                await session.feed_run("\n".join([*preludes, *_definitions(program)]), inputs={"_host": call})
                inputs = {"input": values.untagged(program.input)}
                options: dict[str, Any] = {"print_callback": show, "external_lookup": {call.__name__: call}}
                value = await session.feed_run(code or program.code, inputs=inputs, **options)
                if code is None:
                    await session.feed_run("await _finish(None)", **options)
        except (MontyRuntimeError, MontySyntaxError) as failure:
            raise CodeFailed(_described(failure)) from None
        except (MontyError, ValueError) as failure:
            raise CodeFailed(f"the sandbox ended: {failure}") from None
        finally:
            await cancelled(*calls)
        if (
            code is None
            and "def " in program.code
            and (value is None or str(value).startswith("<coroutine "))
        ):
            raise CodeFailed(
                "its result could not be found: end it with an expression, such as `await main()`"
            )
        return value


def _definitions(program: Program) -> Iterator[str]:
    """Defines only the connectors and methods that the code mentions, since a server may have hundreds."""
    for name, methods in program.connectors.items():
        used = [
            each
            for each in methods
            if each in program.code or "import *" in program.code or "getattr" in program.code
        ]
        tools = {each: f"_tool({name!r}, {each!r})" for each in used if not keyword.iskeyword(each)}
        if name in program.globals:
            yield from (f"{each} = {made}" for each, made in tools.items())
        # A server may be called `list`, which a program that makes no use of the server still needs.
        is_used = f"{name}." in program.code if hasattr(builtins, name) else name in program.code
        if is_used and not keyword.iskeyword(name):
            yield f"class {name}:\n    pass"
            yield from (f"    {each} = {made}" for each, made in tools.items())


def _described(failure: MontyRuntimeError | MontySyntaxError) -> str:
    cause, frames = failure.display("type-msg"), failure.traceback()
    # The prelude is the first input, and its lines mean nothing to the program's writer.
    lines = [
        f" (line {each.line})"
        for each in frames
        if not each.filename.endswith("-0>") and not (each.source_line or "").startswith("await _finish(")
    ]
    return cause + (_ADVICE if cause.startswith(_LACKING) else "") + "".join(lines[-1:])


def _arguments(tool: str, names: Sequence[str], positional: list[Any], named: dict[str, Any]) -> Any:
    if names and not (positional and isinstance(positional[0], dict)):
        options = positional[len(names) :]
        if len(options) > 1 or (options and not isinstance(options[0], dict)):
            raise TypeError(f"INVALID_ARGUMENTS: {tool} takes {', '.join(names)}, then keywords")
        return dict(zip(names, positional, strict=False)) | dict(*options) | named
    if len(positional) + bool(named) > 1:
        raise TypeError(f"INVALID_ARGUMENTS: {tool} takes keyword arguments")
    return positional[0] if positional else named or NOTHING
