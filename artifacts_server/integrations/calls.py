"""The calls that a step makes, and their values as a run can hold them."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from artifacts_server.client import run_json
from artifacts_server.wire import js_json
from artifacts_server.wire.runs import CUT, DIRECT, TOOLS

Record = dict[str, Any]

# Together, these keep a step within what a server takes by default.
MAX_VALUE_BYTES = 1 << 20
MAX_CALLS_BYTES = 8 << 20
MAX_DEPTH = 100
KEPT_CHARACTERS = 1000


def described(failure: BaseException) -> str:
    return ": ".join(filter(None, [type(failure).__name__, str(failure)]))


class Calls:
    """A step's log. Values are copied at once, since the code may go on to change them."""

    def __init__(self) -> None:
        self.log: list[Record] = []
        self._room = MAX_CALLS_BYTES

    @contextmanager
    def making(self, tool: str, args: Any, *, is_direct: bool = False) -> Iterator[Record]:
        """Put the tool's `result` into what this yields."""
        call: Record = {"connector": TOOLS, "method": tool, "args": self._kept(args), "state": "executing"}
        self.log.append(call | {"requiresApproval": False} | ({"via": DIRECT} if is_direct else {}))
        call, ending, started = self.log[-1], Record(), time.perf_counter()
        try:
            yield ending
        except BaseException as failure:
            call["error"] = described(failure)
            raise
        else:
            call |= {"result": self._kept(result := ending.get("result")), "state": "applied"}
            if not _is_json(result, MAX_DEPTH):
                call["pythonType"] = type(result).__name__
        finally:
            call["duration_ms"] = round((time.perf_counter() - started) * 1000, 3)

    def take_ended(self) -> list[Record]:
        """Calls that are still under way stay."""
        ended = [call for call in self.log if "duration_ms" in call]
        self.log, self._room = [call for call in self.log if "duration_ms" not in call], MAX_CALLS_BYTES
        return ended

    def _kept(self, value: Any) -> Any:
        copy, size = kept(value, min(MAX_VALUE_BYTES, max(self._room, KEPT_CHARACTERS)))
        self._room -= size
        return copy


def kept(value: Any, limit: int = MAX_VALUE_BYTES) -> tuple[Any, int]:
    """A copy as JSON, with its size. One that is too large becomes text that says so."""
    try:
        encoded = run_json.encode(copy := run_json.plain(value))
    except Exception as failure:
        return f"{CUT} {failure}", 0
    if len(encoded) <= limit and not js_json.deeper_than(copy, encoded, MAX_DEPTH):
        return copy, len(encoded)
    start = encoded[:KEPT_CHARACTERS].decode(errors="ignore")
    return f"{start}\n{CUT} from {len(encoded):,} bytes of JSON", KEPT_CHARACTERS


def _is_json(value: Any, depth: int) -> bool:
    if type(value) is dict:
        return depth > 0 and all(
            type(key) is str and _is_json(each, depth - 1) for key, each in value.items()
        )
    if type(value) is list:
        return depth > 0 and all(_is_json(each, depth - 1) for each in value)
    if type(value) is float:
        return math.isfinite(value) and not value.is_integer()  # A commit spells 2.0 as JavaScript does.
    return value is None or type(value) in (str, int, bool, bytes)
