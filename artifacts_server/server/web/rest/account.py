"""What `cf` and `wrangler` ask Cloudflare before their real request, when they have no account id."""

from typing import Any

from artifacts_server.server.kernel.web.caller import Call
from artifacts_server.server.kernel.web.endpoint import Api
from artifacts_server.wire.base import Page

PREFIX = "/client/v4"

_ACCOUNT = {"id": "0" * 32, "name": "artifacts-server"}

api = Api()


def _only(call: Call, item: dict[str, Any]) -> Page[dict[str, Any]]:
    is_first = call.request.query.get("page", "1") == "1"
    return Page([item] if is_first else [], per_page=1, page=1 if is_first else 2, total=1)


@api.route("GET", "/accounts")
async def list_accounts(call: Call) -> Page[dict[str, Any]]:
    return _only(call, _ACCOUNT)


@api.route("GET", "/memberships")
async def list_memberships(call: Call) -> Page[dict[str, Any]]:
    return _only(call, {"id": call.grant.token_id, "status": "accepted", "account": _ACCOUNT, "roles": []})


@api.route("GET", "/user/tokens/verify")
async def verify_token(call: Call) -> dict[str, str]:
    return {"id": call.grant.token_id, "status": "active"}
