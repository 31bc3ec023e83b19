"""The aiohttp application: its health checks, and the mounting of all routes."""

from aiohttp import web

from artifacts_server.common.concurrency import in_thread
from artifacts_server.server.kernel.services import Services
from artifacts_server.server.kernel.storage.work_folder import FULL
from artifacts_server.server.kernel.web.caller import SERVICES
from artifacts_server.server.web import git_routes, link_routes, rest, site
from artifacts_server.server.web.in_flight import InFlight
from artifacts_server.server.web.observing import Observer
from artifacts_server.server.web.rest import openapi
from artifacts_server.server.wiring import FEATURES

_IN_FLIGHT = web.AppKey("in_flight", InFlight)


async def health(_: web.Request) -> web.Response:
    return web.json_response({"status": "ok"})


async def readiness(request: web.Request) -> web.Response:
    """Answers a load balancer. Unlike `health`, it fails when restarting this server would not help."""
    services = request.app[SERVICES]
    outage = FULL if await services.housekeeping.room.is_disk_full() else services.storage.health.outage
    if cause := "the server is stopping" if request.app[_IN_FLIGHT].is_stopping else outage:
        return web.json_response({"status": "unavailable", "cause": cause}, status=503)
    return web.json_response({"status": "ok"})


async def describe_api(request: web.Request) -> web.Response:
    body = await in_thread(openapi.document, request.app[SERVICES].settings.public_url)
    return web.Response(body=body, content_type="application/json")


def create_app(services: Services, in_flight: InFlight, observer: Observer) -> web.Application:
    app = web.Application(middlewares=[in_flight.track])
    app[SERVICES], app[_IN_FLIGHT] = services, in_flight
    app.router.add_get("/healthz", health)
    app.router.add_get("/readyz", readiness)
    app.router.add_get("/openapi.json", describe_api)
    app.router.add_get("/metrics", observer.metrics)
    app.add_routes(git_routes.routes)
    app.add_routes(rest.routes())
    app.add_routes(link_routes.routes)
    # No namespace or repo starts with "_", so the site's own pages do, and come first.
    pages = [*site.routes, *(route for feature in FEATURES for route in feature.routes)]
    app.add_routes(sorted(pages, key=lambda route: "/_" not in getattr(route, "path", "")))
    app.router.add_get("/ui/{rest:.*}", site.not_found)
    return app
