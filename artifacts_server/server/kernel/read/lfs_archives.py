"""Putting LFS files in place of their pointers, in an archive that git has made as a tar."""

import io
import os
import stat
import tarfile
import time
import zipfile
import zlib
from collections.abc import Generator, Iterable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from artifacts_server.server.kernel.catalog.lfs import LfsObject
from artifacts_server.server.kernel.storage.pack_store import LfsStore
from artifacts_server.wire.base import well_formed
from artifacts_server.wire.content import ArchiveFormat
from artifacts_server.wire.lfs import POINTER_BYTES, read_pointer

_BLOCK_BYTES = 1 << 20
_ZIP_YEARS = (315_532_800, 4_354_819_198)


class _Member(NamedTuple):
    info: tarfile.TarInfo
    blocks: Iterable[bytes]


def converted(
    tar: Path, kind: ArchiveFormat, held: Mapping[str, LfsObject], store: LfsStore
) -> Generator[bytes, None, None]:
    """Yields the archive in the format that was asked for, a block at a time."""
    with tarfile.open(tar, "r:") as source:
        members = (_member(source, info, held, store) for info in source)
        if kind == "zip":
            yield from _as_zip(members, source.pax_headers.get("comment", ""))
        elif kind == "tar":
            yield from _as_tar(members, source.pax_headers)
        else:
            gzip = zlib.compressobj(wbits=31)
            yield from map(gzip.compress, _as_tar(members, source.pax_headers))
            yield gzip.flush()


def _member(
    source: tarfile.TarFile, info: tarfile.TarInfo, held: Mapping[str, LfsObject], store: LfsStore
) -> _Member:
    if not info.isfile() or not (file := source.extractfile(info)):
        return _Member(info, [])
    if info.size >= POINTER_BYTES:
        return _Member(info, iter(partial(file.read, _BLOCK_BYTES), b""))
    if (pointer := read_pointer(body := file.read())) and pointer.oid in held:
        info.size = held[pointer.oid].size
        return _Member(info, store.blocks(held[pointer.oid]))
    return _Member(info, [body])


def _as_tar(members: Iterable[_Member], headers: Mapping[str, str]) -> Iterator[bytes]:
    if headers:  # They hold the commit's id.
        yield tarfile.TarInfo.create_pax_global_header(headers)
    for info, blocks in members:
        info.pax_headers = {}
        yield info.tobuf()
        yield from blocks
        yield bytes(-info.size % tarfile.BLOCKSIZE)
    yield bytes(tarfile.RECORDSIZE)


class _Pipe(io.RawIOBase):
    """Keeps what is written to it until that is taken."""

    written = b""

    def write(self, data: Any) -> int:
        self.written += data
        return len(data)

    def take(self) -> bytes:
        taken, self.written = self.written, b""
        return taken


def _as_zip(members: Iterable[_Member], comment: str) -> Iterator[bytes]:
    with zipfile.ZipFile(pipe := _Pipe(), "w") as archive:
        archive.comment = comment.encode()
        for info, blocks in members:
            dated = time.gmtime(min(max(info.mtime, _ZIP_YEARS[0]), _ZIP_YEARS[1]))
            entry = zipfile.ZipInfo(well_formed(info.name) + "/" * info.isdir(), dated[:6])
            kind = stat.S_IFDIR if info.isdir() else stat.S_IFLNK if info.issym() else stat.S_IFREG
            entry.external_attr, entry.file_size = (kind | info.mode) << 16, info.size
            entry.compress_type = zipfile.ZIP_DEFLATED if info.isfile() else zipfile.ZIP_STORED
            with archive.open(entry, "w") as file:
                for block in [os.fsencode(info.linkname)] if info.issym() else blocks:
                    file.write(block)
                    yield pipe.take()
    yield pipe.take()
