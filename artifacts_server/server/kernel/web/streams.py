"""Reading bodies and sending long replies and files, so that no slow client holds memory or a process."""

import asyncio
import codecs
import os
import re
import time
from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing, contextmanager, suppress
from itertools import pairwise
from typing import BinaryIO
from urllib.parse import quote

from aiohttp import hdrs, web
from aiohttp.http import HttpProcessingError

from artifacts_server.common.concurrency import cancelled, in_thread, opened_in_thread
from artifacts_server.errors import BeyondTheEnd, InvalidInput, Refusal, Stalled, TooLarge
from artifacts_server.server.kernel.git.refs import name_to_text
from artifacts_server.server.kernel.read import inspection
from artifacts_server.server.kernel.read.content import Blob
from artifacts_server.server.kernel.storage.pack_store import LfsFolder
from artifacts_server.server.kernel.web import envelope, refusals
from artifacts_server.server.kernel.web.caller import STATE, Call

DISCARD_SECONDS = 60
READS_BEFORE_YIELDING = 32
# Sending less than this counts as stalling, so that a trickle of bytes cannot hold a request open.
LEAST_PROGRESS_BYTES = 4096
BUFFERED_BYTES = 64 << 10
BLOCK_BYTES = 256 << 10
SENDFILE_BYTES = 1 << 20
QUICK_SECONDS = 0.1
READ_AHEAD_BYTES = 16 << 20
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

Blocks = AsyncGenerator[bytes, None]


class RequestBody:
    """A request's body. aiohttp has undone any Content-Encoding, so sizes here are after decompression."""

    def __init__(self, request: web.Request) -> None:
        self._request = request
        self._content = request.content
        self._reads = 0
        self._patience = request[STATE].services.settings.stall_seconds
        self._waited = 0.0
        self._progress = 0

    async def read(self, count: int) -> bytes:
        blocks = []
        while count and (block := await self.some(count)):
            blocks.append(block)
            count -= len(block)
        return b"".join(blocks)

    async def read_all(self, limit: int, what: str) -> bytes:
        if (self._request.content_length or 0) <= limit and len(body := await self.read(limit + 1)) <= limit:
            return body
        raise TooLarge.over(what, limit)

    async def discard(self) -> None:
        """Reads and drops the rest, since git reads a refusal only after it has sent everything."""
        with suppress(TimeoutError, Refusal):
            async with asyncio.timeout(DISCARD_SECONDS):
                while await self.some(1 << 16):
                    pass

    async def some(self, count: int) -> bytes:
        """Reads up to `count` bytes, as soon as there are any. At the end it returns none."""
        # Asking for little at a time also bounds how much aiohttp inflates ahead.
        count = min(count, 1 << 18)
        self._reads += 1
        if self._reads % READS_BEFORE_YIELDING == 0:
            await asyncio.sleep(0)  # A body that is all there already would otherwise keep the loop.
        try:
            if not (block := self._content.read_nowait(count)) and not self._content.at_eof():
                started = time.monotonic()
                async with asyncio.timeout(self._patience - self._waited):
                    block = await self._content.read(count)
                self._waited += time.monotonic() - started
            self._progress += len(block)
            if self._progress >= LEAST_PROGRESS_BYTES:
                self._waited, self._progress = 0, 0
            return block
        except TimeoutError:
            raise Stalled(
                f"the request sent next to nothing for {self._patience:g} s (ARTIFACTS_STALL_SECONDS)"
            ) from None
        except (web.RequestPayloadError, HttpProcessingError, ConnectionError):
            raise InvalidInput("the request's body is cut short, or is not in its stated encoding") from None


async def stream(
    request: web.Request, response: web.StreamResponse, blocks: Blocks, *, is_counted: bool = True
) -> web.StreamResponse:
    """Streams a reply. A failure before the first block is raised, and a later one breaks the connection."""
    async with aclosing(blocks):
        first = await anext(blocks, None)
        if is_counted and first is not None:
            state = request[STATE]
            state.held.append(await state.services.reply_bytes.take(max(len(first), BLOCK_BYTES)))
        response.headers.update(envelope.messages_header(request[STATE].messages))
        return await _send(request, response, first, blocks)


def large_size(request: web.Request, response: web.StreamResponse) -> int:
    """Gives a large reply's size, or 0 if the connection's buffers take it at once or it has been sent."""
    body = response.body if isinstance(response, web.Response) and request.method != hdrs.METH_HEAD else None
    return len(body) if isinstance(body, bytes) and len(body) > BUFFERED_BYTES else 0


async def send_large(request: web.Request, whole: web.StreamResponse) -> web.StreamResponse:
    assert isinstance(whole, web.Response) and isinstance(whole.body, bytes)
    response = web.StreamResponse(status=whole.status, headers=whole.headers)
    response.content_length = len(whole.body)
    return await _send(request, response, whole.body, None)


