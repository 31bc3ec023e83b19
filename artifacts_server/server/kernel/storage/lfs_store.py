"""The bytes of LFS objects, as immutable files. On one machine they are in a folder."""

import hashlib
import os
import secrets
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from artifacts_server.server.kernel.catalog.lfs import LfsObject
from artifacts_server.server.kernel.catalog.transaction import batches
from artifacts_server.server.kernel.storage import durable


def oid_of(name: str) -> str:
    return name.partition("-")[0]


def has_its_hash(file: Path) -> bool:
    with file.open("rb") as opened:
        return hashlib.file_digest(opened, "sha256").hexdigest() == oid_of(file.name)


class LfsStore(ABC):
    block_bytes: int
    """How much to read at a time."""

    def put(self, oid: str, source: Path) -> LfsObject:
        """The name ends at random, so a sweep can never race with the same object's return."""
        self.put_as(name := f"{oid}-{secrets.token_hex(12)}", source)
        return LfsObject(oid, source.stat().st_size, name)

    def blocks(self, stored: LfsObject) -> Iterator[bytes]:
        for start in range(0, stored.size, self.block_bytes):
            yield self.read(stored.file, start, min(start + self.block_bytes, stored.size))

    @abstractmethod
    def put_as(self, name: str, source: Path) -> None:
        """Returns once it is durable."""

    @abstractmethod
    def read(self, name: str, start: int, stop: int) -> bytes:
        """It may raise FileNotFoundError."""

    @abstractmethod
    def discard(self, name: str) -> None: ...

    @abstractmethod
    def older_than(self, seconds: float) -> Iterator[Sequence[str]]:
        """Names, some at a time."""


class LfsFolder(LfsStore):
    block_bytes = 1 << 20

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def put_as(self, name: str, source: Path) -> None:
        durable.make_folder(self.folder)
        source.touch()
        durable.link({source: self.folder / name})

    def read(self, name: str, start: int, stop: int) -> bytes:
        with (self.folder / name).open("rb", buffering=0) as file:
            return os.pread(file.fileno(), stop - start, start)

    def discard(self, name: str) -> None:
        (self.folder / name).unlink(missing_ok=True)

    def older_than(self, seconds: float) -> Iterator[Sequence[str]]:
        cutoff, names = time.time() - seconds, []
        for path in self.folder.glob("*-*"):
            with suppress(FileNotFoundError):
                names += [path.name] if path.stat().st_mtime <= cutoff else []
        yield from batches(names)
