"""A REST route is a function whose annotations say what it takes and gives."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from functools import partial, update_wrapper
from typing import Any, TypeVar, get_type_hints

from aiohttp import web

from artifacts_server.tasks import in_thread
from artifacts_server.web import refusals
from artifacts_server.web.caller import Call
from artifacts_server.web.rest import envelope, inputs

Handler = TypeVar("Handler", bound=Callable[..., Awaitable[Any]])

N = "/namespaces/{namespace}"
R = N + "/repos/{repo}"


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

    def named_handler(self) -> Callable[[web.Request], Awaitable[web.StreamResponse]]:
        """Logs and metrics name a route by its function."""
        return update_wrapper(partial(self._handle), self.handler, assigned=["__name__"], updated=[])

    async def _handle(self, request: web.Request) -> web.StreamResponse:
        try:
            call = await Call.authenticate(request)
            arguments = {}
            if "query" in self.hints:
                arguments["query"] = inputs.validated(self.hints["query"], dict(request.query))
            if "body" in self.hints:
                arguments["body"] = await inputs.small_body(request, self.hints["body"])
            result = await self.handler(call, **arguments)
            if self.is_large:
                return await in_thread(envelope.success, result, self.status)
            return result if isinstance(result, web.StreamResponse) else envelope.success(result, self.status)
        except Exception as failure:
            return refusals.as_envelope(refusals.as_refusal(failure))


@dataclass
class Api:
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
    ) -> Callable[[Handler], Handler]:
        def register(handler: Handler) -> Handler:
            hints = get_type_hints(handler)
            types = (takes or hints.get("body"), gives or hints["return"])
            self.endpoints.append(Endpoint(method, path, status, handler, hints, *types, large))
            return handler

        return register
