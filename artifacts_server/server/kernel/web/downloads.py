"""Sending a file: whole or a range of it, and never as something that a browser would run."""

import codecs
import re
from urllib.parse import quote

from aiohttp import hdrs, web

from artifacts_server.common.concurrency import opened_in_thread
from artifacts_server.errors import BeyondTheEnd
from artifacts_server.server.kernel.git.refs import name_to_text
from artifacts_server.server.kernel.read import inspection
from artifacts_server.server.kernel.read.content import Blob
from artifacts_server.server.kernel.storage.lfs_store import LfsFolder
from artifacts_server.server.kernel.web import refusals
from artifacts_server.server.kernel.web.caller import Call
from artifacts_server.server.kernel.web.streams import send_file, stream

INERT = {"X-Content-Type-Options": "nosniff", "Content-Security-Policy": "default-src 'none'; sandbox"}
BINARY = "application/octet-stream"
TEXT = "text/plain; charset=utf-8"

_SAMPLE_BYTES = 8000
_RANGE = re.compile(r"bytes=([0-9]{0,18})-([0-9]{0,18})")
_PASSIVE_TYPES = {
    b"png": "image/png",
    b"jpg": "image/jpeg",
    b"jpeg": "image/jpeg",
    b"gif": "image/gif",
    b"webp": "image/webp",
    b"ico": "image/x-icon",
    b"pdf": "application/pdf",
}


def passive_type(name: bytes) -> str | None:
    _, dot, extension = name.lower().rpartition(b".")
    return _PASSIVE_TYPES.get(extension) if dot else None


async def send_named(call: Call, blob: Blob, name: bytes, *, to_save: bool = False) -> web.StreamResponse:
    """A browser would add ".txt" to the name of a file that it saves as text."""
    media_type = BINARY if to_save else await _safe_type(call, blob, name)
    disposition = (
        f"{'attachment' if to_save else 'inline'}; filename*=UTF-8''{quote(name_to_text(name), safe='')}"
    )
    return await send(call, blob, media_type, disposition=disposition)


async def _safe_type(call: Call, blob: Blob, name: bytes) -> str:
    """HTML, SVG and scripts are plain text."""
    if known := passive_type(name):
        return known
    sample = await inspection.blob_start(call.storage, blob, _SAMPLE_BYTES)
    try:
        codecs.utf_8_decode(sample, "strict", len(sample) == blob.size)
    except UnicodeDecodeError:
        return BINARY
    return BINARY if b"\0" in sample else TEXT


async def send(
    call: Call, blob: Blob, media_type: str = BINARY, *, immutable: bool = False, disposition: str = ""
) -> web.StreamResponse:
    request, etag = call.request, f'"{blob.id}"'
    caching = "private, max-age=31536000, immutable" if immutable else "private, no-cache"
    headers = {**INERT, hdrs.ETAG: etag, hdrs.CACHE_CONTROL: caching, hdrs.ACCEPT_RANGES: "bytes"}
    headers |= {hdrs.CONTENT_DISPOSITION: disposition} if disposition else {}
    if etag in request.headers.get(hdrs.IF_NONE_MATCH, ""):
        return web.Response(status=304, headers=headers)
    asked = request.headers.get(hdrs.RANGE, "") if request.headers.get(hdrs.IF_RANGE, etag) == etag else ""
    part = _part(asked, blob.size)
    if part is not None:
        if not part:
            reply = refusals.as_envelope(BeyondTheEnd(f"the range is outside the file's {blob.size:,} bytes"))
            reply.headers[hdrs.CONTENT_RANGE] = f"bytes */{blob.size}"
            return reply
        headers[hdrs.CONTENT_RANGE] = f"bytes {part.start}-{part.stop - 1}/{blob.size}"
    sent = part or range(blob.size)
    response = web.StreamResponse(
        status=206 if part else 200, headers={**headers, hdrs.CONTENT_TYPE: media_type}
    )
    response.content_length = len(sent)
    if blob.lfs_file and isinstance(store := call.storage.packs.lfs, LfsFolder):
        async with opened_in_thread(lambda: inspection.open_lfs(store, blob)) as file:
            return await send_file(request, response, file, sent)
    return await stream(request, response, inspection.blob_bytes(call.storage, blob, sent.start, sent.stop))


def _part(header: str, size: int) -> range | None:
    """None for the whole file: HTTP says to ignore a header that is not one range of bytes."""
    match = _RANGE.fullmatch(header)
    if not match or not any(match.groups()):
        return None
    first, last = match.groups()
    if not first:
        return range(max(0, size - int(last)), size)
    if last and int(last) < int(first):
        return None
    return range(int(first), min(int(last) + 1, size) if last else size)
