"""A request for the whole history of some commits, which needs no negotiation."""

import re
from typing import NamedTuple

from artifacts_server.server.kernel.git import pktline
from artifacts_server.server.kernel.git.pktline import FLUSH, packet

_MAX_BYTES = 16 << 10
_WANT = re.compile(rb"want ([0-9a-f]{40})")
_HARMLESS = re.compile(
    rb"command=fetch|done|thin-pack|ofs-delta|no-progress|include-tag|object-format=sha1|agent=\S+"
    rb"|multi_ack|multi_ack_detailed|no-done|side-band-64k|deepen-since|deepen-not"
)


class CloneRequest(NamedTuple):
    version: int
    wants: set[str]

    @classmethod
    def parse(cls, version: int, request: bytes) -> "CloneRequest | None":
        """None for any other request, such as a fetch, a shallow clone or a filter."""
        if len(request) > _MAX_BYTES:
            return None
        lines = list(pktline.lines(request))
        if version == 2:
            complete = b"done" in lines and request.endswith(FLUSH)
        else:
            first = lines[0].split(b" ") if lines else []
            complete = b"side-band-64k" in first and request.endswith(FLUSH + packet(b"done\n"))
            lines[:1] = [b" ".join(first[:2]), *first[2:]]
        wants = {want[1].decode() for line in lines if (want := _WANT.fullmatch(line))}
        understood = all(_WANT.fullmatch(line) or _HARMLESS.fullmatch(line) for line in lines)
        return cls(version, wants) if complete and wants and understood and b"have " not in request else None

    def answer(self, pack: bytes) -> bytes:
        opening = packet(b"packfile\n" if self.version == 2 else b"NAK\n")
        return opening + pktline.banded(pktline.DATA_BAND, pack) + FLUSH
