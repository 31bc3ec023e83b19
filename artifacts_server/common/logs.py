"""The log: lines of JSON on standard error, written by a thread so that a slow reader holds up nobody."""

import json
import logging
import os
import threading
import time
from collections import deque
from contextlib import suppress
from typing import Any

FLUSH_SECONDS = 0.1
# Beyond this, the oldest lines are dropped.
MAX_WAITING_LINES = 20_000

_STANDARD_ERROR = 2


class JsonLog(logging.Handler):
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
