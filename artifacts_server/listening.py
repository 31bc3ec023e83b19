"""What both servers do before their first request."""

import logging
import os
import resource
import socket
from contextlib import suppress

from aiohttp import web
from aiohttp.http import HttpProcessingError

from artifacts_server.errors import CannotStart

BACKLOG = 2048
MOST_FILES = 65_536


def listen(host: str, port: int) -> socket.socket:
    logging.getLogger("aiohttp.server").addFilter(_is_not_about_malformed_http)
    _allow_many_files()
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family, backlog=BACKLOG)
    except OSError as problem:
        cause = os.strerror(problem.errno) if problem.errno and problem.errno > 0 else "no such host"
        raise CannotStart(f"cannot listen on {host} port {port}: {cause}") from None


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
