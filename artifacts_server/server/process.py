"""The server process: start, serve until a signal, finish the requests in flight, stop."""

import asyncio
import gc
import logging
import socket
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

from aiohttp import web

from artifacts_server.common import serving
from artifacts_server.common.concurrency import cancelled, logged_failure
from artifacts_server.common.serving import BACKLOG, JsonLog, listen, stop_signal
from artifacts_server.errors import CannotStart
from artifacts_server.server import wiring
from artifacts_server.server.features.events.feed import Feed
from artifacts_server.server.kernel.services import Services
from artifacts_server.server.kernel.settings import Settings
from artifacts_server.server.web.app import create_app
from artifacts_server.server.web.in_flight import InFlight
from artifacts_server.server.web.observing import Observer

# An idle connection outlasts the minute for which proxies usually keep theirs.
IDLE_STALLS = 2
# This lets a connection that was accepted just before a stop signal begin its request.
ACCEPTED_GRACE_SECONDS = 0.05
# These mostly wait for the disk, and a few slow syncs must not take them all.
DISK_THREADS = 32
YOUNG_OBJECTS = 20_000


def serve(settings: Settings, announce: Callable[[int], None]) -> None:
    """Runs the server until a stop signal. `announce` is given the port once it is open."""
    serving.return_freed_memory()
    # sqlite-utils loads pandas wherever that is installed, which takes 45 MB and serves nothing here.
    sys.modules.setdefault("pandas", None)  # type: ignore[arg-type]
    log = JsonLog()
    logging.basicConfig(handlers=[log])
    with closing(log), ExitStack() as opened:
        try:
            services = wiring.build(settings, opened)
        except OSError as problem:
            raise CannotStart(f"cannot use the data folder {settings.data}: {problem.strerror}") from None
        with listen(settings.host, settings.port) as listener:
            announce(listener.getsockname()[1])
            asyncio.run(_serve(services, listener, log))


async def _serve(services: Services, listener: socket.socket, log: JsonLog) -> None:
    stopping, settings, housekeeping = stop_signal(), services.settings, services.housekeeping
    asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(DISK_THREADS, "disk"))
    await housekeeping.prepare()
    chores = asyncio.create_task(wiring.work_in_background(services))
    observer = Observer(services, log)
    in_flight = InFlight(services, observer)
    runner = web.AppRunner(
        create_app(services, in_flight, observer),
        access_log=None,
        handler_cancellation=True,
        shutdown_timeout=1,
        keepalive_timeout=settings.stall_seconds * IDLE_STALLS,
    )
    await runner.setup()
    site = web.SockSite(runner, listener, backlog=BACKLOG)
    await site.start()
    # Both spare the garbage collector, which otherwise takes a good part of each run's time.
    gc.freeze()
    gc.set_threshold(YOUNG_OBJECTS)
    sys.setswitchinterval(serving.SWITCH_SECONDS)

    await stopping.wait()
    asyncio.get_running_loop().remove_reader(listener)
    await asyncio.sleep(ACCEPTED_GRACE_SECONDS)
    await site.stop()
    services[Feed].end_long_polls()
    await in_flight.finish(settings.shutdown_seconds)
    await runner.cleanup()
    await cancelled(chores)
    with logged_failure("updating the bare repos"):
        await housekeeping.finish()
