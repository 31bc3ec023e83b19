from typing import Any, Literal

from aiohttp import web

from artifacts_server.common.clock import now_ms
from artifacts_server.core.repos import lifecycle, namespaces
from artifacts_server.storage.catalog import runs
from artifacts_server.storage.catalog.runs import RunFilter
from artifacts_server.storage.catalog.transaction import Transaction
from artifacts_server.web.pages import plot
from artifacts_server.web.pages.visit import N, Visit, page
from artifacts_server.web.rest import runs as run_routes
from artifacts_server.wire.base import Query
from artifacts_server.wire.namespaces import ListNamespaces
from artifacts_server.wire.repos import ListRepos
from artifacts_server.wire.runs import ListRuns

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
        found=await visit.catalog.read(lambda tx: namespaces.list_namespaces(tx, visit.grant, query)),
    )


@routes.get(N)
@page
async def namespace_page(visit: Visit) -> web.Response:
    selection, span = visit.grant.selection(visit.namespace), visit.query(_Span).span
    query = visit.query(ListRepos, limit=REPOS_PER_PAGE, sort="updated_at")
    query.page, query.search = query.page or 1, query.search.strip()

    def read(tx: Transaction) -> dict[str, Any]:
        found = lifecycle.list_repos(tx, visit.grant, visit.namespace, query)
        if not visit.grant.namespace:  # A token's own may be waiting for its first write.
            namespaces.get(tx, visit.grant, visit.namespace)
        period = span and (now_ms() - plot.SPANS[span], now_ms())
        times = runs.newest_times(tx, selection, period[0] if period else 0, plot.MAX_RUNS)
        latest = {repo.id: runs.of_repo(tx, repo.id, RunFilter(), None, 1) for repo in found.items}
        return {"found": found, "latest": latest, "plot": plot.plot(times, period)}

    return await visit.show(
        "namespace", query=query, span=span, spans=plot.SPANS, **await visit.catalog.read(read)
    )


@routes.get(N + "/_runs")
@page
async def namespace_runs_page(visit: Visit) -> web.Response:
    query = visit.query(ListRuns)
    found = await run_routes.search_runs(visit, visit.grant.selection(visit.namespace), query)
    return await visit.show("runs", query=query, found=found, repo=None)
