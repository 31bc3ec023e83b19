"""The site at /ui: rendered on the server, with no script."""

from aiohttp import web

from artifacts_server.server.features.browsing import files, history, namespaces, tokens
from artifacts_server.server.features.examples import pages as examples
from artifacts_server.server.features.merges import pages as merges
from artifacts_server.server.features.runs import list_pages, pages
from artifacts_server.server.web import site


def routes() -> list[web.AbstractRouteDef]:
    modules = (site, examples, tokens, namespaces, pages, list_pages, merges, files, history)
    return [
        *(route for module in modules for route in module.routes),
        web.get("/ui/{rest:.*}", site.not_found),
    ]
