"""`codemode.search` and `codemode.describe`: how a program finds tools and snippets."""

import re
from collections.abc import Mapping
from typing import Any

from artifacts_server.codemode import declarations
from artifacts_server.codemode.connectors import Connector
from artifacts_server.codemode.sandboxes.bridge import Reply
from artifacts_server.wire.runs import Language

MAX_RESULTS = 20

Snippets = Mapping[str, Mapping[str, Any]]


def search(connectors: Mapping[str, Connector], snippets: Snippets, query: str) -> list[dict[str, str]]:
    """Those with the most of the query's words first."""
    found = [
        *(
            {"path": f"{name}.{tool.name}", "kind": "method", "description": tool.description}
            for name, connector in connectors.items()
            for tool in connector.tools.values()
        ),
        *(
            {"path": name, "kind": "snippet", "description": each["description"]}
            for name, each in snippets.items()
        ),
    ]
    words = set(re.findall(r"\w+", query[:1000].lower()))

    def score(item: dict[str, str]) -> int:
        return sum(map(f"{item['path']} {item['description']}".lower().__contains__, words))

    return sorted((each for each in found if score(each) or not words), key=score, reverse=True)[:MAX_RESULTS]


def describe(connectors: Mapping[str, Connector], snippets: Snippets, path: str, language: Language) -> Reply:
    name, _, method = path.partition(".")
    if (connector := connectors.get(name)) and (not method or method in connector.tools):
        shown = Connector(name, connector.tools[method]) if method else connector
        return Reply(declarations.declare([shown], language))
    if path in snippets:
        return Reply(snippets[path])
    return Reply(error=f"NOT_FOUND: there is no connector, method or snippet {path[:256]}")
