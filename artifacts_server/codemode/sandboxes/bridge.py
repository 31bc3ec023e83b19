from collections.abc import Mapping, Sequence
from typing import Any, Final, NamedTuple, Protocol

MAX_CONSOLE_CHARACTERS = 64_000
NOTHING: Final[Any] = object()
"""JavaScript's `undefined`: no argument, or no result."""


class Program(NamedTuple):
    code: str
    connectors: Mapping[str, Sequence[str]]
    """Each one's methods."""
    input: Any = None


class Reply(NamedTuple):
    result: Any = None
    error: str | None = None


class Bridge(Protocol):
    async def call(self, connector: str, method: str, arguments: Any) -> Reply: ...

    def print(self, text: str) -> None: ...
