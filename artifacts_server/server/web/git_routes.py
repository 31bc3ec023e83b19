"""Git's smart HTTP protocol."""

import asyncio
import re
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import AsyncExitStack
from functools import wraps

from aiohttp import hdrs, web

from artifacts_server.common.concurrency import cancelled
from artifacts_server.errors import InvalidInput, Stalled, TooLarge
from artifacts_server.server.kernel.auth.access import Address, Destination
from artifacts_server.server.kernel.git.advertisement import SERVICES, open_to_sha256, requested_version
from artifacts_server.server.kernel.git.pktline import ERROR_BAND, FLUSH, packet
from artifacts_server.server.kernel.git.requests import PushRequest, Sha256Push
from artifacts_server.server.kernel.read import fetch
from artifacts_server.server.kernel.storage.reply_cache import Kept
from artifacts_server.server.kernel.web import refusals
from artifacts_server.server.kernel.web.caller import Call
from artifacts_server.server.kernel.web.streams import RequestBody, send_file, stream

USUAL_FETCH_BYTES = 1 << 20
MAX_FETCH_REQUEST_BYTES = 16 << 20
KEEPALIVE_SECONDS = 5

_REPO = "/git/{namespace}/{repo}"
# Libraries also call themselves git, with another form of version.
_GIT_ITSELF = re.compile(r"git/\d+\.\d+\.\d+\S*( \(Apple Git.*)?")

routes = web.RouteTableDef()


def _headers(media_type: str) -> dict[str, str]:
    return {hdrs.CONTENT_TYPE: f"application/x-{media_type}", hdrs.CACHE_CONTROL: "no-cache"}


def _git_route(
    handler: Callable[[Call, Address], Awaitable[web.StreamResponse]],
) -> Callable[[web.Request], Awaitable[web.StreamResponse]]:
    @wraps(handler)
    async def handle(request: web.Request) -> web.StreamResponse:
        try:
            if await _is_anonymous_probe(request):
                return web.Response(headers=_headers(f"{request.path.rpartition('/')[2]}-result"))
            call = await Call.authenticate(request)
            return await handler(call, call.address_of(request.match_info["repo"].removesuffix(".git")))
        except Exception as failure:
            return refusals.as_text(refusals.as_refusal(failure))

    return handle


async def _is_anonymous_probe(request: web.Request) -> bool:
    """Says whether a request is the lone flush that git sends before a large one.

    That flush at times has no credential, and git gives up on a 401.
    """
    if request.content_length != len(FLUSH) or hdrs.AUTHORIZATION in request.headers:
        return False
    return request.path.endswith("-pack") and await RequestBody(request).read(len(FLUSH) + 1) == FLUSH


def _version(call: Call) -> int:
    return requested_version(call.request.headers.get("Git-Protocol", ""))


@routes.get(_REPO + "/info/refs")
@_git_route
async def advertise(call: Call, address: Address) -> web.StreamResponse:
    asked = call.request.query.get("service")
    service = next((each for each in SERVICES if each == asked), None)
    if not service:
        raise InvalidInput(
            "only git's smart protocol is served: service must be git-upload-pack or git-receive-pack"
        )
    version = _version(call)
    body = await fetch.advertise(call.catalog, address, service, version)
    if service == "git-receive-pack" and _GIT_ITSELF.fullmatch(call.request.headers.get(hdrs.USER_AGENT, "")):
        body = open_to_sha256(body)
    return web.Response(body=body, headers=_headers(f"{service}-advertisement"))


@routes.post(_REPO + "/git-upload-pack")
@_git_route
async def upload_pack(call: Call, address: Address) -> web.StreamResponse:
    version, body = _version(call), RequestBody(call.request)
    headers = _headers("git-upload-pack-result")
    # Once the whole request is here, authorising and answering it can be one read.
    known = None if call.request.content.is_eof() else await address.read(call.catalog)
    wants = await body.read(USUAL_FETCH_BYTES)
    async with AsyncExitStack() as held:
        if len(wants) == USUAL_FETCH_BYTES:
            await held.enter_async_context(call.services.large_fetches.slot())
            wants += await body.read(MAX_FETCH_REQUEST_BYTES + 1 - len(wants))
            if len(wants) > MAX_FETCH_REQUEST_BYTES:
                raise TooLarge.over("the fetch request", MAX_FETCH_REQUEST_BYTES)
        repo, ready = await fetch.answer_from_catalog(call.catalog, address, known, version, wants)
        if ready is not None:
            return web.Response(body=ready, headers=headers)
        reply = await held.enter_async_context(
            fetch.answer_from_git(call.storage, call.grant, repo, version, wants)
        )
        response = web.StreamResponse(headers=headers)
        if isinstance(reply, Kept):
            response.content_length = reply.size
            return await send_file(call.request, response, reply.file, range(reply.size))
        try:
            return await stream(call.request, response, reply)
        except InvalidInput as refusal:
            if not call.request.headers.get(hdrs.USER_AGENT, "").startswith("git/"):
                raise
            # Git shows this packet to its user, and of a failed POST only the status.
            return web.Response(body=packet(f"ERR {refusal}".encode()), headers=headers)


@routes.post(_REPO + "/git-receive-pack")
@_git_route
async def receive_pack(call: Call, address: Address) -> web.StreamResponse:
    destination = await call.services.destinations.authorise(address)
    body = RequestBody(call.request)
    headers = _headers("git-receive-pack-result")
    try:
        request = await PushRequest.read(body)
    except Sha256Push as refusal:
        await body.discard()
        return web.Response(body=packet(ERROR_BAND + f"{refusal}\n".encode()), headers=headers)
    if not request.updates:
        return web.Response(headers=headers)
    try:
        start = await call.services.pushes.try_small(destination, request, body)
    except Exception as failure:
        return web.Response(body=await _refusal(request, body, failure), headers=headers)
    if start is None:
        warning = await call.services.pushes.warning(destination, request)
        return web.Response(body=warning + request.report({}), headers=headers)
    reply = _push_reply(call, destination, request, start, body)
    return await stream(call.request, web.StreamResponse(headers=headers), reply, is_counted=False)


async def _push_reply(
    call: Call, destination: Destination, request: PushRequest, start: bytes, body: RequestBody
) -> AsyncGenerator[bytes, None]:
    pushes = call.services.pushes
    async with AsyncExitStack() as cleanup:
        try:
            received = await cleanup.enter_async_context(pushes.receive(request, start, body))
            applying = asyncio.create_task(pushes.apply(destination, request, received))
            cleanup.push_async_callback(cancelled, applying)
            while not (await asyncio.wait([applying], timeout=KEEPALIVE_SECONDS))[0]:
                yield request.keepalive
            report = request.report(applying.result())
            report = await pushes.warning(destination, request) + report
        except Exception as failure:
            report = await _refusal(request, body, failure)
        yield report


async def _refusal(request: PushRequest, body: RequestBody, failure: Exception) -> bytes:
    """Puts a failure into git's report, since git does not show the body of a failed POST."""
    if isinstance(failure, Stalled) or not request.wants_report:
        raise failure
    await body.discard()
    return request.refusal(str(refusals.as_refusal(failure)))
