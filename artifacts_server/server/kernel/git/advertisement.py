"""What the server tells a client about its refs and abilities, in protocols v0, v1 and v2."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Literal

from artifacts_server.errors import InvalidInput
from artifacts_server.server.kernel.git import pktline
from artifacts_server.server.kernel.git.objects import ZERO_ID
from artifacts_server.server.kernel.git.pktline import FLUSH, packet
from artifacts_server.server.kernel.git.refs import Ref

Service = Literal["git-upload-pack", "git-receive-pack"]
SERVICES: tuple[Service, ...] = ("git-upload-pack", "git-receive-pack")

MAX_LISTING_ARGUMENTS = 128

_COMMON = [b"object-format=sha1", b"agent=artifacts-server"]
_FETCH = (
    b"multi_ack multi_ack_detailed no-done thin-pack side-band side-band-64k ofs-delta shallow deepen-since "
    b"deepen-not deepen-relative no-progress include-tag allow-tip-sha1-in-want allow-reachable-sha1-in-want "
    b"filter"
).split()
_FETCH_V2 = [b"ls-refs=unborn", b"fetch=shallow wait-for-done filter", b"server-option"]
_PUSH = b"report-status delete-refs side-band-64k quiet atomic ofs-delta".split()


def requested_version(git_protocol: str) -> int:
    offers = git_protocol.split(":")
    return next((version for version in (2, 1) if f"version={version}" in offers), 0)


def capabilities_v2() -> bytes:
    return b"".join(packet(line + b"\n") for line in [b"version 2", *_FETCH_V2, *_COMMON]) + FLUSH


def advertise(
    service: Service, version: int, head: bytes, refs: Sequence[Ref], shallow: Sequence[str] = ()
) -> bytes:
    """Advertises refs in protocol v0 or v1. Pushes have no v2, so a request for it is answered with v0."""
    rows: list[tuple[str, bytes]] = []
    if service == "git-upload-pack":
        capabilities = [*_FETCH, b"symref=HEAD:" + head, *_COMMON]
        rows += [(ref.target, b"HEAD") for ref in refs if ref.name == head]
        for ref in refs:
            rows.append((ref.target, ref.name))
            if ref.peeled:
                rows.append((ref.peeled, ref.name + b"^{}"))
    else:
        capabilities = [*_PUSH, *_COMMON]
        rows += [(ref.target, ref.name) for ref in refs]
    lines = [b"%s %s" % (oid.encode(), name) for oid, name in rows or [(ZERO_ID, b"capabilities^{}")]]
    lines[0] += b"\0" + b" ".join(capabilities)
    lines += [b"shallow " + root.encode() for root in shallow]
    if version == 1:
        lines.insert(0, b"version 1")
    banner = packet(b"# service=%s\n" % service.encode()) + FLUSH
    return banner + b"".join(packet(line + b"\n") for line in lines) + FLUSH


def open_to_sha256(advertisement: bytes) -> bytes:
    """Lets git begin to push a SHA-256 repo to an empty one, so that the refusal can say what to do.

    Git would otherwise stop at the line that stands for no refs, with an error about the protocol.
    """
    line = b"%s %%s\0%s%%s\n" % (ZERO_ID.encode(), b" ".join([*_PUSH, *_COMMON]))
    return advertisement.replace(
        packet(line % (b"capabilities^{}", b"")), packet(line % (b".have", b" object-format=sha256"))
    )


@dataclass(frozen=True)
class RefListing:
    """Protocol v2's `ls-refs` command."""

    prefixes: tuple[bytes, ...]
    symrefs: bool
    peel: bool
    unborn: bool

    @classmethod
    def parse(cls, request: bytes) -> "RefListing | None":
        """Parses an `ls-refs` command, or returns None for a `fetch` command."""
        # Arguments are told by name, not position: isomorphic-git sends no delimiter before them.
        lines = list(islice(pktline.lines(request), MAX_LISTING_ARGUMENTS + 1))
        if b"command=fetch" in lines:
            return None
        if b"command=ls-refs" not in lines:
            raise InvalidInput("malformed git request: the command must be ls-refs or fetch")
        prefixes = [line.removeprefix(b"ref-prefix ") for line in lines if line.startswith(b"ref-prefix ")]
        # Prefixes are a hint, and the client filters again. Matching very many costs more than it saves.
        hint = tuple(prefixes) if prefixes and len(lines) <= MAX_LISTING_ARGUMENTS else (b"",)
        return cls(hint, b"symrefs" in lines, b"peel" in lines, b"unborn" in lines)

    def ranges(self, head: bytes) -> list[bytes]:
        """Gives the fewest prefixes that cover the refs which `answer` needs."""
        found: list[bytes] = []
        for prefix in sorted({head, *self.prefixes}):
            if not found or not prefix.startswith(found[-1]):
                found.append(prefix)
        return [prefix for prefix in found if prefix[:5] == b"refs/"[: len(prefix)]]

    def answer(self, head: bytes, refs: Sequence[Ref]) -> bytes:
        return b"".join(packet(line + b"\n") for line in self._lines(head, refs)) + FLUSH

    def _lines(self, head: bytes, refs: Sequence[Ref]) -> Iterator[bytes]:
        if b"HEAD".startswith(self.prefixes):
            tip = next((ref.target.encode() for ref in refs if ref.name == head), None)
            if tip or (self.unborn and self.symrefs):
                yield (tip or b"unborn") + b" HEAD" + (b" symref-target:" + head if self.symrefs else b"")
        for ref in refs:
            if ref.name.startswith(self.prefixes):
                peeled = b" peeled:" + ref.peeled.encode() if self.peel and ref.peeled else b""
                yield b"%s %s%s" % (ref.target.encode(), ref.name, peeled)
