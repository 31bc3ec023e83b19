"""Git LFS: its pointer files, and the JSON of its batch API."""

import re
from typing import Annotated, Literal, NamedTuple

from pydantic import Field

from artifacts_server.common.validation import shaped
from artifacts_server.wire.base import Body, Query, Result

# Git LFS takes no file of this size or more for a pointer.
POINTER_BYTES = 1024
MAX_BATCH = 1000
MEDIA_TYPE = "application/vnd.git-lfs+json"
OID = re.compile(r"[0-9a-f]{64}")

Oid = Annotated[str, Field(pattern=shaped(rf"^{OID.pattern}$", "a SHA-256: 64 lower-case hex digits"))]

# This is as lenient as Git LFS, which also reads CRLF, blank lines and the names of its first versions.
_POINTER = re.compile(
    rb"\s*version https?://(?:git-lfs|hawser|git-media)\S+\s+"
    rb"(?:ext-.*\s+)*oid sha256:([0-9a-f]{64})\s+size (\d{1,18})"
)


def pointer(oid: str, size: int) -> str:
    if not size:  # Git LFS keeps an empty file as it is.
        return ""
    return f"version https://git-lfs.github.com/spec/v1\noid sha256:{oid}\nsize {size}\n"


class Pointer(NamedTuple):
    oid: str
    size: int


def read_pointer(file: bytes) -> Pointer | None:
    found = _POINTER.match(file) if len(file) < POINTER_BYTES else None
    return Pointer(found[1].decode(), int(found[2])) if found else None


class UploadLfs(Query):
    oid: Oid | None = Field(None, description="The bytes must have this SHA-256.")


class LfsObject(Result):
    oid: str
    size: int
    pointer: str
    """What to commit in the file's place."""


class BatchObject(Body):
    oid: str = Field(max_length=256)
    size: int = 0


class LfsBatch(Body):
    operation: Literal["download", "upload"]
    objects: list[BatchObject]
    transfers: list[str] | None = None
    hash_algo: str | None = None
