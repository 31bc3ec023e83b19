"""Serving over stdio, to one caller with our own token, or over streamable HTTP, to many with theirs."""

import asyncio
import json
import socket
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.metadata import version
from typing import Any

import uvicorn
from mcp import types
from mcp.server.context import ServerRequestContext
from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from starlette.requests import Request
from starlette.responses import JSONResponse, PlainTextResponse, Response
from starlette.types import Receive, Scope, Send

from artifacts_server.client import ApiError, ArtifactsError
from artifacts_server.codemode import declarations, values
from artifacts_server.codemode.connectors import Connector, ToolError, from_function
from artifacts_server.codemode.drive import refusals
from artifacts_server.codemode.engine import Engine
from artifacts_server.codemode.mcp_server import tools
from artifacts_server.codemode.mcp_server.tools import Caller
from artifacts_server.common.serving import stop_signal

VERSION = version("artifacts-server")
PATH = "/mcp"
MAX_REQUEST_BYTES = 32 << 20
SHUTDOWN_SECONDS = 60
Context = ServerRequestContext[Any, Any]


def create_server(drive: Connector, caller_of: Callable[[Context], Caller]) -> Server[Any]:
    offered = {each.__name__: from_function(each, Caller) for each in (*tools.CHANGING, *tools.READING)}
    # Some clients cut a description at 2,048 characters, so every method is named before the declarations.
    api = f"\n\n{drive.description} The methods are async: {declarations.outline(drive)}."
    api += f"\n\n```ts\n{declarations.declare([drive], 'js')}\n```"
    listed = [
        types.Tool(
            name=name,
            description=" ".join(tool.description.split()) + (api if name == "drive_code" else ""),
            input_schema=tool.input_schema,
            output_schema=tool.output_schema,
            annotations=types.ToolAnnotations(
                read_only_hint=any(name == each.__name__ for each in tools.READING), open_world_hint=False
            ),
        )
        for name, tool in offered.items()
    ]

    async def list_tools(_: Context, __: object) -> types.ListToolsResult:
        return types.ListToolsResult(tools=listed)

    async def call_tool(context: Context, request: types.CallToolRequestParams) -> types.CallToolResult:
        try:
            if request.name not in offered:
                raise ToolError("UNKNOWN_TOOL", f"the tools are {', '.join(offered)}")
            with refusals.coded():
                result = await offered[request.name].call(request.arguments or {}, caller_of(context))
        except ToolError as refusal:
            return types.CallToolResult(content=[_text(str(refusal))], is_error=True)
        text = _text(values.to_json(result))
        return types.CallToolResult(content=[text], structured_content=json.loads(text.text))

    return Server("artifacts", version=VERSION, on_list_tools=list_tools, on_call_tool=call_tool)


def _text(text: str) -> types.TextContent:
    """Makes text content, replacing any half of a surrogate pair, which the SDK cannot send."""
    return types.TextContent(type="text", text=text.encode("utf-8", "replace").decode())


async def serve_stdio(engine: Engine, drive: Connector, repo: str) -> None:
    """Serves until the client closes standard input."""
    server = create_server(drive, lambda _: Caller(engine, engine.client, repo))
    async with stdio_server() as (reading, writing):
        await server.run(reading, writing, server.create_initialization_options())


async def serve_http(
    engine: Engine, drive: Connector, repo: str, listener: socket.socket, announce: Callable[[], None]
) -> None:
    """Serves until a signal comes. Every request bears a token, so a browser's page can do nothing here."""

    def caller_of(context: Context) -> Caller:
        assert context.request
        caller: Caller = context.request.scope["caller"]
        return caller

    sessions = StreamableHTTPSessionManager(
        create_server(drive, caller_of),
        json_response=True,
        stateless=True,
        max_request_body_size=MAX_REQUEST_BYTES,
    )

    async def app(scope: Scope, receive: Receive, send: Send) -> None:
        found = await _caller(Request(scope), engine, repo)
        if isinstance(found, Response):
            await found(scope, receive, send)
        else:
            await sessions.handle_request({**scope, "caller": found}, receive, send)

    config = uvicorn.Config(
        app,
        lifespan="off",
        ws="none",
        log_config=None,
        access_log=False,
        timeout_graceful_shutdown=SHUTDOWN_SECONDS,
    )
    await asyncio.to_thread(config.load)
    server, stopping = _Uvicorn(config), stop_signal()
    async with sessions.run():
        serving = asyncio.create_task(server.serve([listener]))
        await asyncio.to_thread(announce)
        await stopping.wait()
        server.should_exit = True
        await serving


class _Uvicorn(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Leaves signals alone, since uvicorn would raise one again before the outbox is emptied."""
        yield


async def _caller(request: Request, engine: Engine, repo: str) -> Caller | Response:
    """Authenticates a request. Returns its caller, or the response that ends it here."""
    if request.scope["path"] == "/healthz":
        return JSONResponse({"status": "ok"})
    if request.scope["path"].rstrip("/") != PATH:
        return PlainTextResponse(f"NOT_FOUND: the MCP endpoint is {PATH}\n", 404)
    scheme, _, token = request.headers.get("authorization", "").partition(" ")
    if scheme.lower() != "bearer" or not token.strip() or not token.isascii():
        return _unauthenticated("send 'Authorization: Bearer <token>'")
    client, namespace = engine.client.with_token(token), repo.partition("/")[0]
    try:
        own = await client.get_own_token()
    except ArtifactsError as failure:
        if isinstance(failure, ApiError) and failure.status == 401:
            return _unauthenticated(str(failure))
        return PlainTextResponse(f"UNAVAILABLE: {failure}\n", 503, {"Retry-After": "1"})
    if (own.namespace or namespace).lower() != namespace.lower():
        return PlainTextResponse(
            f"PERMISSION_DENIED: the token does not cover the namespace {namespace}\n", 403
        )
    if request.method != "POST":  # With no sessions there is nothing to stream, or to end.
        return Response(status_code=405, headers={"Allow": "POST"})
    # A run holds what it read, so each token has a history of its own.
    return Caller(engine, client, f"{repo}-{own.id}")


def _unauthenticated(cause: str) -> Response:
    return PlainTextResponse(f"UNAUTHENTICATED: {cause}\n", 401, {"WWW-Authenticate": "Bearer"})