async def _send(
    request: web.Request, response: web.StreamResponse, block: bytes | None, rest: Blocks | None
) -> web.StreamResponse:
    patience = request[STATE].services.settings.stall_seconds
    with _aborted_on_failure(request):
        await response.prepare(request)
        while block is not None:
            for start in range(0, len(block), BLOCK_BYTES):
                async with asyncio.timeout(patience):
                    await response.write(memoryview(block)[start : start + BLOCK_BYTES])
            block = await anext(rest, None) if rest else None
    return response


async def send_file(
    request: web.Request, response: web.StreamResponse, file: BinaryIO, part: range
) -> web.StreamResponse:
    """Sends part of a file by `sendfile`. A thread reads ahead, so that the loop waits for no disk."""
    spans = [part[start : start + READ_AHEAD_BYTES] for start in range(0, len(part), READ_AHEAD_BYTES)]
    reading = asyncio.create_task(in_thread(_read_ahead, file, part[:READ_AHEAD_BYTES]))
    response.headers.update(envelope.messages_header(request[STATE].messages))
    try:
        with _aborted_on_failure(request):
            await response.prepare(request)
            for span, following in pairwise([*spans, range(0)]) if request.method != hdrs.METH_HEAD else ():
                await reading
                reading = asyncio.create_task(in_thread(_read_ahead, file, following))
                await _send_span(request, file, span)
    finally:
        await cancelled(reading)
    return response


async def _send_span(request: web.Request, file: BinaryIO, span: range) -> None:
    """Sends a span in pieces. A slow client gets small ones, so that it does not seem to have stalled."""
    loop, patience = asyncio.get_running_loop(), request[STATE].services.settings.stall_seconds
    size = BLOCK_BYTES
    while piece := span[:size]:
        if not request.transport or request.transport.is_closing():
            raise ConnectionResetError
        started = loop.time()
        async with asyncio.timeout(patience):
            await loop.sendfile(request.transport, file, piece.start, len(piece))
        span, size = span[size:], SENDFILE_BYTES if loop.time() - started < QUICK_SECONDS else BLOCK_BYTES


def _read_ahead(file: BinaryIO, span: range) -> None:
    unused = bytearray(BLOCK_BYTES)
    for start in span[::BLOCK_BYTES]:
        os.preadv(file.fileno(), [unused], start)


@contextmanager
def _aborted_on_failure(request: web.Request) -> Iterator[None]:
    try:
        yield
    except Exception as failure:
        if not isinstance(failure, TimeoutError | ConnectionError):
            refusals.as_refusal(failure)  # This logs it, if it is unexpected.
        if request.transport:
            request.transport.abort()


def passive_type(name: bytes) -> str | None:
    """Gives the media type of an image or a PDF, which a browser may show. Other names give None."""
    _, dot, extension = name.lower().rpartition(b".")
    return _PASSIVE_TYPES.get(extension) if dot else None


async def send_named_download(
    call: Call, blob: Blob, name: bytes, *, to_save: bool = False
) -> web.StreamResponse:
    """Sends a file under its name. One to save goes as binary, since a browser adds ".txt" to text."""
    media_type = BINARY if to_save else await _safe_type(call, blob, name)
    disposition = (
        f"{'attachment' if to_save else 'inline'}; filename*=UTF-8''{quote(name_to_text(name), safe='')}"
    )
    return await send_download(call, blob, media_type, disposition=disposition)


async def _safe_type(call: Call, blob: Blob, name: bytes) -> str:
    """Chooses a media type that a browser will not run. HTML, SVG and scripts are plain text."""
    if known := passive_type(name):
        return known
    sample = await inspection.blob_start(call.storage, blob, _SAMPLE_BYTES)
    try:
        codecs.utf_8_decode(sample, "strict", len(sample) == blob.size)
    except UnicodeDecodeError:
        return BINARY
    return BINARY if b"\0" in sample else TEXT


async def send_download(
    call: Call, blob: Blob, media_type: str = BINARY, *, immutable: bool = False, disposition: str = ""
) -> web.StreamResponse:
    request, etag = call.request, f'"{blob.id}"'
    caching = "private, max-age=31536000, immutable" if immutable else "private, no-cache"
    headers = {**INERT, hdrs.ETAG: etag, hdrs.CACHE_CONTROL: caching, hdrs.ACCEPT_RANGES: "bytes"}
    headers |= {hdrs.CONTENT_DISPOSITION: disposition} if disposition else {}
    if etag in request.headers.get(hdrs.IF_NONE_MATCH, ""):
        return web.Response(status=304, headers=headers)
    asked = request.headers.get(hdrs.RANGE, "") if request.headers.get(hdrs.IF_RANGE, etag) == etag else ""
    part = _requested_range(asked, blob.size)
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


def _requested_range(header: str, size: int) -> range | None:
    """Parses a Range header. None means the whole file: HTTP says to ignore all but one range of bytes."""
    match = _RANGE.fullmatch(header)
    if not match or not any(match.groups()):
        return None
    first, last = match.groups()
    if not first:
        return range(max(0, size - int(last)), size)
    if last and int(last) < int(first):
        return None
    return range(int(first), min(int(last) + 1, size) if last else size)
