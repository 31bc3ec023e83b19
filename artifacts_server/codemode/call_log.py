"""The calls of one execution: making and recording each, or answering it from the record on a resume."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from typing import Any

from artifacts_server.codemode import values
from artifacts_server.codemode.connectors import RunContext, Tool, ToolError
from artifacts_server.codemode.sandboxes.bridge import NOTHING, Reply
from artifacts_server.codemode.store import Store
from artifacts_server.wire import js_json
from artifacts_server.wire.runs import STEP, Language

Entry = dict[str, Any]

# With its code, result and console, a run then stays within what the server takes by default.
MAX_LOG_BYTES = 8 << 20
MAX_LOG_CONTAINERS = 600_000
MAX_ERROR_CHARACTERS = 4000

_KEYS = (
    "seq",
    "connector",
    "method",
    "args",
    "result",
    "requiresApproval",
    "ephemeral",
    "state",
    "error",
    "duration_ms",
    "via",
    "text",
)


class Halt(Exception):
    """The run must end, whatever its code would catch."""


class Pause(Halt):
    """The run must wait for a call to be approved."""


def in_order(entry: Entry) -> Entry:
    """Copies an entry with its keys in the record's order."""
    return {key: entry[key] for key in _KEYS if key in entry}


class CallLog:
    def __init__(self, entries: list[Entry], context: RunContext, store: Store, language: Language) -> None:
        """Takes the entries so far, which are replayed. A pending one among them has been approved."""
        self.entries = entries
        self._context, self._store, self._language = context, store, language
        self._next = 0
        self._bytes = self._containers = 0

    def unreached(self) -> Entry | None:
        """Returns the next recorded call that the resumed code has not made yet."""
        return self.entries[self._next] if self._next < len(self.entries) else None

    async def begin(
        self, connector: str, method: str, arguments: Any, tool: Tool | None
    ) -> Callable[[], Awaitable[Reply]]:
        """Numbers and logs a call. Returns a function that makes it, which may run beside later calls."""
        entry: Entry = {"seq": self._next, "connector": connector, "method": method}
        if arguments is not NOTHING:
            entry["args"] = self._stored(arguments, f"the argument of {connector}.{method}")
        if recorded := await self._replayed(entry):
            if recorded["state"] != "pending" and not recorded.get("ephemeral"):
                return _constant_reply(self._recorded_reply(recorded))
            entry = recorded
        else:
            needs_approval = bool(tool and tool.requires_approval)
            entry |= {
                "requiresApproval": needs_approval,
                **({"ephemeral": True} if tool and tool.ephemeral else {}),
            }
            self.entries.append(entry)
            if needs_approval:
                await self._save(entry, state="pending")
                raise Pause
        entry.pop("error", None)
        await self._save(entry, wait=bool(tool and (tool.undo or tool.requires_approval)), state="executing")
        if entry["requiresApproval"]:
            await self._store.sync()  # A power cut must not let the call be approved and made twice.
        return lambda: self._make(entry, tool)

    async def step(self, name: str, value: Any) -> Reply:
        """Records the value of a `codemode.step`, and gives that same value on every resume."""
        entry: Entry = {"seq": self._next, "connector": STEP, "method": name[:256], "requiresApproval": False}
        if recorded := await self._replayed(entry):
            return self._recorded_reply(recorded)
        result = (
            {} if value is NOTHING else {"result": self._stored(value, f"the value of the step {name[:256]}")}
        )
        self.entries.append(entry)
        await self._save(entry, state="applied", **result)
        return Reply(entry.get("result", NOTHING))

    async def _replayed(self, entry: Entry) -> Entry | None:
        recorded = self.unreached()
        self._next += 1
        if recorded and any(
            recorded.get(key, NOTHING) != entry.get(key, NOTHING) for key in ("connector", "method", "args")
        ):
            await self.diverge(recorded)
        return recorded

    async def diverge(self, recorded: Entry) -> None:
        """Halts a resumed run that did not repeat this recorded call."""
        await self._save(recorded, state="error")
        raise Halt(
            f"Replay mismatch at call {recorded['seq']} ({recorded['connector']}.{recorded['method']}): "
            "when resumed, the code did something else. Put what varies, such as the time, in codemode.step"
        )

    def _recorded_reply(self, recorded: Entry) -> Reply:
        self._count(recorded.get("result"))
        return Reply(recorded.get("result", NOTHING), recorded.get("error"))

    async def _make(self, entry: Entry, tool: Tool | None) -> Reply:
        name = f"{entry['connector']}.{entry['method']}"
        try:
            with _timed(entry):
                result = await self._result(name, tool, entry.get("args"))
        except ToolError as failure:
            await self._save(entry, error=str(failure)[:MAX_ERROR_CHARACTERS])
            self._count(entry["error"])
            return Reply(error=entry["error"])
        except asyncio.CancelledError:
            await self._save(entry, error=f"TIMEOUT: the run ended before {name} answered")
            raise
        try:
            result = self._stored(result, f"the result of {name}", kept=not entry.get("ephemeral"))
            # A commit spells JSON as JavaScript does, and a replay must give Python what it was given.
            if self._language == "python" and not entry.get("ephemeral") and js_json.is_respelled(result):
                self._count(entry.setdefault("text", values.to_json(result)))
        except Halt:
            await self._save(entry, state="error")
            raise
        await self._save(entry, state="applied", **{} if entry.get("ephemeral") else {"result": result})
        return Reply(result)

    async def _result(self, name: str, tool: Tool | None, arguments: Any) -> Any:
        if not tool:
            raise ToolError("UNKNOWN_TOOL", f"there is no {name}")
        if not isinstance(arguments, dict | None):
            raise ToolError("INVALID_ARGUMENTS", f"{name} takes its arguments by name, in one object")
        limit = asyncio.timeout(tool.timeout)
        try:
            async with limit:
                return await tool.call(arguments or {}, self._context)
        except ToolError:
            raise
        except asyncio.CancelledError:
            if (task := asyncio.current_task()) and task.cancelling():
                raise
            raise ToolError("TOOL_ERROR", f"something that {name} awaited was cancelled") from None
        except (Exception, SystemExit) as failure:
            if limit.expired():
                raise ToolError("TIMEOUT", f"{name} took more than {tool.timeout:g} s") from None
            raise ToolError("TOOL_ERROR", f"{type(failure).__name__}: {failure}") from None

    def _stored(self, value: Any, what: str, *, kept: bool = True) -> Any:
        try:
            plain = values.storable(value)
        except values.Unstorable as problem:
            raise Halt(problem.about(what)) from None
        if kept:
            self._count(plain)
        return plain

    def _count(self, plain: Any) -> None:
        text = values.to_json(plain).encode("utf-8", "backslashreplace")
        self._bytes += len(text)
        self._containers += text.count(b"[") + text.count(b"{")
        if self._bytes > MAX_LOG_BYTES or self._containers > MAX_LOG_CONTAINERS:
            raise Halt(
                f"Limit exceeded: the run's calls hold more than {MAX_LOG_BYTES >> 20} MiB, "
                f"or {MAX_LOG_CONTAINERS:,} arrays and objects"
            )

    async def _save(self, entry: Entry, *, wait: bool = False, **changes: Any) -> None:
        """Updates and stores an entry. Only a call that is known to change something waits for that."""
        entry |= changes
        await self._store.save_call(self._context.execution_id, entry, wait=wait)


@contextmanager
def _timed(entry: Entry) -> Iterator[None]:
    started = time.perf_counter()
    try:
        yield
    finally:
        entry["duration_ms"] = round((time.perf_counter() - started) * 1000)


def _constant_reply(reply: Reply) -> Callable[[], Awaitable[Reply]]:
    async def give() -> Reply:
        return reply

    return give
