"""What both servers do before their first request."""

import asyncio
import logging
import os
import resource
import signal
import socket
from contextlib import suppress

from aiohttp import web
from aiohttp.http import HttpProcessingError

from artifacts_server.errors import CannotStart

BACKLOG = 2048
MOST_FILES = 65_536
_STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT)


def listen(host: str, port: int) -> socket.socket:
    logging.getLogger("aiohttp.server").addFilter(_is_not_about_malformed_http)
    _allow_many_files()
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family, backlog=BACKLOG)
    except OSError as problem:
        cause = os.strerror(problem.errno) if problem.errno and problem.errno > 0 else "no such host"
        raise CannotStart(f"cannot listen on {host} port {port}: {cause}") from None


def stop_signal() -> asyncio.Event:
    """Set by the first SIGTERM or Ctrl-C. A second ends the process, which loses nothing acknowledged."""
    loop, stopping = asyncio.get_running_loop(), asyncio.Event()

    def stop() -> None:
        stopping.set()
        for number in _STOP_SIGNALS:
            loop.remove_signal_handler(number)
            signal.signal(number, signal.SIG_DFL)

    for number in _STOP_SIGNALS:
        loop.add_signal_handler(number, stop)
    return stopping


def url_of(host: str, port: int) -> str:
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def _allow_many_files() -> None:
    """Each connection is one, and the usual soft limit is 1,024."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, MOST_FILES)), hard))


def _is_not_about_malformed_http(record: logging.LogRecord) -> bool:
    """aiohttp would log the offending bytes, which may hold a token. The client has been told."""
    return not (
        record.exc_info and isinstance(record.exc_info[1], HttpProcessingError | web.RequestPayloadError)
    )
