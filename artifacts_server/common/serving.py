"""What both servers set up before their first request: memory, the log, the socket and signals."""

import asyncio
import ctypes
import json
import logging
import os
import platform
import resource
import signal
import socket
import threading
import time
from collections import deque
from contextlib import suppress
from typing import Any

from aiohttp import web
from aiohttp.http import HttpProcessingError

from artifacts_server.errors import CannotStart

# The numbers of these options in malloc.h.
TRIM_THRESHOLD, MMAP_THRESHOLD, ARENA_MAX = -1, -3, -8
FLUSH_SECONDS = 0.1
# Beyond this, the oldest lines are dropped.
MAX_WAITING_LINES = 20_000
_STANDARD_ERROR = 2
BACKLOG = 2048
MOST_FILES = 65_536
_STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT)
# A request takes the GIL dozens of times, and waits this long each time that a busy thread has it.
SWITCH_SECONDS = 0.0005


def return_freed_memory() -> None:
    """Makes glibc give freed memory back to the system. Call it before any thread starts."""
    if platform.libc_ver()[0] == "glibc":
        for option, value in ((TRIM_THRESHOLD, 4 << 20), (MMAP_THRESHOLD, 1 << 20), (ARENA_MAX, 2)):
            ctypes.CDLL(None).mallopt(option, value)


class JsonLog(logging.Handler):
    """A log handler that writes JSON lines to standard error, from a thread of its own."""

    def __init__(self) -> None:
        super().__init__()
        self.setFormatter(logging.Formatter())
        self._waiting: deque[dict[str, Any]] = deque(maxlen=MAX_WAITING_LINES)
        self._closing = threading.Event()
        self._writer = threading.Thread(target=self._write_until_closed, name="log", daemon=True)
        self._writer.start()

    def add(self, level: str, **fields: Any) -> None:
        self._waiting.append({"time": round(time.time(), 3), "level": level, **fields})

    def emit(self, record: logging.LogRecord) -> None:
        self.add(record.levelname.lower(), message=self.format(record))

    def close(self) -> None:
        self._closing.set()
        self._writer.join(2)
        super().close()

    def _write_until_closed(self) -> None:
        last = False
        while not last:
            last = self._closing.wait(FLUSH_SECONDS)
            lines = [json.dumps(self._waiting.popleft()) + "\n" for _ in range(len(self._waiting))]
            data = "".join(lines).encode()
            with suppress(OSError):  # The log may be on the disk that is full.
                while data:
                    data = data[os.write(_STANDARD_ERROR, data) :]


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
    """Returns an event that the first SIGTERM or Ctrl-C sets.

    A second signal ends the process, which loses nothing acknowledged.
    """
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
    """Raises the limit on open files. Each connection is one, and the usual soft limit is 1,024."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, MOST_FILES)), hard))


def _is_not_about_malformed_http(record: logging.LogRecord) -> bool:
    """Filters out aiohttp's log of malformed bytes, which may hold a token. The client has been told."""
    return not (
        record.exc_info and isinstance(record.exc_info[1], HttpProcessingError | web.RequestPayloadError)
    )
