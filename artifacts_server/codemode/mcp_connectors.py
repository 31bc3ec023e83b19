"""Any MCP server as a connector."""

import asyncio
import json
import logging
import re
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Mapping, Sequence
from contextlib import AsyncExitStack, aclosing, asynccontextmanager
from importlib import import_module
from typing import TYPE_CHECKING, Any

from artifacts_server.codemode import mcp_sessions, names, values
from artifacts_server.codemode.connectors import TOOL_SECONDS, Connector, RunContext, Tool, ToolError
from artifacts_server.codemode.mcp_sessions import NotSent, Session, first_cause
from artifacts_server.codemode.values import AgentError

if TYPE_CHECKING:
    import httpx2
    import mcp

log = logging.getLogger(__name__)

Described = dict[str, Any]

_NO_SESSION = re.compile(rb"session|not initialized", re.IGNORECASE)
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
    """Connects to an MCP server, over streamable HTTP at `url`, or over stdio with `command`.

    In `requires_approval`, "*" is every tool.
    """
    # These imports are slow, and few hosts need them. The SDK would import the second at its first call.
    await asyncio.to_thread(lambda: [import_module(each) for each in ("mcp", "jsonschema")])
    if bool(url) == bool(command):
        raise AgentError(f"the MCP server {name} needs exactly one of url and command")
    listing = _Listing(name)

    async def connect(opened: AsyncExitStack) -> "mcp.Client":
        import httpx2
        import mcp
        from mcp.client.streamable_http import streamable_http_client

        if url:
            patient = httpx2.Timeout(None, connect=CONNECT_SECONDS)
            hooks = {"response": [_mend_lost_session_status]}
            http = await asyncio.to_thread(
                httpx2.AsyncClient, headers=headers, timeout=patient, event_hooks=hooks
            )
            server: Any = streamable_http_client(url, http_client=await opened.enter_async_context(http))
        else:
            server = mcp.StdioServerParameters(command=command or "", args=list(args), env=dict(env or {}))
        # A result that breaks its schema is for an audit to find: the call has had its effect by then.
        return await opened.enter_async_context(
            mcp.Client(server, validate_tool_results=False, middleware=[listing.take])
        )

    async with aclosing(Session(connect)) as session:
        try:
            async with asyncio.timeout(CONNECT_SECONDS), session.client() as client:
                page = await client.list_tools()
                while page.next_cursor:
                    page = await client.list_tools(cursor=page.next_cursor)
        except Exception as failure:
            raise AgentError(f"cannot use the MCP server {name}: {first_cause(failure)}", 502) from None
        if unknown := set(requires_approval) - {"*", *listing.tools}:
            raise AgentError(f"the MCP server {name} has no tool {min(unknown)} to need approval")
        tools = [
            _tool(session, listing.tools[given], usable, bool({"*", given} & set(requires_approval)), timeout)
            for given, usable in names.for_tools(listing.tools).items()
        ]
        about = "" if all(each.output_schema for each in tools) else mcp_sessions.SHAPES
        yield Connector(names.for_connectors([name])[name], *tools, description=about)


class _Listing:
    """Keeps the tools as the server lists them. The SDK would refuse the whole list for one odd tool."""

    def __init__(self, server: str) -> None:
        self._server = server
        self.tools: dict[str, Described] = {}

    async def take(self, message: Any, call_next: Callable[[Any], Awaitable[Described]]) -> Described:
        result = await call_next(message)
        if message.method != "tools/list" or not isinstance(listed := result.get("tools"), list):
            return result
        named = [each for each in listed if isinstance(each, dict) and isinstance(each.get("name"), str)]
        if len(named) < len(listed):
            log.warning("the MCP server %s lists a tool with no name, which is left out", self._server)
        self.tools |= {each["name"]: each for each in named}
        return result | {"tools": [*map(_for_the_sdk, named)]}


def _for_the_sdk(described: Described) -> Described:
    """Reduces a tool to what the SDK needs: its name, and the parameters that are also sent as headers."""
    given = _schema(_schema(described, "inputSchema"), "properties")
    properties = {
        name: each for name, each in given.items() if isinstance(each, dict) and "x-mcp-header" in str(each)
    }
    return {"name": described["name"], "inputSchema": {"type": "object", "properties": properties}}


def _schema(described: Described, key: str) -> dict[str, Any]:
    return found if isinstance(found := described.get(key), dict) else {}


async def _mend_lost_session_status(response: "httpx2.Response") -> None:
    """Turns the 400 for a forgotten session, which many TypeScript servers send, into the protocol's 404."""
    is_refused = response.status_code == 400 and "mcp-session-id" in response.request.headers
    if is_refused and _NO_SESSION.search(await response.aread()):
        response.status_code = 404


def _tool(session: Session, described: Described, name: str, requires_approval: bool, timeout: float) -> Tool:
    output_schema = _schema(described, "outputSchema")

    async def send(arguments: dict[str, Any]) -> Any:
        async with session.client() as client:
            return mcp_sessions.value_of(await client.call_tool(described["name"], arguments), output_schema)

    async def call(given: dict[str, Any], _: RunContext) -> Any:
        from mcp import ConnectionClosedError

        try:
            json.dumps(arguments := values.untagged(given), ensure_ascii=False).encode()
        except (TypeError, UnicodeEncodeError):
            cause = "an MCP tool takes no bytes and no half of a surrogate pair: give Base64 or whole text"
            raise ToolError("INVALID_ARGUMENTS", cause) from None
        try:
            try:
                return await send(arguments)
            except NotSent:
                return await send(arguments)
        except ConnectionClosedError:
            cause = "the connection to the server was lost, so the call may or may not have had its effect"
            raise ToolError("TOOL_ERROR", cause) from None

    renamed = "" if name == described["name"].replace("-", "_") else f"Its own name is {described['name']}."
    return Tool(
        name=name,
        description=" ".join(filter(None, [str(described.get("description") or ""), renamed])),
        input_schema=_schema(described, "inputSchema"),
        output_schema=output_schema,
        call=call,
        requires_approval=requires_approval,
        timeout=timeout,
    )
