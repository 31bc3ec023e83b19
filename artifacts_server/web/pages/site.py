"""Signing in and out, and the files that every page needs."""

import re

from aiohttp import hdrs, web

from artifacts_server.common.clock import now_ms
from artifacts_server.common.concurrency import in_thread
from artifacts_server.errors import NotFound
from artifacts_server.web import refusals
from artifacts_server.web.caller import SERVICES, TOKEN_ID, base_url
from artifacts_server.web.pages import rendering, styles
from artifacts_server.web.pages.visit import COOKIE, Visit, page, read_form

routes = web.RouteTableDef()
_OWN_PAGE = re.compile(r"\w[\w.%-]*(/\w[\w.%-]*)*(\?[!-~]*)?", re.ASCII)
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
        body=await in_thread(styles.sheet), content_type="text/css", charset="utf-8", headers=_KEPT
    )


@routes.get("/ui/_icon.svg")
async def icon(_: web.Request) -> web.Response:
    return web.Response(body=_ICON, content_type="image/svg+xml", headers=_KEPT)


@routes.get("/ui/_sign-in")
async def sign_in_page(request: web.Request) -> web.Response:
    return await _sign_in_form(request)


async def _sign_in_form(request: web.Request, problem: str = "", status: int = 200) -> web.Response:
    values = {"visit": None, "ns": None, "name": None, "next": request.query.get("next"), "problem": problem}
    return await rendering.render(request, "sign_in", status, **values)


@routes.post("/ui/_sign-in")
async def sign_in(request: web.Request) -> web.Response:
    services = request.app[SERVICES]
    try:
        grant = await services.authenticator.authenticate((await read_form(request)).get("token", "").strip())
        session = await services.sessions.begin(grant)
    except Exception as failure:
        refusal = refusals.as_refusal(failure)
        return await _sign_in_form(request, str(refusal), refusals.status_of(refusal))
    request[TOKEN_ID], wanted = grant.token_id, request.query.get("next", "")
    response = rendering.redirect(f"./{wanted if _OWN_PAGE.fullmatch(wanted) else ''}")
    _set_cookie(request, response, session.text, (session.expires_at - now_ms()) // 1000)
    return response


@routes.post("/ui/_sign-out")
@page
async def sign_out(visit: Visit) -> web.Response:
    await visit.services.sessions.end(visit.request.cookies[COOKIE])
    _set_cookie(visit.request, response := visit.redirect("_sign-in"), "", 0)
    return response


def _set_cookie(request: web.Request, response: web.Response, value: str, seconds: int) -> None:
    """With no path, the browser keeps it to the site's own folder, wherever a proxy has put that."""
    is_secure = request.headers.get(hdrs.ORIGIN, base_url(request)).startswith("https:")
    response.set_cookie(
        COOKIE, value, max_age=seconds, path="", httponly=True, samesite="Lax", secure=is_secure
    )


@page
async def not_found(visit: Visit) -> web.Response:
    if (path := visit.request.rel_url.raw_path).endswith("/"):
        return rendering.redirect(rendering.link(visit.request) + path.removeprefix("/ui/").strip("/"))
    raise NotFound("There is no such page")
