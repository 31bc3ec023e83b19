"""The agent host's HTTP routes."""

import asyncio
import hmac
import json
import socket
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from aiohttp import web
from aiohttp.typedefs import Handler
from pydantic import BaseModel, Field, ValidationError

from artifacts_server.client import ApiError, ArtifactsError
from artifacts_server.codemode.agents import Agents
from artifacts_server.codemode.executions import MAX_CODE_CHARACTERS
from artifacts_server.codemode.values import AgentError
from artifacts_server.common.serving import BACKLOG, stop_signal
from artifacts_server.common.validation import Problem
from artifacts_server.wire.runs import Language
from artifacts_server.wire.tokens import ExampleScope, without_expiry

Model = TypeVar("Model", bound=BaseModel)
Route = Callable[[Agents, str, web.Request], Awaitable[Any]]

SHUTDOWN_SECONDS = 60
USAGE = """Routes, under /agents/{name}:
  POST /execute[?language=python]   the code, as the body
  POST /ask                         {"question", "useExamples", "scope", "language", "session", "labels"}
  POST /approve, /reject, /rollback {"executionId"}
  POST /snippets                    {"executionId", "name", "description"}
  POST /flush
  GET  /commits, /paused, /snippets, /examples?question=&scope=
"""


class _Question(BaseModel, validate_by_name=True):
    question: str = Field(min_length=1, max_length=1000)
    scope: ExampleScope = "lamps"
    use_examples: bool = Field(True, alias="useExamples", strict=True)
    language: Language = "js"


class _Ask(_Question):
    session: str | None = None
    labels: dict[str, Any] | None = None


class _Decision(BaseModel, validate_by_name=True):
    execution_id: str = Field(alias="executionId", max_length=256)
    seq: int | None = None


class _Snippet(_Decision):
    name: str
    description: str = Field("", max_length=1000)


class _Execute(BaseModel):
    language: Language = "js"
    intent: str | None = Field(None, max_length=1000)
    session: str | None = None


def _checked(model: type[Model], given: Any) -> Model:
    try:
        return (
            model.model_validate_json(given) if isinstance(given, str) else model.model_validate(dict(given))
        )
    except ValidationError as invalid:
        raise AgentError(f"Invalid {Problem.first_of(invalid).describe('body')}") from None


async def _text(request: web.Request) -> str:
    try:
        return (await request.read()).decode("utf-8-sig")
    except UnicodeDecodeError:
        raise AgentError("the body is not UTF-8") from None


async def _execute(agents: Agents, name: str, request: web.Request) -> Any:
    labels = [each.partition("=") for each in request.query.getall("label", [])]
    if not all(sign for _, sign, _ in labels):
        raise AgentError("Invalid label: it must be KEY=VALUE")
    options: dict[str, Any] = dict(
        _checked(_Execute, request.query), labels={key: value for key, _, value in labels}
    )
    return await agents.execute(name, await _text(request), **options)


async def _ask(agents: Agents, name: str, request: web.Request) -> Any:
    answered = await agents.ask(name, **dict(_checked(_Ask, await _text(request))))
    return _json(answered, 502 if answered["error"] else 200)


async def _examples(agents: Agents, name: str, request: web.Request) -> Any:
    asked = _checked(_Question, request.query)
    return await agents.examples(name, asked.question, asked.scope)


async def _approve(agents: Agents, name: str, request: web.Request) -> Any:
    return await agents.approve(name, **dict(_checked(_Decision, await _text(request))))


async def _reject(agents: Agents, name: str, request: web.Request) -> Any:
    return await agents.reject(name, **dict(_checked(_Decision, await _text(request))))


async def _rollback(agents: Agents, name: str, request: web.Request) -> Any:
    return await agents.rollback(name, _checked(_Decision, await _text(request)).execution_id)


async def _save_snippet(agents: Agents, name: str, request: web.Request) -> Any:
    snippet = _checked(_Snippet, await _text(request))
    return await agents.save_snippet(name, snippet.execution_id, snippet.name, snippet.description)


ROUTES: dict[tuple[str, str], Route] = {
    ("POST", "execute"): _execute,
    ("POST", "ask"): _ask,
    ("POST", "approve"): _approve,
    ("POST", "reject"): _reject,
    ("POST", "rollback"): _rollback,
    ("POST", "snippets"): _save_snippet,
    ("POST", "flush"): lambda agents, name, _: agents.flush(name),
    ("GET", "commits"): lambda agents, name, _: agents.commits(name),
    ("GET", "paused"): lambda agents, name, _: agents.paused(name),
    ("GET", "snippets"): lambda agents, name, _: agents.snippets(name),
    ("GET", "examples"): _examples,
}


def _json(value: Any, status: int = 200) -> web.Response:
    return web.Response(status=status, text=json.dumps(value) + "\n", content_type="application/json")


def _refusal(status: int, message: str) -> web.Response:
    headers = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "1"}}.get(status)
    return web.Response(
        status=status,
        body=f"{message}\n".encode("utf-8", "replace"),
        content_type="text/plain",
        headers=headers,
    )


def create_app(agents: Agents, token: str) -> web.Application:
    def secret(text: str) -> bytes:
        return without_expiry(text.strip()).encode("utf-8", "surrogateescape")

    @web.middleware
    async def guard(request: web.Request, handler: Handler) -> web.StreamResponse:
        if request.path == "/healthz":
            return _json({"status": "ok"})
        scheme, _, presented = request.headers.get("Authorization", "").partition(" ")
        if scheme.lower() != "bearer" or not hmac.compare_digest(secret(presented), secret(token)):
            return _refusal(
                401, "Send the token that this host was started with, as 'Authorization: Bearer <token>'"
            )
        try:
            return await handler(request)
        except web.HTTPNotFound:
            return _refusal(404, USAGE)
        except web.RequestPayloadError:
            return _refusal(400, "the body is cut short, or is not in its stated encoding")
        except AgentError as refusal:
            return _refusal(refusal.status, str(refusal))
        except ArtifactsError as failure:
            is_callers = isinstance(failure, ApiError) and failure.status == 400
            return _refusal(400 if is_callers else 502, str(failure))

    def handler_for(route: Route) -> Handler:
        async def handle(request: web.Request) -> web.StreamResponse:
            result = await route(agents, request.match_info["name"], request)
            return result if isinstance(result, web.Response) else _json(result)

        return handle

    app = web.Application(middlewares=[guard], client_max_size=4 * MAX_CODE_CHARACTERS)
    for (method, name), route in ROUTES.items():
        app.router.add_route(method, f"/agents/{{name}}/{name}", handler_for(route))
    return app


async def serve(agents: Agents, token: str, listener: socket.socket, announce: Callable[[], None]) -> None:
    """Serves the routes until a signal comes. A run goes on to its end even if its caller leaves."""
    stopping = stop_signal()
    runner = web.AppRunner(create_app(agents, token), access_log=None, shutdown_timeout=SHUTDOWN_SECONDS)
    await runner.setup()
    try:
        await web.SockSite(runner, listener, backlog=BACKLOG).start()
        await asyncio.to_thread(announce)
        await stopping.wait()
    finally:
        await runner.cleanup()
