"""The routes that purge and trim."""

from artifacts_server.server.features.forgetting.forgetting import Forgetting
from artifacts_server.server.features.forgetting.rewrite import Rewrites
from artifacts_server.server.kernel.web.caller import Call
from artifacts_server.server.kernel.web.endpoint import Api, N, R
from artifacts_server.wire.rewrites import (
    Allowed,
    AllowText,
    NamespacePurge,
    Purge,
    PurgeNamespace,
    Rewrite,
    Trim,
)

api = Api()


@api.route("POST", R + "/purge")
async def purge_repo(call: Call, body: Purge) -> Rewrite:
    """Removes a text or runs from history, and needs `admin`.

    Without `confirm`, it only says what would go.
    """
    return await call.services[Rewrites].rewrite(call.address, body)


@api.route("POST", R + "/trim")
async def trim_repo(call: Call, body: Trim) -> Rewrite:
    """Removes all but the newest runs, and needs `admin`. Without `confirm`, it only says what would go."""
    return await call.services[Rewrites].rewrite(call.address, body)


@api.route("POST", N + "/purge")
async def purge_namespace(call: Call, body: PurgeNamespace) -> NamespacePurge:
    """Purges the token's repos, and needs `admin`. Without `confirm`, it only says what would go."""
    return await call.services[Forgetting].purge(call.grant, call.namespace, body)


@api.route("POST", N + "/purge/allow")
async def allow_text(call: Call, body: AllowText) -> Allowed:
    """Lets a purged text be stored again, and needs `admin`."""
    return await call.services[Forgetting].allow(call.grant, call.namespace, body)
