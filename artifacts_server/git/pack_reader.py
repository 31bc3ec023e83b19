"""Reading single objects from a pack file."""

import os
import zlib
from collections.abc import Iterator

from dulwich.object_format import SHA1
from dulwich.objects import RawObjectID
from dulwich.pack import Pack

from artifacts_server.git.objects import GitObject, Kind, ObjectInfo
from artifacts_server.git.pack_entries import EntryHeader, read_entry_header, read_size
from artifacts_server.git.packs import PackFiles

_HEADER_BYTES = 32
_BLOCK_BYTES = 512


class PackReader:
    def __init__(self, files: PackFiles) -> None:
        self._descriptor = os.open(files.pack, os.O_RDONLY)
        self._pack = Pack(str(files.pack.with_suffix("")), object_format=SHA1)
        self._pack.check_length_and_checksum()  # Opens both files now, while they are sure to be there.

    def ids(self, prefix: str = "") -> Iterator[str]:
        if not prefix:
            return (oid.decode() for oid in self._pack)
        near = self._pack.index.iter_prefix(bytes.fromhex(prefix[: len(prefix) // 2 * 2]))
        return (oid.hex() for oid in near if oid.hex().startswith(prefix))

    def read(self, oid: str) -> GitObject | None:
        try:
            kind, body = self._pack.get_raw(RawObjectID(bytes.fromhex(oid)))
        except KeyError:
            return None
        return GitObject(Kind(kind), body)

    def describe(self, oid: str) -> ObjectInfo | None:
        """Reads only headers, however large the object is."""
        try:
            offset = self._offset(oid)
        except KeyError:
            return None
        header = self._header(offset)
        size = header.size if header.base is None else self._size_after_delta(offset + header.end)
        while header.base is not None:
            offset = offset - header.base if isinstance(header.base, int) else self._offset(header.base)
            header = self._header(offset)
        return ObjectInfo(Kind(header.type), size)

    def _offset(self, oid: str) -> int:
        return self._pack.index.object_offset(RawObjectID(bytes.fromhex(oid)))

    def _header(self, offset: int) -> EntryHeader:
        return read_entry_header(os.pread(self._descriptor, _HEADER_BYTES, offset))

    def _size_after_delta(self, offset: int) -> int:
        inflater, start = zlib.decompressobj(), b""
        while len(start) < _HEADER_BYTES and not inflater.eof:
            block = os.pread(self._descriptor, _BLOCK_BYTES, offset)
            if not block:
                raise ValueError("the pack ends inside an object")
            start += inflater.decompress(block, _HEADER_BYTES)
            offset += len(block)
        _, after_base_size = read_size(start, 0)
        return read_size(start, after_base_size)[0]

    def close(self) -> None:
        self._pack.close()
        os.close(self._descriptor)
