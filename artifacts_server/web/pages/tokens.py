from typing import Any

from aiohttp import web

from artifacts_server.common.clock import now_ms
from artifacts_server.core.auth import tokens
from artifacts_server.errors import Forbidden, InvalidInput, NotFound
from artifacts_server.web import refusals
from artifacts_server.web.pages.visit import N, Visit, page
from artifacts_server.web.rest import inputs
from artifacts_server.wire.tokens import CreateToken, ListTokens

routes = web.RouteTableDef()
LIFETIMES = {
    "3600": "1 hour",
    "86400": "1 day",
    "604800": "7 days",
    "2592000": "30 days",
    "31536000": "1 year",
}


async def _show(visit: Visit, status: int = 200, **told: Any) -> web.Response:
    selection, query, found = visit.grant.selection(visit.namespace), visit.query(ListTokens), None
    if visit.grant.has("admin"):
        found = await tokens.list_tokens(visit.catalog, selection, query)
    values = {"minted": None, "problem": "", "lifetimes": LIFETIMES, "now": now_ms(), **told}
    return await visit.show("tokens", status, query=query, found=found, **values)


@routes.get(N + "/_tokens")
@page
async def tokens_page(visit: Visit) -> web.Response:
    return await _show(visit)


@routes.post(N + "/_tokens")
@page
async def mint_token_page(visit: Visit) -> web.Response:
    form = visit.form
    fields = {
        "repo": form.get("repo", "").strip().removeprefix(f"{visit.namespace}/"),
        "scope": form.get("scope"),
        "ttl": int(form["ttl"]) if form.get("ttl") in LIFETIMES else None,
        "examples": form.get("examples", "").replace(",", " ").split(),
        "create": "create" in form,
    }
    try:
        request = inputs.validated(CreateToken, fields)
        minted = await tokens.mint(
            visit.catalog, visit.grant, await visit.services.keys.current(), visit.namespace, request
        )
    except (InvalidInput, NotFound, Forbidden) as refusal:
        return await _show(visit, refusals.status_of(refusal), problem=str(refusal))
    return await _show(visit, 201, minted=minted)


@routes.post(N + "/_tokens/{id}/revoke")
@page
async def revoke_token_page(visit: Visit) -> web.Response:
    await tokens.revoke(visit.catalog, visit.grant, visit.namespace, visit.request.match_info["id"])
    return visit.redirect(visit.namespace, "_tokens")
