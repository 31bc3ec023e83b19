"""A signed-in request for a page: its cookie, its form, and what every template is given."""

import hmac
from collections.abc import Awaitable, Callable, Mapping
from functools import wraps
from typing import Any, TypeVar
from urllib.parse import parse_qsl, urlsplit

from aiohttp import hdrs, web
from pydantic import BaseModel

from artifacts_server.core.auth.grants import Grant
from artifacts_server.errors import Forbidden, InvalidInput
from artifacts_server.web import refusals
from artifacts_server.web.caller import SERVICES, Call, base_url
from artifacts_server.web.pages import rendering
from artifacts_server.web.rest import inputs
from artifacts_server.web.streams import RequestBody

Model = TypeVar("Model", bound=BaseModel)
Handler = Callable[[web.Request], Awaitable[web.StreamResponse]]

N = "/ui/{namespace}"
R = N + "/{repo}"
COOKIE = "artifacts_session"
MAX_FORM_BYTES = 64 << 10


class Visit(Call):
    def __init__(self, request: web.Request, grant: Grant) -> None:
        super().__init__(request, grant)
        # Only a page of ours can show it, since only this server can read the cookie.
        self.form_key = hmac.new(request.cookies[COOKIE].encode(), b"form", "sha256").hexdigest()
        self.form: Mapping[str, str] = {}

    def query(self, model: type[Model], **fixed: Any) -> Model:
        """A field that was left blank is not given."""
        given = [(name, value) for name, value in self.request.query.items() if value.strip()]
        return inputs.validated(model, inputs.query_fields(model, given) | fixed)

    def redirect(self, *parts: str) -> web.Response:
        return rendering.redirect(rendering.link(self.request, *parts))

    async def show(self, template: str, status: int = 200, /, **values: Any) -> web.Response:
        place = self.request.match_info
        common = {"ns": place.get("namespace"), "name": place.get("repo")}
        return await rendering.render(self.request, template, status, visit=self, **common | values)


async def read_form(request: web.Request) -> dict[str, str]:
    """Refused when the browser says that another site sent it."""
    site, origin = request.headers.get("Sec-Fetch-Site"), request.headers.get(hdrs.ORIGIN)
    ours = (request.host, urlsplit(base_url(request)).netloc)
    if site not in ("same-origin", "none") and (site or (origin and origin.partition("://")[2] not in ours)):
        raise Forbidden("That form was sent from another site")
    body = await RequestBody(request).read_all(MAX_FORM_BYTES, "the form")
    try:
        return dict(parse_qsl(body.decode(), max_num_fields=32))
    except ValueError:
        raise InvalidInput("That is not a form of this site") from None


def page(handler: Callable[[Visit], Awaitable[web.StreamResponse]]) -> Handler:
    @wraps(handler)
    async def handle(request: web.Request) -> web.StreamResponse:
        cookie, visit = request.cookies.get(COOKIE, ""), None
        try:
            # The form comes first, or one that is held back would outlast its session.
            form = await read_form(request) if request.method == hdrs.METH_POST else None
            if not (grant := await request.app[SERVICES].sessions.grant_of(cookie)):
                wanted = request.raw_path.removeprefix("/ui/") if request.method == hdrs.METH_GET else None
                return rendering.redirect(rendering.link(request, "_sign-in", next=wanted))
            visit = Visit(request, grant)
            if form is not None:
                visit.form = form
                if not hmac.compare_digest(visit.form.get("form_key", "").encode(), visit.form_key.encode()):
                    raise Forbidden(
                        "That form is out of date, or comes from another site: load its page again"
                    )
            return await handler(visit)
        except Exception as failure:
            refusal = refusals.as_refusal(failure)
            status = refusals.status_of(refusal)
            values = {"visit": visit, "ns": None, "name": None, "problem": str(refusal), "status": status}
            return await rendering.render(request, "problem", status, **values)

    return handle
