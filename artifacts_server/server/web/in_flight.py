"""Counting requests: to refuse those that are too many, and so that a stopping server can wait for the rest.

aiohttp's own shutdown stops reading from its connections, which would cut off a push in mid-upload.
"""

import asyncio
import time
from contextlib import suppress
from http import HTTPStatus

from aiohttp import hdrs, web
from aiohttp.typedefs import Handler

from artifacts_server.common.fairness import CALLER, Caller
from artifacts_server.errors import Unavailable
from artifacts_server.server.features.traces import routes
from artifacts_server.server.kernel.services import Services
from artifacts_server.server.kernel.web import refusals, streams
from artifacts_server.server.kernel.web.caller import STATE, RequestState
from artifacts_server.server.web.observing import Observer

# This is the status that nginx logs for a client that left before its reply.
CLIENT_LEFT = 499
_READS_BY_POST = ("/blobs", "/examples/search", "/git-upload-pack", "/objects/batch")


class InFlight:
    """The middleware that counts the requests under way."""

    def __init__(self, services: Services, observer: Observer) -> None:
        self._services, self._observer, self._load = services, observer, services.housekeeping.load
        self._max_requests, self._patience = services.settings.max_requests, services.settings.wait_seconds
        self._health, self._turns = services.storage.health, services.storage.catalog.writer_priority
        self._count = 0
        self.is_stopping = False
        self._idle = asyncio.Event()
        observer.in_flight.set_function(lambda: self._count)

    @web.middleware
    async def track(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        if request.path in ("/healthz", "/readyz", "/metrics"):  # They must tell of an overload, not join it.
            return await handler(request)
        started, status = time.perf_counter(), CLIENT_LEFT
        self._count += 1
        self._load.note_request()
        CALLER.set(Caller("", "anonymous", self._patience, self._load.requests))
        state = request[STATE] = RequestState(self._services)
        try:
            await self._turns.give_way()
            response = (
                _refused(request, cause) if (cause := self._obstacle()) else await _answer(request, handler)
            )
            # aiohttp drops a connection after an unreadable body, and the client should know it.
            if self.is_stopping or request.content.exception():
                response.force_close()
            status = response.status
            return response
        except Unavailable as refusal:
            status = HTTPStatus.SERVICE_UNAVAILABLE.value
            return _refused(request, str(refusal))
        except web.HTTPException as reply:
            status = reply.status
            raise
        finally:
            for release in state.held:
                release()
            self._count -= 1
            self._observer.observe(request, state.token_id, status, time.perf_counter() - started)
            if self.is_stopping and not self._count:
                self._idle.set()

    def _obstacle(self) -> str | None:
        if self._count > self._max_requests:
            return "the server is busy: too many requests are under way (ARTIFACTS_MAX_REQUESTS)"
        return self._health.outage

    async def finish(self, seconds: float) -> None:
        """Marks the server as stopping, and waits up to `seconds` for the requests under way."""
        self.is_stopping = True
        with suppress(TimeoutError):
            if self._count:
                await asyncio.wait_for(self._idle.wait(), seconds)


async def _answer(request: web.Request, handler: Handler) -> web.StreamResponse:
    """Runs the handler, and sends a large reply itself, so that its memory is counted and it cannot stall."""
    response = await handler(request)
    if not (size := streams.large_size(request, response)):
        return response
    replies = request[STATE].services.reply_bytes
    if release := replies.take_now(size):
        request[STATE].held.append(release)
    elif request.method == hdrs.METH_GET:
        del response  # It would keep its memory while it waits, so it is made again.
        request[STATE].held.append(await replies.take(size))
        response = await handler(request)
    elif request.path.endswith(_READS_BY_POST):  # Any other reply may tell of a write that has landed.
        raise Unavailable("the server is busy: too many replies wait for their clients to read them")
    return await streams.send_large(request, response) if streams.large_size(request, response) else response


def _refused(request: web.Request, cause: str) -> web.Response:
    refusal = Unavailable(cause)
    if request.match_info.handler is routes.export_traces:
        return routes.as_status(request, refusal)
    return (
        refusals.as_text(refusal)
        if request.path.startswith(("/git/", "/ui"))
        else refusals.as_envelope(refusal)
    )
