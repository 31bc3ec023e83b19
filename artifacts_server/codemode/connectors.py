"""Connectors: the only way out of a sandbox."""

import asyncio
import inspect
import keyword
import queue
import re
import threading
from collections.abc import Awaitable, Callable, Iterable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any, get_type_hints, overload

from pydantic import ConfigDict, Field, TypeAdapter, ValidationError, create_model

from artifacts_server.client import AsyncClient, AsyncOutbox
from artifacts_server.codemode import values

Schema = dict[str, Any]
TOOL_SECONDS = 30.0
MAX_THREADS = 64

_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_]{0,63}")
_TAKEN = {"codemode", "console", "input"}
_jobs: queue.SimpleQueue[tuple[Callable[[], Any], Future[Any]]] = queue.SimpleQueue()
_idle = threading.Semaphore(0)
_room = threading.Semaphore(MAX_THREADS)


async def run_in_thread(work: Callable[[], Any]) -> Any:
    """Runs `work` on a daemon thread, so that a tool that hangs cannot keep the process alive."""
    done: Future[Any] = Future()
    _jobs.put((work, done))
    if not _idle.acquire(blocking=False) and _room.acquire(blocking=False):
        threading.Thread(target=_serve, name="tool", daemon=True).start()
    return await asyncio.wrap_future(done)


def _serve() -> None:
    while True:
        work, done = _jobs.get()
        if done.set_running_or_notify_cancel():
            try:
                done.set_result(work())
            except Exception as failure:
                # No asyncio future can carry a StopIteration.
                done.set_exception(
                    RuntimeError(repr(failure)) if isinstance(failure, StopIteration) else failure
                )
            except BaseException as failure:
                done.set_exception(RuntimeError(repr(failure)))
        _idle.release()


class ToolError(Exception):
    """A tool's refusal. The program gets an error whose message is `CODE: message`."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(f"{code}: {message}")
        self.code = code


@dataclass(frozen=True, kw_only=True)
class RunContext:
    """The run that calls a tool. The host fills in a parameter of this type, and the model never sees it."""

    agent: str
    repo: str
    execution_id: str
    client: AsyncClient
    outbox: AsyncOutbox


@dataclass(frozen=True, kw_only=True)
class Tool:
    name: str
    description: str
    input_schema: Schema
    output_schema: Schema
    call: Callable[[dict[str, Any], Any], Awaitable[Any]]
    requires_approval: bool = False
    undo: Callable[[Any, Any], Awaitable[Any]] | None = None
    ephemeral: bool = False
    timeout: float = TOOL_SECONDS
    positional: Sequence[str] = ()
    """The arguments that a program may give by position, before an object of the rest."""


@overload
def tool(function: Callable[..., Any], /, **options: Any) -> Tool: ...
@overload
def tool(**options: Any) -> Callable[[Callable[..., Any]], Tool]: ...


def tool(function: Callable[..., Any] | None = None, /, **options: Any) -> Any:
    """Gives a function options: `requires_approval`, `undo`, `ephemeral` and `timeout`."""
    return from_function(function, **options) if function else partial(from_function, **options)


class Connector:
    """A named set of typed functions, sync or async."""

    is_global = False
    """Whether a program can also call its methods by their bare names."""

    def __init__(self, name: str, *tools: Tool | Callable[..., Any], description: str = "") -> None:
        made = [each if isinstance(each, Tool) else from_function(each) for each in tools]
        for each in (name, *(one.name for one in made)):
            if not _NAME.fullmatch(each) or keyword.iskeyword(each) or name in _TAKEN:
                raise ValueError(f"'{each}' cannot name a connector or a tool")
        self.name = name
        self.description = description
        self.tools = {each.name: each for each in made}
        if len(self.tools) < len(made):
            raise ValueError(f"the connector {name} has two tools of one name")


def tool_names(connectors: Iterable[Connector]) -> list[str]:
    """Names the tools as a search for examples takes them."""
    return [f"{each.name}.{name}" for each in connectors for name in each.tools]


def from_function(
    function: Callable[..., Any],
    context_type: type = RunContext,
    *,
    positional: bool = False,
    requires_approval: bool = False,
    undo: Callable[[Any, Any], Any] | None = None,
    ephemeral: bool = False,
    timeout: float = TOOL_SECONDS,
) -> Tool:
    """Makes a tool of a typed function. Its docstring and type hints are what a model is shown."""
    if ephemeral and (requires_approval or undo):
        raise ValueError(
            "an ephemeral tool runs again on every resume, so it cannot need approval or an undo"
        )
    hints, parameters = get_type_hints(function, include_extras=True), inspect.signature(function).parameters
    contexts = [name for name in parameters if hints.get(name) is context_type]
    fields: dict[str, Any] = {}
    for name, parameter in parameters.items():
        if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
            raise ValueError(f"every parameter of {function.__name__} must be one that can be named")
        if name not in contexts:
            default = ... if parameter.default is parameter.empty else parameter.default
            # The alias is there so that a parameter may be called "schema" or "json".
            fields[f"field_{name}"] = (Annotated[hints.get(name, Any), Field(alias=name)], default)
    arguments = create_model(function.__name__, __config__=ConfigDict(extra="forbid"), **fields)

    async def call(given: dict[str, Any], context: object) -> Any:
        try:
            checked = arguments.model_validate(values.untagged(given))
        except ValidationError as invalid:
            problems = (f"{'.'.join(map(str, each['loc']))}: {each['msg']}" for each in invalid.errors()[:5])
            raise ToolError("INVALID_ARGUMENTS", "; ".join(problems)) from None
        named = {field.removeprefix("field_"): value for field, value in checked}
        return await _call_sync_or_async(function, **named, **dict.fromkeys(contexts, context))

    return Tool(
        name=function.__name__,
        description=inspect.getdoc(function) or "",
        input_schema=arguments.model_json_schema(),
        output_schema=TypeAdapter(hints.get("return", Any)).json_schema(mode="serialization"),
        call=call,
        requires_approval=requires_approval,
        undo=partial(_call_sync_or_async, undo) if undo else None,
        ephemeral=ephemeral,
        timeout=timeout,
        positional=[
            name
            for name, parameter in parameters.items()
            if positional and name not in contexts and parameter.kind != parameter.KEYWORD_ONLY
        ],
    )


async def _call_sync_or_async(function: Callable[..., Any], /, *positional: Any, **named: Any) -> Any:
    if inspect.iscoroutinefunction(function):
        return await function(*positional, **named)
    result = await run_in_thread(partial(function, *positional, **named))
    return await result if inspect.isawaitable(result) else result
