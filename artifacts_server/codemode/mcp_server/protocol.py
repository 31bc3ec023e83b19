"""Offering the tools through the official SDK."""

import json
from collections.abc import Callable
from importlib.metadata import version
from typing import Any

from mcp import types
from mcp.server.context import ServerRequestContext
from mcp.server.lowlevel import Server

from artifacts_server.codemode import declarations, values
from artifacts_server.codemode.connectors import Connector, ToolError, from_function
from artifacts_server.codemode.drive import refusals
from artifacts_server.codemode.mcp_server import tools
from artifacts_server.codemode.mcp_server.tools import Caller

VERSION = version("artifacts-server")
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
    """A program can make half a surrogate pair, which the SDK cannot send."""
    return types.TextContent(type="text", text=text.encode("utf-8", "replace").decode())
