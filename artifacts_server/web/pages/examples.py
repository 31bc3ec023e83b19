from typing import Any

from aiohttp import web

from artifacts_server.errors import Unavailable
from artifacts_server.memory.examples import records
from artifacts_server.memory.examples.descendants import descendants
from artifacts_server.web.pages import graph
from artifacts_server.web.pages.visit import N, Visit, page
from artifacts_server.web.rest import inputs
from artifacts_server.wire.examples import RELATED_SCORE, ListExamples, SearchExamples

routes = web.RouteTableDef()
MAX_SCOPES = 200
EXAMPLES_PER_PAGE = 25


@routes.get(N + "/_examples")
@page
async def examples_page(visit: Visit) -> web.Response:
    query, asked = visit.query(ListExamples, limit=EXAMPLES_PER_PAGE), visit.request.query
    question, task = (asked.get(name, "").strip() for name in ("question", "exclude_task"))
    values: dict[str, Any] = {
        "found": await records.list_examples(visit.catalog, visit.grant, visit.namespace, query),
        "scopes": await records.scopes(visit.catalog, visit.grant, visit.namespace, MAX_SCOPES),
    }
    values |= {"closest": None, "problem": "", "scope": query.scope}
    if question and (scope := query.scope or next(iter(values["scopes"]), None)):
        search = inputs.validated(
            SearchExamples,
            {"scope": scope, "question": question, "exclude_task": task or None, "min_score": RELATED_SCORE},
        )
        try:
            values["closest"] = await visit.services.examples.search(visit.grant, visit.namespace, search)
        except Unavailable as missing:
            values["problem"] = str(missing)
    return await visit.show(
        "examples", 503 if values["problem"] else 200, question=question, task=task, **values
    )


@routes.get(N + "/_examples/{id}")
@page
async def example_page(visit: Visit) -> web.Response:
    example = await records.read(visit.catalog, visit.grant, visit.namespace, visit.request.match_info["id"])
    [example] = await visit.services.solutions.read([example])
    found = await descendants(visit.catalog, visit.grant, example)
    return await visit.show(
        "example", example=example, descendant_count=len(found), graph=graph.lay_out(example.sha, found)
    )


@routes.post(N + "/_examples/{id}")
@page
async def mark_example_page(visit: Visit) -> web.Response:
    example_id = visit.request.match_info["id"]
    await records.mark(
        visit.catalog, visit.grant, visit.namespace, example_id, visit.form.get("ok") == "true"
    )
    return visit.redirect(visit.namespace, "_examples", example_id)
