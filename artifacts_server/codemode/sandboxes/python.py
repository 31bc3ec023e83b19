"""A subset of Python on Monty, in a worker process that serves one run."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AsyncExitStack
from typing import Any

from pydantic_monty import (
    AsyncMonty,
    AsyncMontySession,
    ExternalModule,
    MontyError,
    MontyRuntimeError,
    MontySyntaxError,
    ResourceLimits,
)

from artifacts_server.codemode import values
from artifacts_server.codemode.failures import CodeFailed
from artifacts_server.codemode.sandboxes.bridge import NOTHING, Bridge, Program
from artifacts_server.codemode.settings import Limits
from artifacts_server.common.concurrency import cancelled

# The positional parameters of `codemode`'s own functions.
_PARAMETERS = {
    "search": ("query",),
    "describe": ("name",),
    "run": ("name", "input"),
    "step": ("name", "value"),
}
# Monty's threads must be done with Python before the interpreter ends, or it aborts.
SETTLE_SECONDS = 0.1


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

    async def checkout(self, modules: dict[str, ExternalModule]) -> AsyncMontySession:
        limits: ResourceLimits = {
            "max_memory": self._limits.memory_bytes,
            "max_feed_duration_secs": self._limits.seconds + 2,
            "max_suspensions": 10 * self._limits.calls + 1000,
        }
        return (await self._started()).checkout(limits=limits, external_modules=modules)

    async def run(self, program: Program, bridge: Bridge) -> Any:
        # Monty runs each call as a task, and abandons those that are unanswered when the program ends.
        calls: list[asyncio.Task[Any]] = []
        modules = {
            name: ExternalModule(
                {method: _function(bridge, calls, name, method, names) for method, names in methods.items()}
            )
            for name, methods in {**program.connectors, "codemode": _PARAMETERS}.items()
        }
        imports = [f"import {name}" for name in modules]
        imports += [
            f"from {name} import {method}" for name in program.globals for method in program.connectors[name]
        ]
        try:
            async with await self.checkout(modules) as session:
                await session.feed_run("\n".join(imports))
                value = await session.feed_run(
                    program.code,
                    inputs={"input": values.untagged(program.input)},
                    print_callback=lambda stream, text: bridge.print(
                        text if stream == "stdout" else f"[error] {text}"
                    ),
                )
        except (MontyRuntimeError, MontySyntaxError) as failure:
            frames = failure.traceback()
            raise CodeFailed(
                failure.display("type-msg") + (f" (line {frames[-1].line})" if frames else "")
            ) from None
        except (MontyError, ValueError) as failure:
            raise CodeFailed(f"the sandbox ended: {failure}") from None
        finally:
            await cancelled(*calls)
        if isinstance(value, str) and value.startswith("<coroutine "):
            raise CodeFailed("its result is a call that was never awaited: put `await` before it")
        return value


def _function(
    bridge: Bridge, calls: list[asyncio.Task[Any]], connector: str, method: str, names: Sequence[str]
) -> Callable[..., Awaitable[Any]]:
    async def call(*positional: Any, **named: Any) -> Any:
        if names and not (positional and isinstance(positional[0], dict)):
            options = positional[len(names) :]
            if len(options) > 1 or (options and not isinstance(options[0], dict)):
                raise TypeError(
                    f"INVALID_ARGUMENTS: {connector}.{method} takes {', '.join(names)}, then keywords"
                )
            arguments: Any = dict(zip(names, positional, strict=False)) | dict(*options) | named
        elif len(positional) + bool(named) > 1:
            raise TypeError(f"INVALID_ARGUMENTS: {connector}.{method} takes keyword arguments")
        else:
            arguments = positional[0] if positional else named or NOTHING
        calls.append(asyncio.create_task(bridge.call(connector, method, arguments)))
        reply = await calls[-1]
        if reply.error is not None:
            raise RuntimeError(reply.error)
        return None if reply.result is NOTHING else values.untagged(reply.result)

    return call
