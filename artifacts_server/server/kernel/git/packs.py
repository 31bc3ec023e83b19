"""Packs that are built and read in this process."""

import hashlib
import struct
import zlib
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple

from dulwich.object_format import SHA1
from dulwich.pack import pack_object_header
from isal import isal_zlib

from artifacts_server.server.kernel.git.objects import GitObject, Kind, ObjectInfo

OFFSET_DELTA, ID_DELTA = 6, 7
HEADER = struct.Struct(">4sII")
SMALL_PACK_BYTES = 128 << 10
SMALL_PACK_OBJECTS = 256
CHECKSUM_BYTES = 20
_BLOCK_BYTES = 64 << 10
_FAR = 1 << 31
_STORED_BYTES = 400
_INDEX_ENTRY = struct.Struct(">20sII")


class EntryHeader(NamedTuple):
    type: int
    """A `Kind`, or one of the two kinds of delta."""
    size: int
    """The size of the inflated data, which for a delta is the delta itself."""
    base: int | str | None
    """A delta's base, as the number of bytes by which it precedes this entry, or as its id."""
    end: int


def read_entry_header(data: bytes, start: int = 0) -> EntryHeader:
    first, position = data[start], start + 1
    entry_type, size = first >> 4 & 7, first & 15
    if first & 0x80:
        high, position = read_size(data, position)
        size |= high << 4
    if entry_type == ID_DELTA:
        return EntryHeader(entry_type, size, data[position : position + 20].hex(), position + 20)
    if entry_type != OFFSET_DELTA:
        return EntryHeader(entry_type, size, None, position)
    distance = -1
    for end in range(position + 1, position + 10):
        distance = (distance + 1) << 7 | data[end - 1] & 0x7F
        if not data[end - 1] & 0x80:
            return EntryHeader(entry_type, size, distance, end)
    raise ValueError("a delta's offset is too long")


def read_size(data: bytes, start: int) -> tuple[int, int]:
    """Reads a number of seven bits a byte, lowest first. Returns the number and where it ends."""
    size = 0
    for count in range(9):
        size |= (data[start + count] & 0x7F) << 7 * count
        if not data[start + count] & 0x80:
            return size, start + count + 1
    raise ValueError("a size is too long")


class PackedObject(NamedTuple):
    """One whole object as a pack holds it: never a delta, so it can move between packs."""

    id: str
    data: bytes

    @classmethod
    def from_object(cls, source: GitObject) -> "PackedObject":
        return cls(source.id, _entry_header(source.kind, len(source.body)) + _deflated(source.body))

    def unpack(self) -> GitObject:
        header = read_entry_header(self.data)
        return GitObject(Kind(header.type), zlib.decompress(self.data[header.end :]))

    def describe(self) -> ObjectInfo:
        header = read_entry_header(self.data)
        return ObjectInfo(Kind(header.type), header.size)


class SmallPack(NamedTuple):
    """A valid pack of whole objects, and for each object its id, offset and length."""

    data: bytes
    listing: bytes

    @classmethod
    def from_objects(cls, objects: Iterable[PackedObject]) -> "SmallPack":
        unique = dict(objects)
        listing = []
        offset = HEADER.size
        for oid, data in unique.items():
            listing.append(_INDEX_ENTRY.pack(bytes.fromhex(oid), offset, len(data)))
            offset += len(data)
        body = b"".join([HEADER.pack(b"PACK", 2, len(unique)), *unique.values()])
        return cls(body + hashlib.sha1(body).digest(), b"".join(listing))

    def objects(self) -> Iterator[PackedObject]:
        for oid, span in read_listing(self.listing):
            yield PackedObject(oid, self.data[span])


def fits_small_pack(objects: Iterable[PackedObject]) -> bool:
    """Says whether their pack, with its header and checksum, may go into a row of the catalog."""
    return HEADER.size + sum([len(each.data) for each in objects]) + CHECKSUM_BYTES <= SMALL_PACK_BYTES


def read_listing(listing: bytes) -> Iterator[tuple[str, slice]]:
    for oid, offset, length in _INDEX_ENTRY.iter_unpack(listing):
        yield oid.hex(), slice(offset, offset + length)


class PackFiles(NamedTuple):
    """A `.pack` file and the `.idx` beside it."""

    pack: Path

    @property
    def idx(self) -> Path:
        return self.pack.with_suffix(".idx")

    def count_objects(self) -> int:
        with self.pack.open("rb") as file:
            return count_objects(file.read(HEADER.size))

    def write(self, objects: Iterable[PackedObject]) -> None:
        """Writes each object once. Git ignores a pack until its index appears, so that comes last."""
        entries: dict[bytes, int] = {}
        with self.pack.open("w+b") as file:
            offset = file.write(bytes(HEADER.size))
            for packed in objects:
                oid = bytes.fromhex(packed.id)
                if oid not in entries:
                    # Both go into one number, since a pair would take three times the memory.
                    entries[oid] = offset << 32 | zlib.crc32(packed.data)
                    offset += file.write(packed.data)
            file.seek(0)
            file.write(HEADER.pack(b"PACK", 2, len(entries)))
            file.seek(0)
            digest = hashlib.sha1()
            while block := file.read(_BLOCK_BYTES):
                digest.update(block)
            file.write(digest.digest())
        unfinished = self.pack.with_suffix(".tmp")
        unfinished.write_bytes(_index(entries, digest.digest()))
        unfinished.replace(self.idx)


def _index(entries: Mapping[bytes, int], pack_checksum: bytes) -> bytes:
    """Builds a version 2 index from each id's offset and CRC. dulwich's writer is slow on small packs."""
    counts = [0] * 256
    ids, checksums, offsets, far = bytearray(), bytearray(), bytearray(), bytearray()
    for oid in sorted(entries):
        offset, checksum = divmod(entries[oid], 1 << 32)
        counts[oid[0]] += 1
        ids += oid
        checksums += checksum.to_bytes(4)
        offsets += (offset if offset < _FAR else _FAR + len(far) // 8).to_bytes(4)
        if offset >= _FAR:
            far += offset.to_bytes(8)
    start = struct.pack(">4sI256I", b"\xfftOc", 2, *accumulate(counts))
    body = b"".join([start, ids, checksums, offsets, far, pack_checksum])
    return body + hashlib.sha1(body).digest()


def count_objects(pack_start: bytes) -> int:
    return int(HEADER.unpack_from(pack_start)[2])


@lru_cache(16_384)
def _entry_header(kind: Kind, size: int) -> bytes:
    return bytes(pack_object_header(kind, None, size, SHA1))


def _deflated(body: bytes) -> bytes:
    if len(body) > _STORED_BYTES:
        return isal_zlib.compress(body)  # It is about as small as zlib's, in a third of the time.
    # This is one stored block: so little would hardly shrink, and compressing releases the GIL.
    lengths = struct.pack("<HH", len(body), len(body) ^ 0xFFFF)
    return b"\x78\x01\x01" + lengths + body + zlib.adler32(body).to_bytes(4)
