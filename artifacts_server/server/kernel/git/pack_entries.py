"""The header before each object in a pack."""

from typing import NamedTuple

OFFSET_DELTA, ID_DELTA = 6, 7


class EntryHeader(NamedTuple):
    type: int
    """A `Kind`, or one of the two kinds of delta."""
    size: int
    """Of the inflated data, which for a delta is the delta itself."""
    base: int | str | None
    """How many bytes before this entry a delta's base is, or else its id."""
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
    """Seven bits a byte, lowest first. Returns the number and where it ends."""
    size = 0
    for count in range(9):
        size |= (data[start + count] & 0x7F) << 7 * count
        if not data[start + count] & 0x80:
            return size, start + count + 1
    raise ValueError("a size is too long")
