"""REST routes, each a function whose annotations say what it takes and gives."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from functools import partial, update_wrapper
from typing import Any, TypeVar, get_type_hints

from aiohttp import web

from artifacts_server.server.kernel.auth.grants import NOBODY
from artifacts_server.server.kernel.repos import namespaces
from artifacts_server.server.kernel.web import envelope, inputs, refusals
from artifacts_server.server.kernel.web.caller import STATE, Call
from artifacts_server.wire.base import Page, Query, RightsBody

Handler = TypeVar("Handler", bound=Callable[..., Awaitable[Any]])

N = "/namespaces/{namespace}"
R = N + "/repos/{repo}"
_FREEING_SPACE = ("/purge", "/trim", "/gc", "/limits")


@dataclass(frozen=True)
class Endpoint:
    method: str
    path: str
    status: int
    handler: Callable[..., Awaitable[Any]]
    hints: dict[str, Any]
    takes: Any
    """The model of its body, also when the handler reads that itself."""
    gives: Any
    """The type of its result, also when the handler builds the reply itself. `bytes` has no envelope."""
    is_large: bool
    """Whether its JSON can be long enough to hold up the event loop."""
    is_public: bool
    """Whether it needs no token."""

    def named_handler(self) -> Callable[[web.Request], Awaitable[web.StreamResponse]]:
        """Makes the aiohttp handler. It has the function's name, by which logs and metrics name a route."""
        return update_wrapper(partial(self._handle), self.handler, assigned=["__name__"], updated=[])

    async def _handle(self, request: web.Request) -> web.StreamResponse:
        try:
            call, arguments = await self._read(request)
            if self.method == "DELETE" or (self.method != "GET" and self.path.endswith(_FREEING_SPACE)):
                async with call.services.housekeeping.room.made():
                    result = await self.handler(call, **arguments)
            else:
                result = await self.handler(call, **arguments)
            if isinstance(result, web.StreamResponse):
                return result
            if not (result.items if isinstance(result, Page) else result != []):
                await explain_missing_namespace(call)
            if self.is_large:
                return await call.catalog.threads.run(envelope.success, result, self.status, call.messages)
            return envelope.success(result, self.status, call.messages)
        except Exception as failure:
            return refusals.as_envelope(refusals.as_refusal(failure), request[STATE].messages)

    async def _read(self, request: web.Request) -> tuple[Call, dict[str, Any]]:
        had_arrived = request.content.is_eof()
        call = Call(request, NOBODY) if self.is_public else await Call.authenticate(request)
        arguments: dict[str, Any] = {}
        if "query" in self.hints or request.query_string:
            grants_rights = bool(self.takes) and issubclass(self.takes, RightsBody)
            query = inputs.query(call, self.hints.get("query", Query), grants_rights=grants_rights)
            arguments |= {"query": query} if "query" in self.hints else {}
        if "body" in self.hints:
            arguments["body"] = await inputs.small_body(call, self.hints["body"])
        elif not self.takes and request.body_exists:
            await inputs.ignore_body(call)
        else:
            return call, arguments
        # A caller can hold its body back for as long as it likes, and its token may have ended meanwhile.
        return call if had_arrived or self.is_public else await Call.authenticate(request), arguments


async def explain_missing_namespace(call: Call) -> None:
    place = call.request.match_info
    if "namespace" in place and "repo" not in place:
        hint = await namespaces.hint_if_missing(call.catalog, call.grant, call.namespace)
        if hint:
            call.tell(hint)


@dataclass
class Api:
    """A list of REST routes, which the decorator `route` adds to."""

    endpoints: list[Endpoint] = field(default_factory=list)

    def route(
        self,
        method: str,
        path: str,
        status: int = 200,
        *,
        takes: Any = None,
        gives: Any = None,
        large: bool = False,
        public: bool = False,
    ) -> Callable[[Handler], Handler]:
        def register(handler: Handler) -> Handler:
            annotated = get_type_hints(handler)
            types = (takes or annotated.get("body"), gives or annotated["return"])
            self.endpoints.append(Endpoint(method, path, status, handler, annotated, *types, large, public))
            return handler

        return register
