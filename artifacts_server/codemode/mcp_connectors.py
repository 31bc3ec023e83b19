"""Any MCP server as a connector."""

import asyncio
import json
import keyword
import re
from collections.abc import AsyncIterator, Collection, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from importlib import import_module
from typing import TYPE_CHECKING, Any

from artifacts_server.codemode.connectors import TOOL_SECONDS, Connector, RunContext, Tool, ToolError
from artifacts_server.codemode.failures import AgentError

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
    await asyncio.to_thread(import_module, "mcp")  # It is slow, and most hosts never need it.
    import httpx2
    import mcp
    from mcp.client.streamable_http import streamable_http_client

    if bool(url) == bool(command):
        raise AgentError(f"the MCP server {name} needs exactly one of url and command")
    # Closed by hand, or the SDK's task groups would wrap the caller's own exceptions.
    opened = AsyncExitStack()
    try:
        try:
            if url:
                patient = httpx2.Timeout(None, connect=30)
                http = await asyncio.to_thread(httpx2.AsyncClient, headers=headers, timeout=patient)
                await opened.enter_async_context(http)
                server: Any = streamable_http_client(url, http_client=http)
            else:
                server = mcp.StdioServerParameters(
                    command=command or "", args=list(args), env=dict(env or {})
                )
            client = await opened.enter_async_context(
                mcp.Client(server, read_timeout_seconds=max(timeout + 1, CONNECT_SECONDS))
            )
            listed = (page := await client.list_tools()).tools
            while page.next_cursor:
                listed += (page := await client.list_tools(cursor=page.next_cursor)).tools
        except Exception as failure:
            raise AgentError(f"cannot use the MCP server {name}: {_first_cause(failure)}", 502) from None
        if unknown := set(requires_approval) - {"*", *(each.name for each in listed)}:
            raise AgentError(f"the MCP server {name} has no tool {min(unknown)} to need approval")
        tools = [
            _tool(client, each, bool({"*", each.name} & set(requires_approval)), timeout) for each in listed
        ]
        yield Connector(_identifier(name), *tools)
    finally:
        await opened.aclose()


def _first_cause(failure: BaseException) -> str:
    if isinstance(failure, BaseExceptionGroup):
        return _first_cause(failure.exceptions[0])
    return str(failure) or type(failure).__name__


def _identifier(name: str) -> str:
    plain = re.sub(r"\W", "_", name, flags=re.ASCII)[:60]
    return plain + "_" * keyword.iskeyword(plain) if plain[:1].isalpha() else f"x{plain}"


def _tool(client: "mcp.Client", described: "mcp.Tool", requires_approval: bool, timeout: float) -> Tool:
    async def call(arguments: dict[str, Any], _: RunContext) -> Any:
        reply = await client.call_tool(described.name, arguments)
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
