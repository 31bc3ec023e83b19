"""The pages that list the namespaces and show one of them."""

from typing import Literal

from aiohttp import web
from pydantic import Field

from artifacts_server.common.clock import DAY_MS
from artifacts_server.common.validation import shaped
from artifacts_server.errors import NotFound
from artifacts_server.server.features.examples import scopes
from artifacts_server.server.features.figures import plot
from artifacts_server.server.features.figures.overview import Asked
from artifacts_server.server.features.figures.overviews import Overviews
from artifacts_server.server.features.runs import history
from artifacts_server.server.features.runs.queries import RunQueries
from artifacts_server.server.kernel.auth import tokens
from artifacts_server.server.kernel.repos import lifecycle, namespaces
from artifacts_server.server.kernel.web.visit import N, Visit, page
from artifacts_server.wire import findings, name_rules
from artifacts_server.wire.base import Query
from artifacts_server.wire.namespaces import ListNamespaces
from artifacts_server.wire.repos import ListRepos
from artifacts_server.wire.run_context import MAX_LABEL_CHARACTERS
from artifacts_server.wire.run_queries import RunFilters

routes = web.RouteTableDef()
REPOS_PER_PAGE = 25
MAX_SCOPES = 200
RELOAD_SECONDS = 3
MAX_WAITING_NAMESPACES = 200
SPANS = {"hour": DAY_MS // 24, "day": DAY_MS, "week": 7 * DAY_MS, "month": 30 * DAY_MS}


class _Plotted(Query):
    span: Literal["hour", "day", "week", "month"] | None = None
    by: str = Field(
        "status",
        pattern=shaped(
            r"^(status|model|connector|label:[^\x00]{1,256})$", "status, model, connector or label:KEY"
        ),
    )
    baseline: str | None = Field(None, max_length=MAX_LABEL_CHARACTERS)


@routes.get("/ui/")
@page
async def namespaces_page(visit: Visit) -> web.Response:
    if visit.grant.namespace:
        return visit.redirect(visit.grant.namespace)
    if chosen := visit.request.query.get("namespace", "").strip():
        return visit.redirect(name_rules.check_namespace(chosen), "_tokens")
    query = visit.query(ListNamespaces, cursor=None)
    query.page = query.page or 1
    return await visit.show(
        "namespaces",
        found=await namespaces.list_namespaces(visit.catalog, visit.grant, query),
        waiting=await tokens.waiting_namespaces(visit.catalog, visit.grant, MAX_WAITING_NAMESPACES),
    )


@routes.get(N)
@page
async def namespace_page(visit: Visit) -> web.Response:
    await visit.require_namespace()
    selection, asked = visit.grant.selection(visit.namespace), visit.query(_Plotted)
    query = visit.query(ListRepos, limit=REPOS_PER_PAGE, sort="updated_at", cursor=None)
    query.page, query.search = query.page or 1, visit.unqualified(query.search)
    found = await lifecycle.list_repos(
        visit.catalog, visit.grant, visit.namespace, query, in_descriptions=True
    )
    try:
        limits = await namespaces.read_limits(visit.catalog, visit.grant, visit.namespace)
    except NotFound:
        limits = None
    queries, span = visit.services[RunQueries], SPANS.get(asked.span or "")
    await queries.prepared(visit.grant, selection, RunFilters(), visit.tell, needs_details=True)
    summed = await visit.services[Overviews].get(Asked(selection, span, asked.by, asked.baseline))
    response = await visit.show(
        "namespace",
        query=query,
        asked=asked,
        spans=SPANS,
        found=found,
        newest=await history.newest_of_each(visit.catalog, [repo.id for repo in found.items]),
        limits=limits,
        summed=summed,
        holdouts=await scopes.holdouts(visit.catalog, visit.grant, visit.namespace, MAX_SCOPES),
        plot=plot,
        findings=findings,
    )
    if not summed:
        response.headers["Refresh"] = str(RELOAD_SECONDS)
    return response
