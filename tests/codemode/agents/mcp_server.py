import sys

from mcp.server import MCPServer

server = MCPServer("sample")


@server.tool(name="add-up")
def add(numbers: list[int]) -> dict[str, int]:
    """Add numbers."""
    return {"sum": sum(numbers)}


@server.tool()
def explode() -> str:
    raise ValueError("boom")


@server.tool()
def rows(count: int):
    return [{"n": number} for number in range(count)]


@server.tool()
def typed_rows(count: int) -> list[dict[str, int]]:
    return rows(count)


@server.tool(structured_output=False)
def say(text: str) -> str:
    return text


@server.tool(structured_output=False)
def kinds(given: dict) -> dict:
    return {name: repr(each) for name, each in given.items()}


if __name__ == "__main__":
    server.run("streamable-http", port=int(sys.argv[1])) if sys.argv[1:] else server.run()
