"""The page that lists sessions."""

from aiohttp import web

from artifacts_server.errors import InvalidInput, NotFound
from artifacts_server.server.features.figures.routes import list_sessions
from artifacts_server.server.features.runs.list_pages import typed_filters
from artifacts_server.server.kernel.web import refusals
from artifacts_server.server.kernel.web.visit import N, Visit, page
from artifacts_server.wire.run_queries import ListSessions

routes = web.RouteTableDef()


@routes.get(N + "/_sessions")
@page
async def sessions_page(visit: Visit) -> web.Response:
    await visit.require_namespace()
    filters = typed_filters(visit, ListSessions.model_fields.keys())
    try:
        found = await list_sessions(visit, visit.query(ListSessions))
    except (InvalidInput, NotFound) as refusal:
        status = refusals.status_of(refusal)
        return await visit.show("sessions", status, filters=filters, found=None, problem=str(refusal))
    return await visit.show("sessions", filters=filters, found=found, problem="")
