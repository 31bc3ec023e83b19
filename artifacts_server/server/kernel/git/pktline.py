"""Git's framing: each packet starts with its own length in four hex digits."""

import re
from collections.abc import Iterator

from dulwich.protocol import pkt_line

from artifacts_server.errors import InvalidInput

FLUSH = b"0000"
MAX_PACKET_BYTES = 65520
DATA_BAND, PROGRESS_BAND, ERROR_BAND = b"\x01", b"\x02", b"\x03"

_LENGTH = re.compile(rb"[0-9a-fA-F]{4}")


def packet(payload: bytes) -> bytes:
    return pkt_line(payload)


def banded(band: bytes, data: bytes) -> bytes:
    """Frames data as packets of one side band."""
    room = MAX_PACKET_BYTES - 5
    return b"".join(packet(band + data[start : start + room]) for start in range(0, len(data), room))


def payload_length(prefix: bytes) -> int | None:
    """Reads a payload's length from its prefix. A flush or a delimiter has no payload, and gives None."""
    length = int(prefix, 16) if _LENGTH.fullmatch(prefix) else -1
    if length in (0, 1):
        return None
    if not 4 <= length <= MAX_PACKET_BYTES:
        raise InvalidInput("malformed git request: a packet has no valid length")
    return length - 4


def lines(request: bytes) -> Iterator[bytes]:
    """Yields the payloads before the first flush, without their optional LF. It skips one delimiter."""
    position, delimited = 0, False
    while position < len(request):
        prefix = request[position : position + 4]
        length = payload_length(prefix)
        position += 4
        if length is None:
            if prefix == FLUSH or delimited:
                return
            delimited = True
        elif position + length > len(request):
            raise InvalidInput("malformed git request: it ends inside a packet")
        else:
            yield request[position : position + length].removesuffix(b"\n")
            position += length
