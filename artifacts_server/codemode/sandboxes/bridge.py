"""What a sandbox is given: a program, and the bridge through which it calls tools and prints."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, Final, NamedTuple, Protocol

MAX_CONSOLE_CHARACTERS = 64_000
NOTHING: Final[Any] = object()
"""JavaScript's `undefined`: no argument, or no result."""

_FENCED = re.compile(
    r"""[^=({"`~]*?  # Prose may come first, but nothing that could be code.
    ^[ \t]*+(?P<fence>`{3,}+|~{3,}+)[^`\n]*+\n
    (?:(?P<closed>.*)(?<![`~])(?P=fence)[`~]*+[ \t\r]*+$.*|(?P<open>.*))""",
    re.DOTALL | re.MULTILINE | re.VERBOSE,
)
_INLINE = re.compile(r"\s*+```(?:(?:js|javascript|py|python) )?(.*)```\s*+")

Methods = Mapping[str, Sequence[str]]
"""Each method, with the names of the arguments that it takes by position."""


class Program(NamedTuple):
    code: str
    connectors: Mapping[str, Methods]
    globals: Sequence[str] = ()
    """The connectors whose methods are also known by their bare names."""
    input: Any = None


def tidied(code: str) -> str:
    """Strips the Markdown fence that models often put around code. What is inside stays as it is."""
    code = code.removeprefix("\ufeff")
    if inline := _INLINE.fullmatch(code):
        return inline[1]
    if (found := _FENCED.match(code)) and "'''" not in code[: found.start("fence")]:
        return found["open"] if found["closed"] is None else found["closed"]
    return code


class Reply(NamedTuple):
    result: Any = None
    error: str | None = None


class Bridge(Protocol):
    async def call(self, connector: str, method: str, arguments: Any) -> Reply: ...

    def print(self, text: str) -> None: ...
