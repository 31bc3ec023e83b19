"""The clock. Times are whole milliseconds since the Unix epoch everywhere but on the wire."""

import time

DAY_MS = 86_400_000


def now_ms() -> int:
    return time.time_ns() // 1_000_000
