"""`artifacts mcp --memory`, through the real MCP client."""

import asyncio
import sys

from mcp import ClientSession, StdioServerParameters, stdio_client

from tests.server.features.examples.test_errors import NO_COLUMN, session
from tests.support.server import clean_environment


def test_a_client_recalls_by_question_and_by_error(repo, tmp_path):
    session(repo)
    environment = clean_environment(
        ARTIFACTS_URL=repo.server.url, ARTIFACTS_TOKEN=repo.mint("read", examples=["sql"])
    )
    program = StdioServerParameters(
        command=sys.executable, args=["-m", "artifacts_server", "mcp", "--memory"], env=environment
    )
    asked = [
        {"question": "What is the name of bob@example.com?"},
        {"error": NO_COLUMN("x")},
        {"error": "KeyError: 1"},
        {},
    ]

    async def converse(log):
        async with stdio_client(program, log) as streams, ClientSession(*streams) as client:
            assert "call `recall`" in (await client.initialize()).instructions
            assert [each.name for each in (await client.list_tools()).tools] == ["recall"]
            return [await client.call_tool("recall", each) for each in asked]

    with (tmp_path / "log").open("w") as log:
        by_question, by_error, unknown, empty = asyncio.run(converse(log))
    assert "SELECT full_name" in by_question.content[0].text and "maria" not in by_question.content[0].text
    assert "SELECT nme" in by_error.content[0].text and "No other agent" in unknown.content[0].text
    assert empty.is_error and "question" in empty.content[0].text
    assert (
        "other" in repo.server.cli("mcp", "--memory", "--scope", "other", check=False, **environment).stderr
    )
