"""Refs, and the rules for their names."""

import re
from functools import lru_cache
from typing import NamedTuple

from dulwich.refs import Ref as RefName
from dulwich.refs import check_ref_format

from artifacts_server.server.kernel.git.objects import ZERO_ID

BRANCHES = b"refs/heads/"
TAGS = b"refs/tags/"
DEFAULT_HEAD = BRANCHES + b"main"
MAX_NAME_BYTES = 1024
# Clients keep a ref as a file, and lock it under its name plus ".lock".
MAX_COMPONENT_BYTES = 250

_ESCAPE = re.compile(rb"\\x([89a-f][0-9a-f]|5c)")
# dulwich checks a byte at a time, and most writes name the same few branches.
_has_ref_format = lru_cache(256)(check_ref_format)


class Ref(NamedTuple):
    name: bytes
    target: str
    peeled: str | None = None
    """What an annotated tag finally points at."""


class RefUpdate(NamedTuple):
    name: bytes
    old: str
    new: str
    peeled: str | None = None

    @property
    def creates(self) -> bool:
        return self.old == ZERO_ID

    @property
    def deletes(self) -> bool:
        return self.new == ZERO_ID


def name_problem(name: bytes) -> str | None:
    if len(name) > MAX_NAME_BYTES or any(len(part) > MAX_COMPONENT_BYTES for part in name.split(b"/")):
        return f"a ref name has at most {MAX_NAME_BYTES} bytes, and {MAX_COMPONENT_BYTES} between slashes"
    if not name.startswith(b"refs/") or name.count(b"/") < 2 or not _has_ref_format(RefName(name)):
        return "not a valid ref name"
    return None


def name_to_text(name: bytes) -> str:
    r"""Spells a ref name or path as valid Unicode: a byte that is not UTF-8 becomes `\xNN`."""
    return _ESCAPE.sub(lambda match: rb"\x5cx" + match[1], name).decode("utf-8", "backslashreplace")


def name_from_text(text: str) -> bytes:
    return _ESCAPE.sub(
        lambda match: bytes.fromhex(match[1].decode()), text.encode("utf-8", "surrogateescape")
    )
