"""The REST API: one tree of routes, under our own prefix and under Cloudflare's."""

from aiohttp import web

from artifacts_server.server.web import link_routes
from artifacts_server.server.web.rest import account, content, namespaces, repos, writes
from artifacts_server.server.wiring import FEATURES

PREFIXES = ("/v1", account.PREFIX + "/accounts/{account}/artifacts")
_APIS = [
    *(feature.api for feature in FEATURES),
    *(module.api for module in (repos, content, writes, link_routes, namespaces)),
]
ENDPOINTS = [endpoint for api in _APIS for endpoint in api.endpoints]


def routes() -> list[web.RouteDef]:
    mounted = [(prefix, each) for prefix in PREFIXES for each in ENDPOINTS]
    mounted += [(account.PREFIX, each) for each in account.api.endpoints]
    return [web.route(each.method, prefix + each.path, each.named_handler()) for prefix, each in mounted]
