"""Any MCP server as a connector."""

import asyncio
import json
import keyword
import re
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Mapping, Sequence
from contextlib import AsyncExitStack, aclosing, asynccontextmanager
from importlib import import_module
from typing import TYPE_CHECKING, Any

from artifacts_server.codemode.connectors import TOOL_SECONDS, Connector, RunContext, Tool, ToolError
from artifacts_server.codemode.failures import AgentError
from artifacts_server.common.concurrency import cancelled

if TYPE_CHECKING:
    import mcp

CONNECT_SECONDS = 60


@asynccontextmanager
async def mcp_connector(
    name: str,
    *,
    url: str | None = None,
    headers: Mapping[str, str] | None = None,
    command: str | None = None,
    args: Sequence[str] = (),
    env: Mapping[str, str] | None = None,
    requires_approval: Collection[str] = (),
    timeout: float = TOOL_SECONDS,
) -> AsyncIterator[Connector]:
    """Over streamable HTTP at `url`, or stdio with `command`. In `requires_approval`, "*" is every tool."""
    # They are slow, and most hosts never need them. The SDK would import the second at its first call.
    await asyncio.to_thread(lambda: [import_module(each) for each in ("mcp", "jsonschema")])
    if bool(url) == bool(command):
        raise AgentError(f"the MCP server {name} needs exactly one of url and command")

    async def connect(opened: AsyncExitStack) -> "mcp.Client":
        import httpx2
        import mcp
        from mcp.client.streamable_http import streamable_http_client

        if url:
            patient = httpx2.Timeout(None, connect=CONNECT_SECONDS)
            http = await asyncio.to_thread(httpx2.AsyncClient, headers=headers, timeout=patient)
            server: Any = streamable_http_client(url, http_client=await opened.enter_async_context(http))
        else:
            server = mcp.StdioServerParameters(command=command or "", args=list(args), env=dict(env or {}))
        return await opened.enter_async_context(mcp.Client(server))

    async with aclosing(_Session(connect)) as session:
        try:
            async with asyncio.timeout(CONNECT_SECONDS):
                client = await session.client()
                listed = (page := await client.list_tools()).tools
                while page.next_cursor:
                    listed += (page := await client.list_tools(cursor=page.next_cursor)).tools
        except Exception as failure:
            raise AgentError(f"cannot use the MCP server {name}: {_first_cause(failure)}", 502) from None
        if unknown := set(requires_approval) - {"*", *(each.name for each in listed)}:
            raise AgentError(f"the MCP server {name} has no tool {min(unknown)} to need approval")
        tools = [
            _tool(session, each, bool({"*", each.name} & set(requires_approval)), timeout) for each in listed
        ]
        yield Connector(_identifier(name), *tools)


class _Session:
    """A connection in a task of its own, made again when it is lost.

    When a server dies, the SDK cancels the task that opened the connection, which must not be the host's.
    """

    def __init__(self, connect: Callable[[AsyncExitStack], Awaitable["mcp.Client"]]) -> None:
        self._connect = connect
        self._tasks: set[asyncio.Task[None]] = set()
        self._current: asyncio.Future[mcp.Client | Exception] | None = None
        self._finished = asyncio.Event()

    async def client(self) -> "mcp.Client":
        if not self._current:
            self._current, self._finished = asyncio.Future(), asyncio.Event()
            task = asyncio.create_task(self._hold(self._current, self._finished))
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)
        if isinstance(outcome := await asyncio.shield(self._current), Exception):
            raise ConnectionError(_first_cause(outcome))
        return outcome

    async def _hold(self, opened: "asyncio.Future[mcp.Client | Exception]", finished: asyncio.Event) -> None:
        try:
            async with AsyncExitStack() as connection:
                opened.set_result(await self._connect(connection))
                await finished.wait()
        except Exception as failure:
            if not opened.done():
                opened.set_result(failure)
        finally:
            if self._current is opened:
                self._current = None

    def drop(self) -> None:
        self._current = None
        self._finished.set()

    async def aclose(self) -> None:
        is_connecting = self._current and not self._current.done()
        self.drop()
        await (cancelled(*self._tasks) if is_connecting else asyncio.gather(*self._tasks))


def _first_cause(failure: BaseException) -> str:
    if isinstance(failure, BaseExceptionGroup):
        return _first_cause(failure.exceptions[0])
    return str(failure) or type(failure).__name__


def _identifier(name: str) -> str:
    plain = re.sub(r"\W", "_", name, flags=re.ASCII)[:60]
    return plain + "_" * keyword.iskeyword(plain) if plain[:1].isalpha() else f"x{plain}"


def _tool(session: _Session, described: "mcp.Tool", requires_approval: bool, timeout: float) -> Tool:
    async def call(arguments: dict[str, Any], _: RunContext) -> Any:
        from mcp import MCPError, types

        try:
            reply = await (await session.client()).call_tool(described.name, arguments)
        except MCPError as failure:
            if failure.code == types.CONNECTION_CLOSED:
                session.drop()
            raise
        texts = [block.text for block in reply.content if block.type == "text"]
        if reply.is_error:
            raise ToolError("TOOL_ERROR", "\n".join(texts))
        if reply.structured_content is not None:
            return reply.structured_content
        if len(texts) < len(reply.content):
            return [
                block.model_dump(mode="json", by_alias=True, exclude_none=True) for block in reply.content
            ]
        try:
            return json.loads("\n".join(texts))
        except ValueError:
            return "\n".join(texts)

    return Tool(
        name=_identifier(described.name),
        description=described.description or "",
        input_schema=described.input_schema,
        output_schema=described.output_schema or {},
        call=call,
        requires_approval=requires_approval,
        timeout=timeout,
    )
