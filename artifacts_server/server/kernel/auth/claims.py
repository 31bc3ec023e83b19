"""What an issuer asks of a workload's claims, and the repos that they pick."""

import json
import re
from collections.abc import Mapping
from typing import Any

from artifacts_server.errors import Forbidden
from artifacts_server.wire.tokens import CreateIssuer

PLACEHOLDER = re.compile(r"\{([^{}]+)\}")
_PART_OF_A_NAME = re.compile(r"[A-Za-z0-9._-]+")


def picked_repo(terms: CreateIssuer, claims: Mapping[str, Any]) -> str:
    """Checks the claims against the issuer's terms, and fills them into its pattern of repos.

    A value that does not fit a name is refused, not altered, since two workloads might then get the same
    name.
    """
    matched = {name: _matched(claims, name, wanted) for name, wanted in terms.claims.items()}

    def value(placeholder: re.Match[str]) -> str:
        name = placeholder[1]
        found = [matched[name]] if name in matched else _values(claims, name)
        if len(found) != 1 or not _PART_OF_A_NAME.fullmatch(found[0]):
            raise Forbidden(f"Insufficient permissions: the claim '{name}' cannot be part of a repo's name")
        return found[0]

    return PLACEHOLDER.sub(value, terms.repo)


def _matched(claims: Mapping[str, Any], name: str, wanted: str | list[str]) -> str:
    """Requires a claim to match, and returns its value, or the part of it that a `*` stands for."""
    for pattern in [wanted] if isinstance(wanted, str) else wanted:
        for value in _values(claims, name):
            if pattern.endswith("*") and value.startswith(pattern[:-1]):
                return value[len(pattern) - 1 :]
            if value == pattern:
                return value
    raise Forbidden(f"Insufficient permissions: the claim '{name}' is not one that the issuer allows")


def _values(claims: Mapping[str, Any], name: str) -> list[str]:
    """Lists a claim's values as texts. A name that starts with a slash is a JSON pointer."""
    found: Any = claims
    steps = [each.replace("~1", "/").replace("~0", "~") for each in name.split("/")[1:]]
    for step in steps if name.startswith("/") else [name]:
        found = found.get(step) if isinstance(found, dict) else None
    listed = found if isinstance(found, list) else [found]
    return [
        each if isinstance(each, str) else json.dumps(each) for each in listed if isinstance(each, str | int)
    ]
