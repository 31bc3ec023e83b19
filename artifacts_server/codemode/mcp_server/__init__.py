"""`artifacts mcp`: the drive, run history and example search, for any MCP client."""
