"""The site at /ui: rendered on the server, with no script."""

from aiohttp import web

from artifacts_server.web.pages import (
    examples,
    files,
    history,
    merges,
    namespaces,
    run_lists,
    runs,
    site,
    tokens,
)


def routes() -> list[web.AbstractRouteDef]:
    """No namespace or repo starts with "_", so the site's own pages do, and come first."""
    modules = (site, examples, tokens, namespaces, runs, run_lists, merges, files, history)
    return [
        *(route for module in modules for route in module.routes),
        web.get("/ui/{rest:.*}", site.not_found),
    ]
