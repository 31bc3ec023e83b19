"""An example's descendants, laid out as a tree that grows to the right."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import count

from artifacts_server.wire.runs import Descendant

MAX_NODES = 150
HEIGHT, ROW, GAP = 62, 74, 44
LEAST_CHARACTERS, CHARACTER_WIDTH, PADDING = 24, 7.3, 34


@dataclass
class Node:
    run: Descendant | None
    """None for the example itself."""
    x: int = 0
    y: int = 0
    is_direct: bool = True
    """False when the runs between it and the example are gone, or not covered by the token."""
    children: list["Node"] = field(default_factory=list)


@dataclass
class Graph:
    nodes: list[Node]
    width: int
    height: int
    node_width: int
    characters: int
    """That fit in a node, which is wide enough for every repo's name."""
    node_height: int = HEIGHT


def lay_out(example_sha: str, descendants: Sequence[Descendant]) -> Graph:
    """`descendants` are nearest first, so a parent comes before its children."""
    nodes = [root := Node(None)]
    by_sha = {example_sha: root}
    characters = max([LEAST_CHARACTERS, *(len(run.repo) for run in descendants[:MAX_NODES])])
    width = round(characters * CHARACTER_WIDTH + PADDING)
    for run in descendants[:MAX_NODES]:
        parent = by_sha.get(run.parent_sha, root)
        nodes.append(node := Node(run, x=parent.x + width + GAP, is_direct=run.parent_sha in by_sha))
        parent.children.append(node)
        by_sha.setdefault(run.sha, node)
    rows = count(0, ROW)

    def place(node: Node) -> None:
        for child in node.children:
            place(child)
        node.y = node.children[0].y if node.children else next(rows)

    place(root)
    return Graph(
        nodes,
        max(node.x for node in nodes) + width,
        max(node.y for node in nodes) + HEIGHT,
        width,
        characters,
    )
