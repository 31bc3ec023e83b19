"""A REST route is a function whose annotations say what it takes and gives."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar, get_type_hints

from aiohttp import web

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

    async def handle(self, request: web.Request) -> web.StreamResponse:
        try:
            call = await Call.authenticate(request)
            arguments = {}
            if "query" in self.hints:
                arguments["query"] = inputs.validated(self.hints["query"], dict(request.query))
            if "body" in self.hints:
                arguments["body"] = await inputs.small_body(request, self.hints["body"])
            result = await self.handler(call, **arguments)
            return result if isinstance(result, web.StreamResponse) else envelope.success(result, self.status)
        except Exception as failure:
            return refusals.as_envelope(refusals.as_refusal(failure))


@dataclass
class Api:
    endpoints: list[Endpoint] = field(default_factory=list)

    def route(self, method: str, path: str, status: int = 200) -> Callable[[Handler], Handler]:
        def register(handler: Handler) -> Handler:
            self.endpoints.append(Endpoint(method, path, status, handler, get_type_hints(handler)))
            return handler

        return register
