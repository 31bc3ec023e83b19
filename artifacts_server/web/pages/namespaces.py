from typing import Literal

from aiohttp import web

from artifacts_server.common.clock import now_ms
from artifacts_server.common.concurrency import in_thread
from artifacts_server.core.repos import lifecycle, namespaces
from artifacts_server.memory.runs import history
from artifacts_server.web.pages import plot
from artifacts_server.web.pages.visit import N, Visit, page
from artifacts_server.web.rest import runs as run_routes
from artifacts_server.wire.base import Query
from artifacts_server.wire.namespaces import ListNamespaces
from artifacts_server.wire.repos import ListRepos
from artifacts_server.wire.run_queries import ListRuns

routes = web.RouteTableDef()
REPOS_PER_PAGE = 25


class _Span(Query):
    span: Literal["hour", "day", "week", "month"] | None = None


@routes.get("/ui/")
@page
async def namespaces_page(visit: Visit) -> web.Response:
    if visit.grant.namespace:
        return visit.redirect(visit.grant.namespace)
    query = visit.query(ListNamespaces)
    return await visit.show(
        "namespaces",
        found=await namespaces.list_namespaces(visit.catalog, visit.grant, query),
    )


@routes.get(N)
@page
async def namespace_page(visit: Visit) -> web.Response:
    selection, span = visit.grant.selection(visit.namespace), visit.query(_Span).span
    query = visit.query(ListRepos, limit=REPOS_PER_PAGE, sort="updated_at")
    query.page, query.search = query.page or 1, query.search.strip()
    found = await lifecycle.list_repos(visit.catalog, visit.grant, visit.namespace, query)
    if not visit.grant.namespace:  # A token's own may be waiting for its first write.
        await namespaces.read(visit.catalog, visit.grant, visit.namespace)
    period = span and (now_ms() - plot.SPANS[span], now_ms())
    times, latest = await history.overview(
        visit.catalog, selection, [repo.id for repo in found.items], period[0] if period else 0, plot.MAX_RUNS
    )
    drawn = await in_thread(plot.plot, times, period)
    return await visit.show(
        "namespace", query=query, span=span, spans=plot.SPANS, found=found, latest=latest, plot=drawn
    )


@routes.get(N + "/_runs")
@page
async def namespace_runs_page(visit: Visit) -> web.Response:
    query = visit.query(ListRuns)
    found = await run_routes.search_runs(visit, visit.grant.selection(visit.namespace), query)
    return await visit.show("runs", query=query, found=found, repo=None)
