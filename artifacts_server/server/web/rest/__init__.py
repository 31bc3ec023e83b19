"""The REST API: one tree of routes, under our own prefix and under Cloudflare's."""

from aiohttp import web

from artifacts_server.server.features.events import routes as events
from artifacts_server.server.features.events import routes as webhooks
from artifacts_server.server.features.examples import routes as examples
from artifacts_server.server.features.lfs import routes as lfs
from artifacts_server.server.features.runs import routes as runs
from artifacts_server.server.features.upstreams import routes as upstreams
from artifacts_server.server.web.rest import (
    account,
    commits,
    content,
    issuers,
    links,
    namespaces,
    refs,
    repos,
    tokens,
)

PREFIXES = ("/v1", account.PREFIX + "/accounts/{account}/artifacts")
# Routes are tried in this order, so the busiest come first.
ENDPOINTS = [
    endpoint
    for module in (
        runs,
        repos,
        examples,
        content,
        commits,
        lfs,
        links,
        refs,
        issuers,
        tokens,
        upstreams,
        events,
        webhooks,
        namespaces,
    )
    for endpoint in module.api.endpoints
]


def routes() -> list[web.RouteDef]:
    mounted = [(prefix, each) for prefix in PREFIXES for each in ENDPOINTS]
    mounted += [(account.PREFIX, each) for each in account.api.endpoints]
    return [web.route(each.method, prefix + each.path, each.named_handler()) for prefix, each in mounted]
