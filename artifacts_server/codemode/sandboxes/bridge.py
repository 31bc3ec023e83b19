import re
from collections.abc import Mapping, Sequence
from typing import Any, Final, NamedTuple, Protocol

MAX_CONSOLE_CHARACTERS = 64_000
NOTHING: Final[Any] = object()
"""JavaScript's `undefined`: no argument, or no result."""


_FENCED = re.compile(r"\A\s*```\w*[ \t]*\r?\n(.*)```\s*\Z", re.DOTALL)

Methods = Mapping[str, Sequence[str]]
"""Each method, with the names of the arguments that it takes by position."""


class Program(NamedTuple):
    code: str
    connectors: Mapping[str, Methods]
    globals: Sequence[str] = ()
    """The connectors whose methods are also known by their bare names."""
    input: Any = None


def tidied(code: str) -> str:
    """Models often wrap their code in a fence."""
    return _FENCED.sub(r"\1", code.removeprefix("\ufeff"))


class Reply(NamedTuple):
    result: Any = None
    error: str | None = None


class Bridge(Protocol):
    async def call(self, connector: str, method: str, arguments: Any) -> Reply: ...

    def print(self, text: str) -> None: ...
