"""An MCP server that gives any client the recall of examples."""

from typing import Any

from mcp import types
from mcp.server.context import ServerRequestContext
from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from artifacts_server.client import ArtifactsError, AsyncClient, render_examples
from artifacts_server.client.transport import TokenSource
from artifacts_server.common.validation import Problem
from artifacts_server.wire.examples import as_searched
from artifacts_server.wire.vocabulary import RELATED_SCORE

INSTRUCTIONS = (
    "This server remembers how other agents on this team solved their tasks. Before you begin a task, call "
    "`recall` with the user's request. When a command or a tool fails, call `recall` with the error."
)
NOTHING = "No other agent has met anything like it. Go on by yourself."
SEARCH_SECONDS = 30


class Recall(BaseModel):
    model_config = ConfigDict(extra="forbid")

    question: str = Field("", description="The user's request, in the user's own words.")
    error: str = Field("", description="The whole text of a failure that you have just met.")


TOOL = types.Tool(
    name="recall",
    description="Shows how other agents answered similar questions, or how they got past the same error.",
    input_schema=Recall.model_json_schema(),
    annotations=types.ToolAnnotations(read_only_hint=True, open_world_hint=False),
)


async def serve(url: str | None, token: TokenSource, namespace: str | None, scope: str | None) -> None:
    """Serves until the client closes standard input."""
    async with AsyncClient(url, token, timeout=SEARCH_SECONDS) as client:
        caller = await client.get_own_token()
        place = namespace or caller.namespace or "demo"
        pool = scope or (caller.examples[0] if len(caller.examples) == 1 else "default")
        await client.list_examples(
            place, scope=pool, limit=1
        )  # A wrong scope is better told of at the start.

        async def recall(name: str, arguments: dict[str, Any]) -> str:
            if name != TOOL.name:
                raise ArtifactsError(f"the only tool is {TOOL.name}")
            asked = Recall.model_validate(arguments)
            question, error = as_searched(asked.question) or None, as_searched(asked.error) or None
            found = await client.search_examples(
                place, question, scope=pool, error=error, min_score=RELATED_SCORE
            )
            return render_examples(found) or NOTHING

        async def list_tools(_: ServerRequestContext[Any, Any], __: object) -> types.ListToolsResult:
            return types.ListToolsResult(tools=[TOOL])

        async def call_tool(
            _: ServerRequestContext[Any, Any], request: types.CallToolRequestParams
        ) -> types.CallToolResult:
            try:
                said, is_error = await recall(request.name, request.arguments or {}), False
            except ValidationError as invalid:
                said, is_error = Problem.first_of(invalid).describe(), True
            except ArtifactsError as failure:
                said, is_error = str(failure), True
            return types.CallToolResult(
                content=[types.TextContent(type="text", text=said)], is_error=is_error
            )

        server: Server[Any] = Server(
            "artifacts-memory", instructions=INSTRUCTIONS, on_list_tools=list_tools, on_call_tool=call_tool
        )
        async with stdio_server() as (reading, writing):
            await server.run(reading, writing, server.create_initialization_options())
