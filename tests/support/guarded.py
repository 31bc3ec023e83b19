"""The `artifacts` command, made to fail on any call that blocks the event loop."""

from aiohttp import web
from blockbuster import BlockBuster

from artifacts_server.cli import main
from artifacts_server.server import process
from artifacts_server.server.web.app import create_app


def _with_a_route_that_runs_the_jobs(services, *more):
    async def run_jobs(_):
        await services.jobs.run_until_idle()
        return web.Response()

    app = create_app(services, *more)
    app.router.add_post("/test/run-jobs", run_jobs)
    return app


def guard():
    process.create_app = _with_a_route_that_runs_the_jobs
    buster = BlockBuster()
    for call in ("os.stat", "os.read", "io.BufferedReader.read", "io.TextIOWrapper.read", "os.listdir"):
        # Logging a traceback reads source files, and must not hide the failure that it reports.
        buster.functions[call].can_block_in("logging/__init__.py", "formatException")
    buster.activate()


if __name__ == "__main__":
    guard()
    main()
