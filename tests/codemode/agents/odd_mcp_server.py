"""Lists what no SDK would let it, as servers in other languages do. A tool answers with its own name."""

import json
import sys

NAMES = [
    "shelf.find",
    "shelf_find",
    "shelf-find",
    "查询",
    "删除",
    "class",
    "new",
    "2fa",
    "",
    "x" * 99 + "a",
    "x" * 99,
]
ROWS = {"type": "array", "items": {"type": "object"}}
TOOLS = [
    *({"name": name, "inputSchema": {"type": "object"}} for name in NAMES),
    {"name": "untyped", "inputSchema": {"properties": {"from": {"type": "string"}, "page-size": True}}},
    {"name": "bare", "description": None},
    {"name": "broken", "inputSchema": {"type": 7, "properties": [], "$ref": "#/nowhere"}, "outputSchema": 1},
    {"name": "one_row", "outputSchema": {"type": "object", "properties": {"result": ROWS}}},
    {"description": "It has no name."},
]

if __name__ == "__main__":
    for request in map(json.loads, sys.stdin):
        given = request.get("params", {})
        if request["method"] == "initialize":
            about = {"capabilities": {"tools": {}}, "serverInfo": {"name": "odd", "version": "1"}}
            reply = {"result": {"protocolVersion": "2025-06-18", **about}}
        elif request["method"] == "tools/list":
            reply = {
                "result": {"tools": TOOLS[5:]}
                if given.get("cursor")
                else {"tools": TOOLS[:5], "nextCursor": "5"}
            }
        elif request["method"] == "tools/call":
            said = json.dumps({"name": given["name"], **given.get("arguments", {})})
            reply = {"result": {"content": [{"type": "text", "text": said}]}}
        else:
            reply = {"error": {"code": -32601, "message": "Method not found"}}
        if "id" in request:
            print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}), flush=True)
