"""The server process: start, serve until a signal, finish the requests in flight, stop."""

import asyncio
import gc
import logging
import socket
from collections.abc import Callable
from contextlib import closing

from aiohttp import web

from artifacts_server.common.concurrency import cancelled, logged_failure
from artifacts_server.common.listening import BACKLOG, listen, stop_signal
from artifacts_server.common.logs import JsonLog
from artifacts_server.core.backend import Backend
from artifacts_server.core.events.delivery import WebhookDelivery
from artifacts_server.core.upkeep.housekeeping import Housekeeping
from artifacts_server.errors import CannotStart
from artifacts_server.memory.service import Memory
from artifacts_server.settings import Settings
from artifacts_server.web.app import create_app
from artifacts_server.web.in_flight import InFlight
from artifacts_server.web.observing import Observer

# An idle connection outlasts the minute for which proxies usually keep theirs.
IDLE_STALLS = 2
# Lets a connection that was accepted just before a stop signal begin its request.
ACCEPTED_GRACE_SECONDS = 0.05


def serve(settings: Settings, announce: Callable[[int], None]) -> None:
    """`announce` is given the port once it is open."""
    log = JsonLog()
    logging.basicConfig(handlers=[log])
    try:
        backend = Backend(settings)
    except OSError as problem:
        raise CannotStart(f"cannot use the data folder {settings.data}: {problem.strerror}") from None
    with closing(log), closing(backend), listen(settings.host, settings.port) as listener:
        announce(listener.getsockname()[1])
        asyncio.run(_serve(backend, listener, log))


async def _serve(backend: Backend, listener: socket.socket, log: JsonLog) -> None:
    stopping = stop_signal()
    housekeeping = Housekeeping(backend)
    await housekeeping.find_unfinished_work()
    memory = Memory(backend)
    chores = [
        asyncio.create_task(work)
        for work in (housekeeping.run(), memory.run(), WebhookDelivery(backend).run())
    ]
    observer = Observer(backend, log)
    in_flight = InFlight(backend, observer)
    runner = web.AppRunner(
        create_app(backend, memory, in_flight, observer),
        access_log=None,
        handler_cancellation=True,
        shutdown_timeout=1,
        keepalive_timeout=backend.settings.stall_seconds * IDLE_STALLS,
    )
    await runner.setup()
    site = web.SockSite(runner, listener, backlog=BACKLOG)
    await site.start()
    gc.freeze()  # What was imported never becomes garbage, so collections need not look at it.

    await stopping.wait()
    asyncio.get_running_loop().remove_reader(listener)
    await asyncio.sleep(ACCEPTED_GRACE_SECONDS)
    await site.stop()
    backend.end_long_polls()
    await in_flight.finish(backend.settings.shutdown_seconds)
    await runner.cleanup()
    await cancelled(*chores)
    with logged_failure("updating the bare repos"):
        await housekeeping.finish()
