from aiohttp import web

from artifacts_server.memory.service import Memory
from artifacts_server.repos.backend import Backend
from artifacts_server.web import git_routes, rest
from artifacts_server.web.caller import BACKEND, MEMORY
from artifacts_server.web.in_flight import InFlight


async def health(_: web.Request) -> web.Response:
    return web.json_response({"status": "ok"})


def create_app(backend: Backend, memory: Memory, in_flight: InFlight) -> web.Application:
    app = web.Application(middlewares=[in_flight.track])
    app[BACKEND] = backend
    app[MEMORY] = memory
    app.router.add_get("/healthz", health)
    app.add_routes(git_routes.routes)
    app.add_routes(rest.routes())
    return app
