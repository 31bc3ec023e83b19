"""The pages of examples, with the drawing of an example's descendants."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from itertools import count
from typing import Any, Literal

from aiohttp import web

from artifacts_server.errors import InvalidInput, Unavailable
from artifacts_server.server.features.examples import descendants, records, scopes
from artifacts_server.server.features.examples.recall.recall import Recall
from artifacts_server.server.features.examples.recall.search import ExampleSearch
from artifacts_server.server.features.examples.routes import fields_of
from artifacts_server.server.features.examples.sql.examples import State
from artifacts_server.server.kernel.web import inputs, refusals, rendering
from artifacts_server.server.kernel.web.visit import N, Paged, Visit, page
from artifacts_server.wire.base import Page
from artifacts_server.wire.examples import Example, SearchExamples
from artifacts_server.wire.prompts import render_examples
from artifacts_server.wire.runs import Descendant
from artifacts_server.wire.tokens import ExampleScope
from artifacts_server.wire.vocabulary import RELATED_SCORE

routes = web.RouteTableDef()

MAX_NODES = 150
HEIGHT, ROW, GAP = 62, 74, 44
LEAST_CHARACTERS, CHARACTER_WIDTH, PADDING = 24, 7.3, 34


@dataclass
class Node:
    run: Descendant | None
    """The descendant that it stands for, or None for the example itself."""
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
    """How many characters fit in a node, which is wide enough for every repo's name."""
    node_height: int = HEIGHT


def lay_out_graph(example_sha: str, descendants: Sequence[Descendant]) -> Graph:
    """Places an example's descendants as a tree. They must come nearest first, parents before children."""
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
        nodes=nodes,
        width=max(node.x for node in nodes) + width,
        height=max(node.y for node in nodes) + HEIGHT,
        node_width=width,
        characters=characters,
    )


MAX_SCOPES = 200
EXAMPLES_PER_PAGE = 25
RUNS_PER_PAGE = 50
# A longer search cannot have an address of its own.
MAX_QUERY_CHARACTERS = 4000

_SEARCH_FIELDS = ("question", "scope", "exclude_task", "verified")
_Kind = Literal["shown", "right", "wrong", "unjudged", "failed"]
_KINDS: dict[_Kind, Callable[[Descendant], bool]] = {
    "shown": lambda run: True,
    "right": lambda run: run.verdict == "right",
    "wrong": lambda run: run.verdict == "wrong",
    "unjudged": lambda run: not run.verdict,
    "failed": lambda run: run.status == "error",
}


class _ExamplesQuery(Paged):
    scope: ExampleScope | None = None
    state: State | None = None


class _DescendantsQuery(Paged):
    runs: _Kind | None = None
    """Which of the runs that were shown the example itself to list. None lists all descendants."""


@routes.get(N + "/_examples")
@page
async def examples_page(visit: Visit) -> web.Response:
    return await _show_examples(visit, {name: visit.request.query.get(name, "") for name in _SEARCH_FIELDS})


@routes.post(N + "/_examples")
@page
async def search_examples_page(visit: Visit) -> web.Response:
    asked = {name: visit.text(name) for name in _SEARCH_FIELDS}
    if len(rendering.query_string(**asked)) <= MAX_QUERY_CHARACTERS:
        return visit.redirect(visit.namespace, "_examples", **asked)
    return await _show_examples(visit, asked)


async def _show_examples(visit: Visit, asked: dict[str, str]) -> web.Response:
    await visit.require_namespace()
    query, where = visit.query(_ExamplesQuery), (visit.catalog, visit.grant, visit.namespace)
    named = await scopes.list_names(*where, MAX_SCOPES)
    values: dict[str, Any] = {"found": None, "closest": None, "problem": ""}
    status = 200
    if asked["question"].strip() and (scope := asked["scope"] or next(iter(named), None)):
        fields = {**asked, "scope": scope, "verified": bool(asked["verified"]), "min_score": RELATED_SCORE}
        try:
            search = inputs.validated(
                SearchExamples, fields | {"exclude_task": asked["exclude_task"] or None}
            )
            values["closest"] = await visit.services[ExampleSearch].search(
                visit.grant, visit.namespace, search
            )
        except (InvalidInput, Unavailable) as refusal:
            values["problem"], status = str(refusal), refusals.status_of(refusal)
    else:
        listed = await records.numbered_page(*where, query.scope, query.state, query.page, EXAMPLES_PER_PAGE)
        shown = await visit.services[Recall].shown([each.id for each in listed.items], with_confidence=False)
        values["found"] = replace(listed, items=shown)
    offered = sorted({*named, asked["scope"]} - {""})
    return await visit.show("examples", status, query=query, asked=asked, scopes=offered, **values)


@routes.get(N + "/_examples/{id}")
@page
async def example_page(visit: Visit) -> web.Response:
    query, catalog, grant = visit.query(_DescendantsQuery), visit.catalog, visit.grant
    example = await records.read(catalog, grant, visit.namespace, visit.request.match_info["id"])
    example = await visit.services[Recall].shown_one(example.id)
    found = await descendants.descendants(catalog, grant, example)
    kinds = {kind: [run for run in found if run.depth == 1 and is_of(run)] for kind, is_of in _KINDS.items()}
    chosen, first = kinds[query.runs] if query.runs else found, (query.page - 1) * RUNS_PER_PAGE
    listed = Page(chosen[first : first + RUNS_PER_PAGE], RUNS_PER_PAGE, page=query.page, total=len(chosen))
    of_commit = await records.read_of_commit(catalog, grant, example.repo_id, example.sha)
    return await visit.show(
        "example",
        query=query,
        example=example,
        prompt=render_examples([Example(**fields_of(example))]),
        siblings=await visit.services[Recall].shown(
            [each.id for each in of_commit if each.id != example.id], with_confidence=False
        ),
        counts={kind: len(runs) for kind, runs in kinds.items()},
        descendant_count=len(found),
        listed=listed,
        graph=lay_out_graph(example.sha, found),
        examples_of=await descendants.own_examples(
            catalog, grant, visit.namespace, [*found[:MAX_NODES], *listed.items]
        ),
    )


@routes.post(N + "/_examples/{id}")
@page
async def mark_example_page(visit: Visit) -> web.Response:
    where = (visit.catalog, visit.grant, visit.namespace, visit.request.match_info["id"])
    await visit.count_write()
    await (records.offer_again if visit.form.get("ok") == "true" else records.withdraw_commit)(*where)
    return visit.redirect(visit.namespace, "_examples", where[-1])
