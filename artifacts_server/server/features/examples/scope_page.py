"""The page of an example scope: its settings, its calibration and the judges' records."""

from aiohttp import web
from pydantic import Field

from artifacts_server.errors import NotFound
from artifacts_server.server.features.examples import scopes
from artifacts_server.server.features.examples.routes import with_calibration
from artifacts_server.server.features.judgements import judging
from artifacts_server.server.kernel.web import inputs
from artifacts_server.server.kernel.web.visit import N, Visit, page
from artifacts_server.wire.base import Query
from artifacts_server.wire.examples import SetScope, Values
from artifacts_server.wire.tokens import ExampleScope

routes = web.RouteTableDef()


class _Settings(Query):
    scope: ExampleScope
    values: Values | None = None
    holdout: float = Field(ge=0, le=50)
    """The share in percent."""


@routes.get(N + "/_scopes/{scope}")
@page
async def scope_page(visit: Visit) -> web.Response:
    name, where = visit.request.match_info["scope"], (visit.catalog, visit.grant, visit.namespace)
    visit.grant.require_examples(visit.namespace, name)
    for summary in await scopes.summarize(*where):
        if summary.scope == name:
            scope = await with_calibration(visit, summary)
            return await visit.show("scope", scope=scope, judges=await judging.list_judges(*where))
    raise NotFound("That scope has no examples and no settings")


@routes.post(N + "/_scopes")
@page
async def set_scope_page(visit: Visit) -> web.Response:
    given = inputs.validated(_Settings, dict(visit.form))
    request = SetScope(values=given.values, holdout=round(given.holdout / 100, 10))
    await scopes.configure(visit.catalog, visit.grant, visit.namespace, given.scope, request)
    return visit.redirect(visit.namespace, "_scopes", given.scope)
