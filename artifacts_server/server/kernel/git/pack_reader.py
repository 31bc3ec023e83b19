"""Reading single objects from a pack file.

dulwich would map the file, and every page near an object would then count as this process's memory.
"""

import os
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, closing, suppress

from cachetools import LRUCache
from dulwich.errors import ApplyDeltaError
from dulwich.object_format import SHA1
from dulwich.objects import RawObjectID
from dulwich.pack import apply_delta, load_pack_index

from artifacts_server.server.kernel.git.objects import GitObject, Kind, ObjectInfo
from artifacts_server.server.kernel.git.packs import (
    CHECKSUM_BYTES,
    EntryHeader,
    PackFiles,
    read_entry_header,
    read_size,
)

_HEADER_BYTES = 32
_BLOCK_BYTES = 512
_LARGEST_READ_BYTES = 1 << 20
_KEPT_BASE_BYTES = 2 << 20
# Keeping an object takes about this much, apart from its body.
_BYTES_PER_BASE = 300


class PackReader:
    def __init__(self, files: PackFiles) -> None:
        """Opens both files now, while they are sure to be there."""
        with ExitStack() as opened:
            self._descriptor = os.open(files.pack, os.O_RDONLY)
            opened.callback(os.close, self._descriptor)
            self._index = opened.enter_context(closing(load_pack_index(files.idx, SHA1)))
            end = max(0, os.fstat(self._descriptor).st_size - CHECKSUM_BYTES)
            if os.pread(self._descriptor, CHECKSUM_BYTES, end) != self._index.get_pack_checksum():
                raise RuntimeError(f"{files.pack.name} does not match its index")
            self._opened = opened.pop_all()
        self._bases: LRUCache[int, GitObject] = LRUCache(
            _KEPT_BASE_BYTES, lambda base: _BYTES_PER_BASE + len(base.body)
        )
        """The bases of recent deltas, by offset. Neighbours in a history share most of their chain."""

    def ids(self, prefix: str = "") -> Iterator[str]:
        if not prefix:
            return (oid.decode() for oid in self._index)
        near = self._index.iter_prefix(bytes.fromhex(prefix[: len(prefix) // 2 * 2]))
        return (oid.hex() for oid in near if oid.hex().startswith(prefix))

    def read(self, oid: str) -> GitObject | None:
        try:
            offset = self._offset(oid)
        except KeyError:
            return None
        deltas: dict[int, EntryHeader] = {}
        while not (found := self._bases.get(offset)):
            if (header := self._header(offset)).base is None:
                found = GitObject(Kind(header.type), self._inflated(offset, header))
                break
            if offset in deltas:
                raise ValueError("a delta is its own base")
            deltas[offset], offset = header, self._base_offset(offset, header.base)
        for later, header in reversed(deltas.items()):
            with suppress(ValueError):  # It is larger than the whole cache.
                self._bases[offset] = found
            offset, found = later, GitObject(found.kind, _applied(found.body, self._inflated(later, header)))
        return found

    def describe(self, oid: str) -> ObjectInfo | None:
        """Finds an object's kind and size. It reads only headers, however large the object is."""
        try:
            offset = self._offset(oid)
        except KeyError:
            return None
        header = self._header(offset)
        size = header.size if header.base is None else self._size_after_delta(offset, header)
        while header.base is not None:
            header = self._header(offset := self._base_offset(offset, header.base))
        return ObjectInfo(Kind(header.type), size)

    def _offset(self, oid: str) -> int:
        return self._index.object_offset(RawObjectID(bytes.fromhex(oid)))

    def _base_offset(self, offset: int, base: int | str) -> int:
        return offset - base if isinstance(base, int) else self._offset(base)

    def _header(self, offset: int) -> EntryHeader:
        return read_entry_header(os.pread(self._descriptor, _HEADER_BYTES, offset))

    def _inflated(self, offset: int, header: EntryHeader, most: int | None = None) -> bytes:
        """Inflates all of an entry's data, which zlib's checksum then covers, or its first `most` bytes."""
        inflater, position, pieces = zlib.decompressobj(), offset + header.end, []
        room = header.size + 1 if most is None else most
        while room and not inflater.eof:
            if not (
                block := os.pread(self._descriptor, min(room, _LARGEST_READ_BYTES) + _BLOCK_BYTES, position)
            ):
                raise ValueError("the pack ends inside an object")
            pieces.append(inflater.decompress(block, room))
            position, room = position + len(block), room - len(pieces[-1])
        if most is None and room != 1:
            raise ValueError("an object is not of its stated size")
        return b"".join(pieces)

    def _size_after_delta(self, offset: int, header: EntryHeader) -> int:
        start = self._inflated(offset, header, _HEADER_BYTES)
        _, after_base_size = read_size(start, 0)
        return read_size(start, after_base_size)[0]

    def close(self) -> None:
        self._opened.close()


def _applied(base: bytes, delta: bytes) -> bytes:
    try:
        return b"".join(apply_delta(base, delta))
    except ApplyDeltaError as failure:
        raise ValueError(f"a delta does not fit its base: {failure}") from None
