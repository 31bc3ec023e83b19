"""Signing in and out, and the files that every page needs."""

import re

from aiohttp import hdrs, web

from artifacts_server.common import defaults
from artifacts_server.common.clock import now_ms
from artifacts_server.common.concurrency import in_thread
from artifacts_server.errors import NotFound
from artifacts_server.server.kernel.web import refusals, rendering
from artifacts_server.server.kernel.web.caller import SERVICES, STATE, base_url
from artifacts_server.server.kernel.web.visit import Visit, page, read_form

routes = web.RouteTableDef()
# A `next` address that does not match this stays below the site's own folder.
_LEADS_AWAY = re.compile(r"^/|[^!-~]|^[^?]*\\|^([^?]*/)?(\.|%2e){2}([/?#]|$)", re.IGNORECASE)
_ENDINGS = {
    "signed_out": "You have signed out.",
    "revoked": "Your sign-in has ended, because its token was revoked.",
    "expired": "Your sign-in has ended. It has expired, or its token has, or you signed out in another tab.",
}
_ICON = (
    b'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 16 16" fill="#d9620f">'
    b'<path d="M7 3h2v10H7z"/><circle cx="8" cy="3" r="3"/><circle cx="8" cy="13" r="3"/></svg>'
)
_KEPT = {**rendering.HEADERS, hdrs.CACHE_CONTROL: "max-age=31536000"}


@routes.get("/")
@routes.get("/ui")
async def enter_site(_: web.Request) -> web.Response:
    return rendering.redirect("ui/")


@routes.get("/ui/_site.css")
async def style_sheet(_: web.Request) -> web.Response:
    return web.Response(
        body=await in_thread(rendering.style_sheet), content_type="text/css", charset="utf-8", headers=_KEPT
    )


@routes.get("/ui/_icon.svg")
async def icon(_: web.Request) -> web.Response:
    return web.Response(body=_ICON, content_type="image/svg+xml", headers=_KEPT)


@routes.get("/ui/_sign-in")
async def sign_in_page(request: web.Request) -> web.Response:
    return await _sign_in_form(request)


async def _sign_in_form(request: web.Request, problem: str = "", status: int = 200) -> web.Response:
    notice = _ENDINGS.get(request.query.get("why", ""), "")
    notice += " The form that you sent was not carried out." if "unsent" in request.query else ""
    values = {"visit": None, "ns": None, "name": None, "notice": notice, "problem": problem}
    values["url"] = base_url(request) if base_url(request) != defaults.DEFAULT_URL else None
    is_at_its_address = request.path.endswith("/_sign-in")
    return await rendering.render(request, "sign_in", status, is_at_its_address=is_at_its_address, **values)


@routes.post("/ui/_sign-in")
async def sign_in(request: web.Request) -> web.Response:
    services = request.app[SERVICES]
    try:
        grant = await services.authenticator.authenticate((await read_form(request)).get("token", "").strip())
        session = await services.sessions.begin(grant)
        await _end_sign_in(request)
    except Exception as failure:
        refusal = refusals.as_refusal(failure)
        return await _sign_in_form(request, str(refusal), refusals.status_of(refusal))
    request[STATE].token_id, wanted = grant.token_id, request.query.get("next", "")
    response = rendering.redirect(f"./{'' if _LEADS_AWAY.search(wanted) else wanted}")
    await _set_cookie(request, response, session.text, (session.expires_at - now_ms()) // 1000)
    return response


@routes.post("/ui/_sign-out")
async def sign_out(request: web.Request) -> web.Response:
    """Ends the sign-in. It needs no form key, since an older tab's page has that of an earlier sign-in."""
    try:
        await read_form(request)
        await _end_sign_in(request)
    except Exception as failure:
        refusal = refusals.as_refusal(failure)
        return await _sign_in_form(
            request, f"You are still signed in: {refusal}", refusals.status_of(refusal)
        )
    await _set_cookie(request, response := rendering.redirect("_sign-in?why=signed_out"), "", 0)
    return response


async def _end_sign_in(request: web.Request) -> None:
    sessions = request.app[SERVICES].sessions
    if await sessions.grant_of(cookie := request.cookies.get(await sessions.cookie_name(), "")):
        await sessions.end(cookie)


async def _set_cookie(request: web.Request, response: web.Response, value: str, seconds: int) -> None:
    """Sets the sign-in's cookie.

    With no path, it stays in the site's folder, wherever a proxy has put that.
    """
    is_secure = request.headers.get(hdrs.ORIGIN, base_url(request)).startswith("https:")
    name = await request.app[SERVICES].sessions.cookie_name()
    response.set_cookie(
        name, value, max_age=seconds, path="", httponly=True, samesite="Lax", secure=is_secure
    )


@page
async def not_found(visit: Visit) -> web.Response:
    if (path := visit.request.rel_url.raw_path).endswith("/"):
        query = visit.request.rel_url.raw_query_string
        without_slash = path.removeprefix("/ui/").strip("/") + (query and f"?{query}")
        return rendering.redirect(rendering.link(visit.request) + without_slash)
    raise NotFound("There is no such page")
