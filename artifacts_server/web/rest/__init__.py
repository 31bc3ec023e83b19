"""The REST API: one tree of routes, under our own prefix and under Cloudflare's."""

from aiohttp import web

from artifacts_server.web.rest import examples, namespaces, repos, runs, tokens

PREFIXES = ("/v1", "/client/v4/accounts/{account}/artifacts")
ENDPOINTS = [
    endpoint for module in (runs, examples, repos, tokens, namespaces) for endpoint in module.api.endpoints
]


def routes() -> list[web.RouteDef]:
    return [
        web.route(each.method, prefix + each.path, each.handle) for prefix in PREFIXES for each in ENDPOINTS
    ]
