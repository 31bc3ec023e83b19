from typing import Any

from aiohttp import web

from artifacts_server.core.auth.grants import Grant
from artifacts_server.errors import Unavailable
from artifacts_server.memory.examples import records
from artifacts_server.storage.catalog import examples
from artifacts_server.storage.catalog.transaction import Transaction
from artifacts_server.web.pages import graph
from artifacts_server.web.pages.visit import N, Visit, page
from artifacts_server.web.rest import inputs
from artifacts_server.wire.examples import ListExamples, SearchExamples

routes = web.RouteTableDef()
MAX_SCOPES = 200
EXAMPLES_PER_PAGE = 25


@routes.get(N + "/_examples")
@page
async def examples_page(visit: Visit) -> web.Response:
    query, asked = visit.query(ListExamples, limit=EXAMPLES_PER_PAGE), visit.request.query
    question, task = (asked.get(name, "").strip() for name in ("question", "exclude_task"))

    def read(tx: Transaction) -> dict[str, Any]:
        found, own = (
            records.list_examples(tx, visit.grant, visit.namespace, query),
            visit.grant.example_scopes,
        )
        return {
            "found": found,
            "scopes": examples.scopes(tx, visit.namespace, MAX_SCOPES) if own is None else own,
        }

    values = await visit.catalog.read(read)
    values |= {"closest": None, "problem": "", "scope": query.scope}
    if question and (scope := query.scope or next(iter(values["scopes"]), None)):
        search = inputs.validated(
            SearchExamples, {"scope": scope, "question": question, "exclude_task": task or None}
        )
        try:
            values["closest"] = await visit.memory.examples.search(visit.grant, visit.namespace, search)
        except Unavailable as missing:
            values["problem"] = str(missing)
    return await visit.show(
        "examples", 503 if values["problem"] else 200, question=question, task=task, **values
    )


@routes.get(N + "/_examples/{id}")
@page
async def example_page(visit: Visit) -> web.Response:
    def read(tx: Transaction) -> dict[str, Any]:
        example = records.get(tx, visit.grant, visit.namespace, visit.request.match_info["id"])
        found = records.descendants(tx, visit.grant, example)
        return {
            "example": example,
            "descendant_count": len(found),
            "graph": graph.lay_out(example.sha, found),
        }

    return await visit.show("example", **await visit.catalog.read(read))


@routes.post(N + "/_examples/{id}")
@page
async def mark_example_page(visit: Visit) -> web.Response:
    example_id = visit.request.match_info["id"]

    def mark(tx: Transaction, grant: Grant) -> None:
        example = records.get(tx, grant, visit.namespace, example_id, "append")
        records.mark(tx, grant, example, visit.form.get("ok") == "true")

    await visit.write(mark)
    return visit.redirect(visit.namespace, "_examples", example_id)
