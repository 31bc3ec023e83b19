"""The server process: start, serve until a signal, finish the requests in flight, stop."""

import asyncio
import gc
import logging
import os
import resource
import signal
import socket
from collections.abc import Callable
from contextlib import closing, suppress

from aiohttp import web
from aiohttp.http import HttpProcessingError

from artifacts_server.errors import CannotStart
from artifacts_server.logs import JsonLog
from artifacts_server.memory.service import Memory
from artifacts_server.repos.backend import Backend
from artifacts_server.repos.housekeeping import Housekeeping
from artifacts_server.repos.webhook_delivery import WebhookDelivery
from artifacts_server.settings import Settings
from artifacts_server.tasks import cancelled, logged_failure
from artifacts_server.web.app import create_app
from artifacts_server.web.in_flight import InFlight
from artifacts_server.web.observing import Observer

STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT)
BACKLOG = 2048
MOST_FILES = 65_536
# An idle connection outlasts the minute for which proxies usually keep theirs.
IDLE_STALLS = 2
# Lets a connection that was accepted just before a stop signal begin its request.
ACCEPTED_GRACE_SECONDS = 0.05


def serve(settings: Settings, announce: Callable[[int], None]) -> None:
    """`announce` is given the port once it is open."""
    log = JsonLog()
    logging.basicConfig(handlers=[log])
    _allow_many_files()
    logging.getLogger("aiohttp.server").addFilter(_is_not_about_malformed_http)
    try:
        backend = Backend(settings)
    except OSError as problem:
        raise CannotStart(f"cannot use the data folder {settings.data}: {problem.strerror}") from None
    with closing(log), closing(backend), _listen(settings) as listener:
        announce(listener.getsockname()[1])
        asyncio.run(_serve(backend, listener, log))


def _allow_many_files() -> None:
    """Each connection is one, and the usual soft limit is 1,024."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, MOST_FILES)), hard))


def _listen(settings: Settings) -> socket.socket:
    family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
    try:
        return socket.create_server((settings.host, settings.port), family=family, backlog=BACKLOG)
    except OSError as problem:
        cause = os.strerror(problem.errno) if problem.errno and problem.errno > 0 else "no such host"
        raise CannotStart(f"cannot listen on {settings.host} port {settings.port}: {cause}") from None


async def _serve(backend: Backend, listener: socket.socket, log: JsonLog) -> None:
    stopping = asyncio.Event()
    loop = asyncio.get_running_loop()
    for number in STOP_SIGNALS:
        loop.add_signal_handler(number, stopping.set)
    housekeeping = Housekeeping(backend)
    await housekeeping.find_unfinished_work()
    memory = Memory(backend)
    chores = [
        asyncio.create_task(work)
        for work in (housekeeping.run(), memory.run(), WebhookDelivery(backend).run())
    ]
    observer = Observer(backend, memory, log)
    in_flight = InFlight(backend.settings.max_requests, observer)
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
    for number in STOP_SIGNALS:
        # A second signal ends the process at once, which loses nothing that was acknowledged.
        loop.remove_signal_handler(number)
        signal.signal(number, signal.SIG_DFL)
    loop.remove_reader(listener)
    await asyncio.sleep(ACCEPTED_GRACE_SECONDS)
    await site.stop()
    backend.end_long_polls()
    await in_flight.finish(backend.settings.shutdown_seconds)
    await runner.cleanup()
    await cancelled(*chores)
    with logged_failure("updating the bare repos"):
        await housekeeping.finish()


def _is_not_about_malformed_http(record: logging.LogRecord) -> bool:
    """aiohttp would log the offending bytes, which may hold a token. The client has been told."""
    return not (
        record.exc_info and isinstance(record.exc_info[1], HttpProcessingError | web.RequestPayloadError)
    )
