"""One go at an execution's code, from its first line until it ends, pauses or passes a limit."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple, Protocol

from artifacts_server.codemode import declarations, values
from artifacts_server.codemode.call_log import CallLog, Halt, Pause
from artifacts_server.codemode.connectors import Connector, RunContext
from artifacts_server.codemode.sandboxes.bridge import (
    MAX_CONSOLE_CHARACTERS,
    NOTHING,
    Bridge,
    Program,
    Reply,
    tidied,
)
from artifacts_server.codemode.settings import Limits
from artifacts_server.codemode.store import Record, Store
from artifacts_server.codemode.values import CodeFailed
from artifacts_server.common.concurrency import cancelled

_HALTED = Reply(error="HALTED")
MAX_SNIPPET_DEPTH = 4


class Sandbox(Protocol):
    async def run(self, program: Program, bridge: Bridge) -> Any: ...


class Runtime(NamedTuple):
    """What all executions of a host share."""

    connectors: Mapping[str, Connector]
    sandboxes: Mapping[str, Sandbox]
    limits: Limits
    store: Store


class Attempt:
    def __init__(self, runtime: Runtime, record: Record, context: RunContext) -> None:
        self._runtime, self._record, self._context = runtime, record, context
        self._log = CallLog(record["log"], context, runtime.store, record["language"])
        self._calls = 0
        self._console = ""
        self._tools: list[asyncio.Task[Reply]] = []
        self._halted: asyncio.Future[Exception] = asyncio.get_running_loop().create_future()

    async def run(self) -> Record:
        """Runs the code, and returns the record's fields that say how it ended or paused."""
        limits = self._runtime.limits
        program = asyncio.create_task(self._run_code(self._record["code"], self._record["language"], None, 0))
        try:
            async with asyncio.timeout(limits.seconds):
                await asyncio.wait([program, self._halted], return_when=asyncio.FIRST_COMPLETED)
                await cancelled(program)
                # What has been started has its effect, so its result belongs in the record.
                await asyncio.gather(*self._tools, return_exceptions=True)
            if self._halted.done():
                raise self._halted.result()
            return await self._completed(program)
        except Pause:
            return {"status": "paused"}
        except TimeoutError:
            return self._failed(f"Limit exceeded: the run took more than {limits.seconds:g} s")
        except Halt as reason:
            return self._failed(str(reason))
        except CodeFailed as failure:
            return self._failed(f"Code execution failed: {str(failure)[:10_000]}")
        finally:
            await cancelled(program, *self._tools)

    async def _completed(self, program: "asyncio.Task[Any]") -> Record:
        value = program.result()
        if skipped := self._log.unreached():
            await self._log.diverge(skipped)
        try:
            result = (
                {}
                if value is NOTHING
                else {"result": values.storable(value, self._runtime.limits.result_characters)}
            )
        except values.Unstorable as problem:
            raise Halt(problem.about("the result")) from None
        return {"status": "completed", **result, **({"logs": self._lines()} if self._console else {})}

    def _failed(self, cause: str) -> Record:
        return {
            "status": "error",
            "error": "\n".join([cause, *(["", "Console output:", *self._lines()] if self._console else [])]),
        }

    def _lines(self) -> list[str]:
        lines = self._console[:MAX_CONSOLE_CHARACTERS].removesuffix("\n").split("\n")
        cut = len(self._console) > MAX_CONSOLE_CHARACTERS
        return lines + [f"[warn] the console is cut at {MAX_CONSOLE_CHARACTERS:,} characters"] * cut

    def print(self, text: str) -> None:
        self._console += text[: MAX_CONSOLE_CHARACTERS + 1 - len(self._console)]

    async def _run_code(self, code: str, language: str, given: Any, depth: int) -> Any:
        connectors = self._runtime.connectors
        methods = {
            name: {method: tool.positional for method, tool in connector.tools.items()}
            for name, connector in connectors.items()
        }
        program = Program(
            tidied(code), methods, [name for name in connectors if connectors[name].is_global], given
        )
        return await self._runtime.sandboxes[language].run(program, _Channel(self, depth))

    async def start(
        self, connector: str, method: str, arguments: Any, depth: int
    ) -> "Reply | asyncio.Task[Reply]":
        """Starts a call. After a halt it never returns, since the sandbox is about to be killed."""
        if not self._halted.done():
            with self._halting():
                self._calls += 1
                if self._calls > self._runtime.limits.calls:
                    raise Halt(f"Limit exceeded: the run made more than {self._runtime.limits.calls:,} calls")
                if connector == "codemode":
                    return await self._built_in(
                        method, arguments if isinstance(arguments, dict) else {}, depth
                    )
                known = self._runtime.connectors.get(connector)
                make = await self._log.begin(
                    connector[:64], method[:64], arguments, known.tools.get(method) if known else None
                )
                self._tools.append(asyncio.create_task(self._finish(make)))
                return self._tools[-1]
        return await _never()

    async def _finish(self, make: Callable[[], Awaitable[Reply]]) -> Reply:
        with self._halting():
            return await make()
        return _HALTED

    @contextmanager
    def _halting(self) -> Iterator[None]:
        """Turns any exception in the block into a halt of the run."""
        try:
            yield
        except Exception as reason:
            if not self._halted.done():
                self._halted.set_result(
                    reason if isinstance(reason, Halt) else Halt(f"The host failed: {reason}")
                )

    async def _built_in(self, method: str, arguments: dict[str, Any], depth: int) -> Reply:
        name, language = arguments.get("name"), self._record["language"]
        if method == "step" and isinstance(name, str):
            return await self._log.step(name, arguments.get("value", NOTHING))
        snippets = await self._runtime.store.snippets(self._context.repo)
        if method == "search" and isinstance(query := arguments.get("query"), str):
            return Reply(declarations.search(self._runtime.connectors, snippets, query))
        if method not in ("describe", "run") or not isinstance(name, str):
            return Reply(error=f"INVALID_ARGUMENTS: codemode.{method[:64]} takes a string first")
        if method == "describe":
            return declarations.describe(self._runtime.connectors, snippets, name, language)
        if name not in snippets:
            return Reply(error=f"NOT_FOUND: there is no snippet {name[:256]}")
        if depth >= MAX_SNIPPET_DEPTH:
            raise Halt(f"Limit exceeded: snippets nest more than {MAX_SNIPPET_DEPTH} deep")
        try:
            given = values.storable(arguments.get("input"))
            value = await self._run_code(snippets[name]["code"], snippets[name]["language"], given, depth + 1)
            return Reply(value if value is NOTHING else values.storable(value))
        except CodeFailed as failure:
            return Reply(error=f"SNIPPET_FAILED: {failure}")
        except values.Unstorable as problem:
            raise Halt(problem.about(f"the input or result of the snippet {name}")) from None


async def _never() -> Reply:
    return await asyncio.Future[Reply]()


class _Channel:
    """One sandbox's calls. Tools run side by side, but start and answer in the order of the calls.

    So a resumed program sees events in the same order as before, and makes the same calls.
    """

    def __init__(self, attempt: Attempt, depth: int) -> None:
        self._attempt, self._depth = attempt, depth
        self._starting = asyncio.Lock()
        self._latest = asyncio.Event()
        self._latest.set()

    def print(self, text: str) -> None:
        self._attempt.print(text)

    async def call(self, connector: str, method: str, arguments: Any) -> Reply:
        previous, self._latest = self._latest, asyncio.Event()
        answered = self._latest
        async with self._starting:
            started = await self._attempt.start(connector, method, arguments, self._depth)
        reply = started if isinstance(started, Reply) else await asyncio.shield(started)
        await (_never() if reply is _HALTED else previous.wait())
        answered.set()
        return reply
