"""The connection to one MCP server, and what a program is given for its replies."""

import asyncio
import json
import math
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from typing import TYPE_CHECKING, Any

from artifacts_server.codemode import schemas
from artifacts_server.codemode.connectors import Schema, ToolError
from artifacts_server.common.concurrency import cancelled
from artifacts_server.wire import js_json

if TYPE_CHECKING:
    import mcp
    from mcp.types import CallToolResult

Connect = Callable[[AsyncExitStack], Awaitable["mcp.Client"]]
SHAPES = "A method that returns an unknown type gives one value for one piece of content, and else a list."


def value_of(reply: "CallToolResult", schema: Schema) -> Any:
    """Converts a tool's reply to the value that a program gets, or raises its error."""
    texts = [block.text for block in reply.content if block.type == "text"]
    if reply.is_error:
        raise ToolError("TOOL_ERROR", "\n".join(texts) or json.dumps(reply.structured_content))
    if reply.structured_content is not None:
        return reply.structured_content
    if len(texts) < len(reply.content):
        return [block.model_dump(mode="json", by_alias=True, exclude_none=True) for block in reply.content]
    return _value_of_texts(texts, schemas.read(schema))


def _value_of_texts(texts: list[str], expected: schemas.Type) -> Any:
    """Makes one value of a reply's texts.

    Python's SDK sends a text for each item of a list, so only a schema reveals a list of one.
    """
    parsed = [*map(_parsed, texts)]
    alone = parsed[0] if len(parsed) == 1 else parsed
    match expected:
        case "string":
            return "\n".join(texts)
        case schemas.Container("array", item) if len(parsed) != 1 or not isinstance(alone, list):
            return [_value_of_texts([text], item) for text in texts]
        case schemas.Record({"result": field, **others}) if not (
            others or (isinstance(alone, dict) and "result" in alone)
        ):
            return {"result": _value_of_texts(texts, field.type)}  # That SDK wraps any other value so.
        case _:
            return alone


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(text)
    return number


def _parsed(text: str) -> Any:
    """Parses JSON text, unless it would not be spelled the same again, as with the version 1.10."""
    try:
        value = json.loads(text.removeprefix("\ufeff"), parse_float=_finite, parse_constant=_finite)
    except (ValueError, RecursionError):
        return text
    return value if isinstance(value, dict | list) or js_json.itemwise(value) == text else text


class NotSent(Exception):
    """The server cannot have acted on the request, so sending it again is no repeat."""


class _Connection:
    """A connection in a task of its own: when a server dies, the SDK cancels the task that opened it."""

    def __init__(self, connect: Connect) -> None:
        self.opened: asyncio.Future[mcp.Client | Exception] = asyncio.Future()
        self.users, self.is_lost, self.unused = 0, False, asyncio.Event()
        self.task = asyncio.create_task(self._hold(connect))

    async def _hold(self, connect: Connect) -> None:
        try:
            async with AsyncExitStack() as connection:
                self.opened.set_result(await connect(connection))
                await self.unused.wait()
        except Exception as failure:
            if not self.opened.done():
                self.opened.set_result(failure)
        finally:
            self.is_lost = True


class Session:
    """A client of one MCP server, which connects again when its connection is lost."""

    def __init__(self, connect: Connect) -> None:
        self._connect = connect
        self._connections: list[_Connection] = []

    @asynccontextmanager
    async def client(self) -> AsyncIterator["mcp.Client"]:
        """Lends a connected client. A lost connection stays open until its other calls have their answers."""
        from mcp import ConnectionClosedError, SessionNotFoundError

        self._connections = [each for each in self._connections if not each.task.done()]
        if not self._connections or self._connections[-1].is_lost:
            self._connections.append(_Connection(self._connect))
        connection, has_waited = self._connections[-1], asyncio.Event()
        connection.users += 1
        try:
            if isinstance(outcome := await asyncio.shield(connection.opened), Exception):
                raise ConnectionError(first_cause(outcome))
            asyncio.get_running_loop().call_soon(has_waited.set)
            yield outcome
        except (ConnectionClosedError, SessionNotFoundError) as failure:
            connection.is_lost = True
            # Another task does the writing, so what fails without ever waiting was not written.
            if isinstance(failure, SessionNotFoundError) or not has_waited.is_set():
                raise NotSent(str(failure)) from None
            raise
        finally:
            connection.users -= 1
            if connection.is_lost and not connection.users:
                connection.unused.set()

    async def aclose(self) -> None:
        for each in self._connections:
            each.unused.set()
        await cancelled(*(each.task for each in self._connections if not each.opened.done()))
        await asyncio.gather(*(each.task for each in self._connections), return_exceptions=True)


def first_cause(failure: BaseException) -> str:
    """Describes an exception, or the first one of a group."""
    if isinstance(failure, BaseExceptionGroup):
        return first_cause(failure.exceptions[0])
    return str(failure) or type(failure).__name__
