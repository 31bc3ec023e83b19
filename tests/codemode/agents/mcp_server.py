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


if __name__ == "__main__":
    server.run("streamable-http", port=int(sys.argv[1])) if sys.argv[1:] else server.run()
