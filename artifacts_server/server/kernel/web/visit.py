"""A signed-in request for a page: its cookie, its form, and what every template is given."""

import hmac
from collections.abc import Awaitable, Callable, Mapping
from functools import wraps
from typing import Any, TypeVar
from urllib.parse import parse_qsl, urlsplit

from aiohttp import hdrs, web
from pydantic import BaseModel

from artifacts_server.common import defaults
from artifacts_server.errors import Forbidden, InvalidInput, NotFound
from artifacts_server.server.kernel.auth import tokens
from artifacts_server.server.kernel.auth.grants import Grant
from artifacts_server.server.kernel.repos import namespaces
from artifacts_server.server.kernel.web import inputs, refusals, rendering
from artifacts_server.server.kernel.web.caller import SERVICES, Call, base_url
from artifacts_server.server.kernel.web.streams import RequestBody
from artifacts_server.wire.base import PageNumber, Query
from artifacts_server.wire.tokens import ListTokens

Model = TypeVar("Model", bound=BaseModel)
Handler = Callable[[web.Request], Awaitable[web.StreamResponse]]

N = "/ui/{namespace}"
R = N + "/{repo}"
MAX_FORM_BYTES = 256 << 10


class Paged(Query):
    page: PageNumber = 1


class Visit(Call):
    def __init__(self, request: web.Request, grant: Grant, cookie: str) -> None:
        super().__init__(request, grant)
        # Only a page of ours can show it, since only this server can read the cookie.
        self.form_key = hmac.new(cookie.encode(), b"form", "sha256").hexdigest()
        self.base_url = base_url(request)
        self.form: Mapping[str, str] = {}

    @property
    def exports(self) -> str:
        """The lines that point `artifacts` at this server. Only the admin is told of its data folder."""
        data = defaults.DEFAULT_DATA if self.grant.namespace else self.settings.data
        return "".join(f"{line}\n" for line in defaults.exports(self.base_url, data))

    def query(self, model: type[Model], **fixed: Any) -> Model:
        """Validates the query string as `model`. A field that was left empty counts as not given."""
        given = [(name, value) for name, value in self.request.query.items() if value]
        return inputs.validated(model, inputs.query_fields(model, given) | fixed)

    def given(self, *without: str) -> dict[str, list[str]]:
        """Gives the query as it was typed, to be kept in a link."""
        query = self.request.query
        kept = {name: [*filter(None, query.getall(name))] for name in query if name not in without}
        return {name: values for name, values in kept.items() if values}

    def text(self, name: str) -> str:
        """Reads a form's field, with LF for each CRLF that a browser sends."""
        return self.form.get(name, "").replace("\r\n", "\n")

    def unqualified(self, search: str) -> str:
        """Takes this namespace's name off a search for `NAMESPACE/NAME`."""
        namespace, slash, rest = search.strip().partition("/")
        return rest if slash and namespace.lower() == self.namespace.lower() else search.strip()

    def redirect(self, /, *parts: str, **query: object) -> web.Response:
        return rendering.redirect(rendering.link(self.request, *parts, **query))

    async def require_namespace(self) -> None:
        """Refuses an unknown or forbidden namespace. A token's own may still await its first write."""
        self.grant.require_namespace(self.namespace)
        if hint := await self.hint_if_namespace_is_unknown():
            raise NotFound(hint)

    async def hint_if_namespace_is_unknown(self) -> str | None:
        hint = await namespaces.hint_if_missing(self.catalog, self.grant, self.namespace)
        if not hint or self.grant.namespace:
            return None
        active = await tokens.list_tokens(
            self.catalog, self.grant.selection(self.namespace), ListTokens(per_page=1)
        )
        return None if active.total else hint

    async def show(self, template: str, status: int = 200, /, **values: Any) -> web.Response:
        place = self.request.match_info
        common = {"ns": place.get("namespace"), "name": place.get("repo")}
        return await rendering.render(self.request, template, status, visit=self, **common | values)


async def read_form(request: web.Request) -> dict[str, str]:
    """Reads a posted form, and refuses it if the browser says that another site sent it."""
    site, origin = request.headers.get("Sec-Fetch-Site"), request.headers.get(hdrs.ORIGIN)
    ours = (request.host, urlsplit(base_url(request)).netloc)
    if site not in ("same-origin", "none") and (site or (origin and origin.partition("://")[2] not in ours)):
        raise Forbidden("That form was sent from another site")
    body = await RequestBody(request).read_all(MAX_FORM_BYTES, "the form")
    try:
        return dict(parse_qsl(body.decode(), max_num_fields=32))
    except ValueError:
        raise InvalidInput("That is not a form of this site") from None


async def _to_sign_in(request: web.Request, cookie: str) -> web.Response:
    # A browser drops a cookie that has expired, and then only the page that it comes from tells of a sign-in.
    came_from = request.headers.get(hdrs.REFERER, "").partition("://")[2].partition("?")[0]
    was_inside = (
        came_from.startswith(f"{request.host}/") and "/ui/" in came_from and "/_sign-in" not in came_from
    )
    why = await request.app[SERVICES].sessions.why_ended(cookie) if cookie or was_inside else None
    is_form = request.method == hdrs.METH_POST
    wanted = None if is_form else request.raw_path.removeprefix("/ui/")
    return rendering.redirect(rendering.link(request, "_sign-in", next=wanted, why=why, unsent=is_form))


def page(handler: Callable[[Visit], Awaitable[web.StreamResponse]]) -> Handler:
    """Wraps a page's handler: it requires a sign-in, checks a form, and shows a failure as a page."""

    @wraps(handler)
    async def handle(request: web.Request) -> web.StreamResponse:
        sessions, visit = request.app[SERVICES].sessions, None
        try:
            # The form is read first, so that one that is held back cannot outlast its sign-in.
            form = await read_form(request) if request.method == hdrs.METH_POST else None
            cookie = request.cookies.get(await sessions.cookie_name(), "")
            if not (grant := await sessions.grant_of(cookie)):
                return await _to_sign_in(request, cookie)
            visit = Visit(request, grant, cookie)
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
