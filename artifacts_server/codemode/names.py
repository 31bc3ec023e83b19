"""Names from elsewhere as identifiers that both languages can call."""

import hashlib
import keyword
import re
from collections import Counter
from collections.abc import Collection, Iterable

_JS_RESERVED = """
    arguments await break case catch class const continue debugger default delete do else enum eval export
    extends false finally for function if implements import in instanceof interface let new null package
    private protected public return static super switch this throw true try typeof var void while with yield
"""
# A connector is a global, so it must not take the place of one that programs or their preludes need.
_GLOBALS = """
    codemode console input history module asyncio print undefined NaN Infinity globalThis Array BigInt Date
    Error Exception JSON Map Math Number Object Promise Proxy RegExp Set String Symbol TypeError
"""


def for_tools(names: Iterable[str]) -> dict[str, str]:
    """Maps each tool's name to a distinct identifier."""
    return _distinct(names, ())


def for_connectors(names: Iterable[str], taken: Collection[str] = ()) -> dict[str, str]:
    """Maps each connector's name to a distinct identifier that is free as a global."""
    return _distinct(names, {*_JS_RESERVED.split(), *_GLOBALS.split(), *taken})


def _distinct(names: Iterable[str], reserved: Collection[str]) -> dict[str, str]:
    """Maps names to identifiers whatever their order, so that a saved program still reaches the same tool."""
    wanted = {name: _identifier(name, reserved) for name in names}
    claims = Counter(wanted.values())
    return {
        name: plain if claims[plain] == 1 or plain == name else f"{plain[:55]}_{_digest(name)}"
        for name, plain in wanted.items()
    }


def _identifier(name: str, reserved: Collection[str]) -> str:
    plain = re.sub(r"\W", "_", name, flags=re.ASCII)[:60]
    plain = plain if plain[:1].isalpha() else f"x{plain}"
    return plain + "_" * (keyword.iskeyword(plain) or plain in reserved)


def _digest(name: str) -> str:
    return hashlib.sha256(name.encode("utf-8", "surrogatepass")).hexdigest()[:8]
