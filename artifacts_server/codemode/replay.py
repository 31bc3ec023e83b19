"""Running a program against the recorded results of a run, with no model and no real tool."""

import asyncio
import json
import re
from collections.abc import Sequence
from contextlib import AsyncExitStack, suppress
from typing import Any

from artifacts_server.audit.recordings import Call, Recording
from artifacts_server.audit.transcripts import BASH
from artifacts_server.codemode import framework_replay, values
from artifacts_server.codemode.differences import Difference, Replayed, first_difference
from artifacts_server.codemode.drive.connector import METHODS
from artifacts_server.codemode.sandboxes.bridge import (
    MAX_CONSOLE_CHARACTERS,
    NOTHING,
    Methods,
    Program,
    Reply,
    tidied,
)
from artifacts_server.codemode.sandboxes.javascript import JavaScript
from artifacts_server.codemode.sandboxes.python import Python
from artifacts_server.codemode.settings import Limits
from artifacts_server.codemode.values import AgentError, CodeFailed
from artifacts_server.common.concurrency import cancelled
from artifacts_server.wire.runs import STEP

# A call waits this long for the one that was recorded before it, which concurrent code is about to make.
OVERTAKING_SECONDS = 1

_THREW = "Code execution failed: "
_LINE = re.compile(r" \(line \d+\)$")


async def replay(
    run: Recording, code: str | None, limits: Limits, earlier: Sequence[Recording] = ()
) -> Replayed:
    """Runs `code`, or the run's own, against the run's recorded calls, and finds the first difference.

    `earlier` are the steps whose variables it could see, in order.
    """
    if run.sandbox in framework_replay.SANDBOXES:
        return await framework_replay.replay([*earlier, run], code, limits)
    if run.sandbox == "trace":
        raise AgentError(
            "a run that came from a trace cannot be replayed: spans keep neither exact values, "
            "nor how the code reached its tools"
        )
    if run.sandbox == BASH:
        raise AgentError("this run is a shell command in the provider's container, so it cannot be replayed")
    if not (code := run.code if code is None else code) or not code.strip():
        raise AgentError("there is no code to run")
    cassette = _Cassette(run)
    sandbox = JavaScript(limits) if run.language == "js" else Python(limits)
    async with AsyncExitStack() as opened:
        opened.push_async_callback(sandbox.close)
        playing = asyncio.create_task(sandbox.run(_program(run, code), cassette))
        try:
            either = [playing, cassette.stopped]
            await asyncio.wait(either, timeout=limits.seconds, return_when=asyncio.FIRST_COMPLETED)
            if cassette.stopped.done():
                difference = cassette.stopped.result()
            else:
                ending = _ending(playing, limits)
                difference = cassette.unmade(ending) or _ending_difference(run, ending, cassette.console)
        finally:
            await cancelled(playing)
    return Replayed(
        run=run.name,
        matched_calls=cassette.matched,
        recorded_calls=len(cassette.calls),
        difference=difference,
    )


def _program(run: Recording, code: str) -> Program:
    connectors: dict[str, Methods] = {name: {} for name in run.connectors or ()}
    for call in run.calls:
        # A transcript's code may give its arguments by position, in the order in which they are recorded.
        names = [*call.args] if call.caller and isinstance(call.args, dict) else []
        known = connectors.get(call.connector, {})
        connectors[call.connector] = {
            **known,
            call.method: [*dict.fromkeys([*known.get(call.method, ()), *names])],
        }
    bare = []
    if "drive" in connectors and connectors["drive"].keys() <= METHODS.keys():
        connectors["drive"], bare = {name: tool.positional for name, tool in METHODS.items()}, ["drive"]
    bare += {call.connector for call in run.calls if call.caller}
    usable = {
        name: {method: names for method, names in methods.items() if method.isidentifier()}
        for name, methods in connectors.items()
        if name.isidentifier() and name not in (STEP, "codemode")
    }
    return Program(tidied(code), usable, [name for name in bare if name in usable])


