"""Checking a small, ordinary pack without a git process.

This never refuses anything. Whatever is not plainly what git would accept raises `NotPlain`, and goes to git.
"""

import hashlib
import re
import zlib
from collections.abc import Callable
from itertools import pairwise
from typing import NamedTuple

from artifacts_server.server.kernel.git.objects import GitObject, Kind
from artifacts_server.server.kernel.git.packs import (
    CHECKSUM_BYTES,
    HEADER,
    SMALL_PACK_OBJECTS,
    PackedObject,
    read_entry_header,
    read_size,
)
from artifacts_server.wire import name_rules

_LONGEST_HEADER = 24
_PERSON = rb"[^<>\n]+ <[^<>\n]*> (?:0|[1-9][0-9]{0,11}) [+-][0-9]{4}\n"
_COMMIT = re.compile(
    rb"tree ([0-9a-f]{40})\n((?:parent [0-9a-f]{40}\n)*)author " + _PERSON + b"committer " + _PERSON + b"\n"
)
_ENTRY = re.compile(rb"(100644|100755|120000|40000) ([^\0/\\]{1,255})\0(.{20})", re.DOTALL)


class NotPlain(Exception):
    """The signal that a pack has to be checked by git."""


class PlainObject(NamedTuple):
    packed: PackedObject
    source: GitObject
    needs: list[tuple[str, Kind]]
    """The objects that it names."""


def read(pack: bytes, room: int, find_base: Callable[[str, int], GitObject | None]) -> dict[str, PlainObject]:
    """Checks a pack and returns its objects by id, or raises `NotPlain`.

    `room` limits the inflated bytes. For a thin pack, `find_base` gives a stored object within a size.
    """
    try:
        return _read(pack, room, find_base)
    except (ValueError, IndexError, zlib.error):
        raise NotPlain from None


def _read(
    pack: bytes, room: int, find_base: Callable[[str, int], GitObject | None]
) -> dict[str, PlainObject]:
    body, checksum = pack[:-CHECKSUM_BYTES], pack[-CHECKSUM_BYTES:]
    _require(len(body) >= HEADER.size and hashlib.sha1(body).digest() == checksum)
    signature, version, count = HEADER.unpack_from(body)
    _require((signature, version) == (b"PACK", 2) and count <= SMALL_PACK_OBJECTS)
    objects: dict[str, PlainObject] = {}
    at_offset: dict[int, GitObject] = {}
    borrowed: set[str] = set()
    offset = HEADER.size
    for _ in range(count):
        header = read_entry_header(body, offset)
        _require(header.size <= room and header.end - offset <= (_LONGEST_HEADER if header.base else 4))
        inflater = zlib.decompressobj()
        data = inflater.decompress(memoryview(body)[header.end :], header.size + 1)
        _require(inflater.eof and len(data) == header.size)
        end = len(body) - len(inflater.unused_data)
        if header.base is None:
            found = GitObject(Kind(header.type), data)
            packed = PackedObject(found.id, body[offset:end])
        else:
            if isinstance(header.base, int):
                base = at_offset.get(offset - header.base)
            elif header.base in objects:
                base = objects[header.base].source
            else:
                base = find_base(header.base, room)
                borrowed.add(header.base)
            if not base:
                raise NotPlain
            found = GitObject(base.kind, _apply_delta(base.body, data, room))
            packed = PackedObject.from_object(found)
        _require(packed.id not in objects)
        objects[packed.id], at_offset[offset] = PlainObject(packed, found, _needs(found)), found
        room -= max(len(data), len(found.body))
        offset = end
    _require(offset == len(body) and borrowed.isdisjoint(objects))
    return objects


def _apply_delta(base: bytes, delta: bytes, room: int) -> bytes:
    base_size, position = read_size(delta, 0)
    size, position = read_size(delta, position)
    _require(base_size == len(base) and 0 < size <= room)
    result = bytearray()
    while position < len(delta):
        command, position = delta[position], position + 1
        if command & 0x80:
            fields = 0
            for bit in range(7):
                if command >> bit & 1:
                    fields |= delta[position] << 8 * bit
                    position += 1
            start, length = fields & 0xFFFFFFFF, fields >> 32 or 0x10000
            piece = base[start : start + length]
        else:
            length, piece = command, delta[position : position + command]
            position += command
        result += piece
        _require(0 < length == len(piece) and len(result) <= size)
    _require(len(result) == size)
    return bytes(result)


def _needs(found: GitObject) -> list[tuple[str, Kind]]:
    if found.kind == Kind.BLOB:
        return []
    if found.kind == Kind.TREE:
        return _tree_needs(found.body)
    commit = _COMMIT.match(found.body)
    if found.kind != Kind.COMMIT or not commit or b"\0" in found.body:
        raise NotPlain
    return [
        (commit[1].decode(), Kind.TREE),
        *((parent, Kind.COMMIT) for parent in commit[2].decode().split()[1::2]),
    ]


def _tree_needs(body: bytes) -> list[tuple[str, Kind]]:
    entries = _ENTRY.findall(body)
    names = {name for _, name, _ in entries}
    # The lengths add up only if nothing lies between the entries.
    _require(sum(len(mode) + len(name) + 22 for mode, name, _ in entries) == len(body))
    _require(len(names) == len(entries) and names.isdisjoint((b".", b"..")))
    _require(not any(map(name_rules.may_be_special, names)))
    keys = [name + b"/" if mode == b"40000" else name for mode, name, _ in entries]
    _require(all(before < after for before, after in pairwise(keys)))
    return [(oid.hex(), Kind.TREE if mode == b"40000" else Kind.BLOB) for mode, _, oid in entries]


def _require(condition: object) -> None:
    if not condition:
        raise NotPlain
