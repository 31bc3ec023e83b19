"""The pages that list, mint and revoke tokens."""

from contextlib import suppress
from typing import Any

import jwt
from aiohttp import web
from pydantic import Field

from artifacts_server.common.clock import now_ms
from artifacts_server.errors import Conflict, Forbidden, InvalidInput, NotFound
from artifacts_server.server.features.tokens import revocation
from artifacts_server.server.kernel.auth import tokens
from artifacts_server.server.kernel.catalog import repos
from artifacts_server.server.kernel.catalog.repos import Selection
from artifacts_server.server.kernel.catalog.tokens import Token
from artifacts_server.server.kernel.web import inputs, refusals
from artifacts_server.server.kernel.web.visit import N, Visit, page
from artifacts_server.wire.base import NO_NUL
from artifacts_server.wire.tokens import TOKEN_PREFIX, CreateToken, ListTokens

routes = web.RouteTableDef()
REPOS_TRIED = 100
LIFETIMES = {
    "3600": "1 hour",
    "86400": "1 day",
    "604800": "7 days",
    "2592000": "30 days",
    "31536000": "1 year",
}


class _Listed(ListTokens):
    search: str = Field("", max_length=256, pattern=NO_NUL)


async def _show(visit: Visit, status: int = 200, **extra: Any) -> web.Response:
    selection, query = visit.grant.selection(visit.namespace), visit.query(_Listed)
    values = {"found": None, "minted": None, "problem": "", "lifetimes": LIFETIMES, "now": now_ms(), **extra}
    if visit.grant.has("admin"):
        values["found"] = await tokens.list_tokens(
            visit.catalog, selection, query, visit.unqualified(query.search)
        )
        values["blank_form"] = await visit.services.token_forms.blank(visit.grant)
    if hint := await visit.hint_if_namespace_is_unknown():
        visit.tell(f"{hint}. You can mint a token for it, and that token's first write creates it.")
    return await visit.show("tokens", status, query=query, **values)


@routes.get(N + "/_tokens")
@page
async def tokens_page(visit: Visit) -> web.Response:
    typed = visit.request.query.get("search", "")
    if (search := _without_secret(visit, typed)) != typed:
        return visit.redirect(visit.namespace, "_tokens", search=search, state="all")
    return await _show(visit)


@routes.post(N + "/_tokens/search")
@page
async def search_tokens_page(visit: Visit) -> web.Response:
    """Takes a search as a form, so that a pasted token never gets into an address."""
    search = _without_secret(visit, typed := visit.text("search"))
    state = visit.form.get("state") if search == typed else "all"
    return visit.redirect(visit.namespace, "_tokens", search=search[:1000], state=state)


def _without_secret(visit: Visit, typed: str) -> str:
    """Replaces a token with its id, and redacts any other secret."""
    with suppress(jwt.PyJWTError, RecursionError):
        encoded = typed.partition(TOKEN_PREFIX)[2].partition("?")[0].strip()
        return str(jwt.decode(encoded, options={"verify_signature": False}).get("jti", ""))
    return visit.services.redactor.text(typed)


@routes.post(N + "/_tokens")
@page
async def mint_token_page(visit: Visit) -> web.Response:
    form, forms = visit.form, visit.services.token_forms
    repo = form.get("repo", "").strip().removeprefix(f"{visit.namespace}/")
    # A pattern lets its token create any repo that fits, unless a quota says otherwise.
    must_not_create = repo.endswith("*") and form.get("scope") != "read" and "create" not in form
    fields = {
        "repo": repo,
        "scope": form.get("scope"),
        "ttl": int(form["ttl"]) if form.get("ttl") in LIFETIMES else None,
        "examples": form.get("examples", "").replace(",", " ").split(),
        "label": form.get("label", "").strip() or None,
        "create": "create" in form,
        "max_repos": 0 if must_not_create else None,
    }
    try:
        request = inputs.validated(CreateToken, fields)
        draft = form.get("draft") or await forms.blank(visit.grant)
        minted = await forms.mint(visit.grant, visit.namespace, request, draft)
    except (InvalidInput, NotFound, Forbidden, Conflict) as refusal:
        advice = ". Tick the box if the token is to create it" if isinstance(refusal, NotFound) else ""
        return await _show(visit, refusals.status_of(refusal), problem=f"{refusal}{advice}")
    shortfalls, repo_name = [*tokens.shortfalls(minted.token, request)], await _repo_for(visit, minted.token)
    return await _show(visit, 201, minted=minted, shortfalls=shortfalls, repo_name=repo_name)


async def _repo_for(visit: Visit, token: Token) -> str | None:
    """Names a repo in which a new token can record a run, if there is one or it may create one."""
    if tokens.lowest(token.limits)["max_repos"] != 0:
        return "agent-ada" if token.pattern == "*" else token.pattern.replace("*", "ada")
    selection = Selection(token.namespace, token.pattern, token.repo_id)
    covered = await visit.catalog.read(lambda tx: repos.after(tx, selection, "", REPOS_TRIED))
    return next((each.name for each in covered if not each.read_only), None)


@routes.get(N + "/_tokens/{id}/revoke")
@page
async def confirm_revocation_page(visit: Visit) -> web.Response:
    token = await tokens.read(visit.catalog, visit.grant, visit.namespace, visit.request.match_info["id"])
    made, now = await revocation.offspring(visit.catalog, token), now_ms()
    alive = (
        sum(each.state(now) == "active" for each in made.tokens) + len(made.webhooks) + len(made.upstreams)
    )
    return await visit.show("revoke", token=token, alive=alive, now=now)


@routes.post(N + "/_tokens/{id}/revoke")
@page
async def revoke_token_page(visit: Visit) -> web.Response:
    """Revokes a token, and ends on the same token's page, so that a second click can do no more."""
    where = (visit.catalog, visit.grant, visit.namespace, token_id := visit.request.match_info["id"])
    with suppress(NotFound):  # It is revoked already, or the next page says that there is none.
        await (
            revocation.revoke_with_descendants(*where)
            if "descendants" in visit.form
            else tokens.revoke(*where)
        )
    return visit.redirect(visit.namespace, "_tokens", token_id, "revoke", **visit.given())
