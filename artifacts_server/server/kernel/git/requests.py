"""What a client asks for in a clone or a push, and the report that answers a push."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from artifacts_server.errors import InvalidInput, TooLarge
from artifacts_server.server.kernel.git import pktline
from artifacts_server.server.kernel.git.pktline import FLUSH, packet
from artifacts_server.server.kernel.git.refs import RefUpdate

MAX_COMMAND_BYTES = 16 << 20

_COMMAND = re.compile(rb"([0-9a-f]{40}) ([0-9a-f]{40}) ([^\n]{1,4096})")


_SHA256_COMMAND = re.compile(rb"[0-9a-f]{64} [0-9a-f]{64} ")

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
        """Parses a whole clone's request. Any other, such as a fetch, shallow clone or filter, gives None."""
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


class Sha256Push(InvalidInput):
    def __init__(self) -> None:
        super().__init__(
            "this is a SHA-256 repo, and the server takes only SHA-1. Make one with "
            "'git init --object-format=sha1', and fill it by 'git fast-export --all' and 'git fast-import'"
        )


class ByteStream(Protocol):
    async def read(self, count: int) -> bytes:
        """Reads `count` bytes, or fewer only at the end of the stream."""


@dataclass(frozen=True)
class PushRequest:
    updates: list[RefUpdate]
    capabilities: frozenset[bytes]
    from_shallow_clone: bool
    pointed_at: set[str] = field(default_factory=set)
    """The LFS objects that its pack has pointers to, once that has been read."""

    @classmethod
    async def read(cls, stream: ByteStream) -> "PushRequest":
        """Reads a push's commands, up to the pack's first byte."""
        updates: dict[bytes, RefUpdate] = {}
        capabilities: set[bytes] = set()
        shallow = False
        room = MAX_COMMAND_BYTES
        while (length := pktline.payload_length(await stream.read(4))) is not None:
            room -= length + 4
            if room < 0:
                raise TooLarge.over("the push's list of refs", MAX_COMMAND_BYTES)
            line, _, offered = (await stream.read(length)).removesuffix(b"\n").partition(b"\0")
            capabilities.update(offered.split())
            if line.startswith(b"shallow "):
                shallow = True
                continue
            match = _COMMAND.fullmatch(line)
            if not match and _SHA256_COMMAND.match(line):
                raise Sha256Push
            if not match:
                raise InvalidInput("malformed git request: expected '<old SHA-1> <new SHA-1> <ref>'")
            if match[3] in updates:
                raise InvalidInput("malformed git request: it updates one ref twice")
            updates[match[3]] = RefUpdate(match[3], match[1].decode(), match[2].decode())
        return cls(list(updates.values()), frozenset(capabilities), shallow)

    @property
    def atomic(self) -> bool:
        return b"atomic" in self.capabilities

    @property
    def wants_report(self) -> bool:
        return bool(self.capabilities & {b"report-status", b"report-status-v2"})

    @property
    def keepalive(self) -> bytes:
        return packet(pktline.DATA_BAND) if self._banded else b""

    @property
    def _banded(self) -> bool:
        return b"side-band-64k" in self.capabilities

    def report(self, rejected: Mapping[bytes, str], unpack: str = "ok") -> bytes:
        lines = [b"unpack " + _one_line(unpack)]
        for update in self.updates:
            reason = rejected.get(update.name)
            lines.append(b"ng %s %s" % (update.name, _one_line(reason)) if reason else b"ok " + update.name)
        status = b"".join(packet(line + b"\n") for line in lines) + FLUSH if self.wants_report else b""
        return pktline.banded(pktline.DATA_BAND, status) + FLUSH if self._banded else status

    def warning(self, text: str) -> bytes:
        """Makes a line that git shows to its user, before the report."""
        return pktline.banded(pktline.PROGRESS_BAND, f"warning: {text}\n".encode()) if self._banded else b""

    def refusal(self, cause: str) -> bytes:
        """Makes the report for a push that fails as a whole."""
        return self.report(dict.fromkeys((update.name for update in self.updates), cause), unpack=cause)


def _one_line(text: str) -> bytes:
    return " ".join(text.split())[:1000].encode("utf-8", "replace")
