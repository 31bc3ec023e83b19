"""A list of refs, as a token, a repo or an upstream has one: names, and prefixes that end in `*`.

It is kept as one text, with spaces between, since no ref's name has a space.
"""

from collections.abc import Iterable
from functools import lru_cache

from artifacts_server.errors import InvalidInput
from artifacts_server.server.kernel.git.refs import BRANCHES, name_from_text, name_problem, name_to_text


def checked(given: Iterable[str], pointer: str) -> str:
    """Checks patterns, and joins them as they are stored. A name without `refs/` is a branch's."""
    patterns = []
    for number, text in enumerate(given):
        name = name_from_text(text)
        full = name if name.startswith(b"refs/") else BRANCHES + name
        # A prefix is sound if some ref can start with it.
        if name == b"HEAD" or name_problem(full[:-1] + b"a/a" if full.endswith(b"*") else full):
            raise InvalidInput(
                f"Invalid ref '{text[:200]}': give a ref's name, or a prefix that ends in *",
                pointer=f"{pointer}/{number}",
            )
        patterns.append(name_to_text(full))
    return " ".join(dict.fromkeys(patterns))


def listed(patterns: str | None) -> list[str]:
    return patterns.split(" ") if patterns else []


def matches(patterns: str | None, name: bytes) -> bool:
    """Says whether the patterns cover `name`. If that is a prefix itself, all of its refs must match."""
    if not patterns:
        return False
    names, prefixes = _parsed(patterns)
    return name in names or name.startswith(prefixes)


@lru_cache(256)
def _parsed(patterns: str) -> tuple[frozenset[bytes], tuple[bytes, ...]]:
    names = frozenset(map(name_from_text, listed(patterns)))
    return names, tuple(name[:-1] for name in names if name.endswith(b"*"))