class _Cassette:
    """Answers each call from the recording, for as long as it is the call that was recorded next."""

    def __init__(self, run: Recording) -> None:
        self._run = run
        self.calls = [call for call in run.calls if not call.is_direct]
        self.matched = 0
        self.console = ""
        self._progress = asyncio.Event()
        self.stopped: asyncio.Future[Difference | None] = asyncio.get_running_loop().create_future()

    def print(self, text: str) -> None:
        self.console += text[: MAX_CONSOLE_CHARACTERS - len(self.console)]

    async def call(self, connector: str, method: str, arguments: Any) -> Reply:
        made = _made(connector, method, arguments)
        with suppress(TimeoutError):
            while self._is_early(made):
                await asyncio.wait_for(self._progress.wait(), OVERTAKING_SECONDS)
        if not self.stopped.done():
            answer = self._answer(connector, method, arguments)
            self._progress.set()
            self._progress = asyncio.Event()
            if isinstance(answer, Reply):
                return answer
            self.stopped.set_result(answer)
        return await asyncio.Future[Reply]()

    def _is_early(self, made: dict[str, Any]) -> bool:
        """Says whether the call is recorded later: a transcript lists concurrent calls in any order."""
        waiting = self.calls[self.matched :]
        if not waiting or not waiting[0].caller or not first_difference(_shown(waiting[0]), made, "$"):
            return False
        return any(not first_difference(_shown(each), made, "$") for each in waiting)

    def _answer(self, connector: str, method: str, arguments: Any) -> Reply | Difference | None:
        """Gives the recorded reply, or the difference. Returns None if the recorded run was stopped too."""
        if (connector, method) == ("codemode", "step") and isinstance(arguments, dict):
            connector, method, arguments = STEP, str(arguments.get("name")), NOTHING
        elif connector == "codemode":
            return Difference(
                kind="unrecorded", message=f"a commit does not keep what codemode.{method} gave"
            )
        made = _made(connector, method, arguments)
        if self.matched == len(self.calls):
            if self._was_stopped():
                return None
            return Difference(
                kind="call", seq=self.matched, message="the recording has no further call", replayed=made
            )
        recorded = self.calls[self.matched]
        if path := first_difference(was := _shown(recorded), made, "$"):
            message = "another tool is called" if path == "$.tool" else "the arguments differ"
            return Difference(
                kind="call", seq=self._seq, path=path, message=message, recorded=was, replayed=made
            )
        if recorded.ephemeral and recorded.state == "applied":
            return Difference(
                kind="unrecorded", seq=self._seq, message=f"{recorded.name} never has its result kept"
            )
        self.matched += 1
        return self._reply(recorded)

    def _reply(self, recorded: Call) -> Reply | None:
        if (
            recorded.was_withheld
            or recorded.state == "error"
            or str(recorded.error).startswith("TIMEOUT: the run")
        ):
            return None
        if recorded.error and recorded.caller:  # In a transcript, a tool only ever gives text.
            return Reply(str(recorded.error))
        if recorded.error or recorded.state == "executing":
            thrown = self._run.error if self.matched == len(self.calls) else None
            return Reply(
                error=str(recorded.error or _first_line(thrown or "TOOL_ERROR").removeprefix(_THREW))
            )
        if recorded.caller and not isinstance(recorded.result, str):
            return Reply(recorded.text or ("" if recorded.result is None else json.dumps(recorded.result)))
        with suppress(TypeError, ValueError):
            return Reply(json.loads(recorded.text))
        return Reply(recorded.result if recorded.has_result else NOTHING)

    def _was_stopped(self) -> bool:
        return (self._run.error or "").startswith("Limit exceeded: the run made more")

    @property
    def _seq(self) -> int:
        seq = self.calls[self.matched].seq
        return self.matched if seq is None else seq

    def unmade(self, ending: dict[str, Any]) -> Difference | None:
        """Reports the first recorded call that the code ended without making."""
        if self.matched == len(self.calls):
            return None
        recorded = _shown(self.calls[self.matched])
        return Difference(
            kind="call",
            seq=self._seq,
            message="the code ends before this call",
            recorded=recorded,
            replayed=ending,
        )


def _shown(call: Call) -> dict[str, Any]:
    return {"tool": f"{call.connector}.{call.method}", "args": call.args or {}}


def _made(connector: str, method: str, arguments: Any) -> dict[str, Any]:
    try:
        stored = {} if arguments is NOTHING else values.storable(arguments) or {}
    except values.Unstorable as problem:
        stored = f"(it {problem})"
    return {"tool": f"{connector}.{method}", "args": stored}


def _ending(playing: "asyncio.Task[Any]", limits: Limits) -> dict[str, Any]:
    if not playing.done():
        return {"error": f"Limit exceeded: the run took more than {limits.seconds:g} s"}
    try:
        value = playing.result()
        return {"result": None if value is NOTHING else values.storable(value)}
    except CodeFailed as failure:
        return {"error": _first_line(f"{_THREW}{failure}")}
    except values.Unstorable as problem:
        return {"error": problem.about("the result")}


def _first_line(error: str) -> str:
    """Takes an error's first line without its line number, which any edit would move."""
    return _LINE.sub("", error.partition("\n")[0])


def _ending_difference(run: Recording, ending: dict[str, Any], console: str) -> Difference | None:
    recorded = {"error": _first_line(run.error)} if run.error else {"result": run.result}
    only_prints = run.logs or any(call.caller for call in run.calls)
    if "result" not in run.model_fields_set and not run.error and "result" in ending and only_prints:
        # It returned nothing, so what it printed is its result.
        recorded, ending = (
            {"logs": "".join(f"{line}\n" for line in run.logs or []).splitlines()},
            {"logs": console.splitlines()},
        )
    if path := first_difference(recorded, ending, "$"):
        return Difference(
            kind="result", path=path, message="the run ends differently", recorded=recorded, replayed=ending
        )
    return None
