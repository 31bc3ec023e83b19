"""Sending a `Request`, with or without an event loop."""

import asyncio
import copy
import logging
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from contextlib import contextmanager
from functools import partial, wraps
from types import MethodType
from typing import Any, BinaryIO, Concatenate, Generic, ParamSpec, Self, TypeVar, overload

import httpx

from artifacts_server.client import credentials
from artifacts_server.client.requests import ArtifactsError, Reply, Request, Unreachable, outcome

P = ParamSpec("P")
T = TypeVar("T")

TokenSource = str | Callable[[], str]
REMEMBERED_MESSAGES = 1000
UPLOAD_BLOCK_BYTES = 1 << 20

log = logging.getLogger("artifacts_server.client")


class _Transport:
    def __init__(self, url: str | None, token: TokenSource | None, timeout: float) -> None:
        self._timeout = timeout
        self._logged: set[str] = set()
        self.url = (url or credentials.default_url()).rstrip("/")
        if not self.url.startswith(("http://", "https://")):
            raise ArtifactsError(f"the server's URL must start with http:// or https://, unlike '{self.url}'")
        self.set_token(credentials.default_source(self.url) if token is None else token)

    def set_token(self, token: TokenSource) -> None:
        """Sets the token. A function is called for the first request, and again after any 401."""
        self._renew = token if callable(token) else None
        self._token = None if callable(token) else token

    def with_token(self, token: TokenSource) -> Self:
        """Returns a client with another token. It shares this one's connections, and is closed with it."""
        other = copy.copy(self)
        other.set_token(token)
        return other

    def _can_send(self, request: Request[Any]) -> bool:
        return self._token is not None or request.is_public

    def _should_renew(self, request: Request[Any], response: httpx.Response) -> bool:
        can_repeat = not request.source or request.source.seekable()
        return (
            self._renew is not None and response.status_code == 401 and not request.is_public and can_repeat
        )

    def _renew_token(self) -> None:
        assert self._renew
        self._token = self._renew()

    def _arguments(self, request: Request[Any], blocks: object) -> dict[str, Any]:
        token = (self._token or "").strip()
        if not (request.is_public or (token and token.isascii() and token.isprintable())):
            raise ArtifactsError("the token is empty, or holds characters that no token has")
        return {
            "method": request.method,
            "url": f"{self.url}/v1{request.path}",
            "params": request.query,
            "content": blocks or request.body,
            "headers": {
                **({} if request.is_public else {"Authorization": f"Bearer {token}"}),
                "Content-Type": "application/octet-stream" if request.source else "application/json",
                **request.headers,
            },
            "timeout": httpx.Timeout(self._timeout + request.patience),
        }

    def _outcome(self, request: Request[T], response: httpx.Response) -> T:
        """Parses a reply, and logs each of the server's messages once."""
        reply = Reply(response)
        try:
            return outcome(request, reply)
        finally:
            for message in reply.messages():
                if message not in self._logged:
                    if len(self._logged) >= REMEMBERED_MESSAGES:
                        self._logged.clear()
                    self._logged.add(message)
                    log.warning("%s", message)

    @contextmanager
    def _translating_errors(self) -> Iterator[None]:
        try:
            yield
        except httpx.HTTPError as failure:
            cause = str(failure) or type(failure).__name__
            raise Unreachable(f"cannot reach the server at {self.url}: {cause}") from failure
        except (httpx.InvalidURL, UnicodeEncodeError) as failure:
            raise ArtifactsError(f"cannot make a request to {self.url}: {failure}") from None


@contextmanager
def _downloading() -> Iterator[None]:
    """Explains a download that breaks off. In mid-reply, the server can refuse only by hanging up."""
    try:
        yield
    except (httpx.RemoteProtocolError, httpx.ReadError) as failure:
        raise Unreachable(
            "the download was cut short: the connection broke, the token ended, "
            "or a repo was purged, trimmed or deleted meanwhile"
        ) from failure


def _blocks(source: BinaryIO, start: int) -> Iterator[bytes]:
    if source.seekable():
        source.seek(start)
    yield from iter(partial(source.read, UPLOAD_BLOCK_BYTES), b"")


async def _read_in_thread(blocks: Iterator[bytes]) -> AsyncIterator[bytes]:
    while block := await asyncio.to_thread(next, blocks, b""):
        yield block


class SyncTransport(_Transport):
    def __init__(
        self, url: str | None = None, token: TokenSource | None = None, *, timeout: float = 60
    ) -> None:
        super().__init__(url, token, timeout)
        self._http = httpx.Client()

    def _send(self, request: Request[T]) -> T:
        with self._translating_errors():
            response = self._exchange(request) if self._can_send(request) else None
            if response is None or self._should_renew(request, response):
                self._renew_token()
                response = self._exchange(request)
        return self._outcome(request, response)

    def _exchange(self, request: Request[Any]) -> httpx.Response:
        blocks = request.source and _blocks(request.source, request.start)
        with self._http.stream(**self._arguments(request, blocks)) as response:
            if request.sink and response.is_success:
                with _downloading():
                    request.sink.writelines(response.iter_bytes())
            else:
                response.read()
        return response

    def close(self) -> None:
        self._http.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class AsyncTransport(_Transport):
    def __init__(
        self, url: str | None = None, token: TokenSource | None = None, *, timeout: float = 60
    ) -> None:
        super().__init__(url, token, timeout)
        self._http = httpx.AsyncClient()

    async def _send(self, request: Request[T]) -> T:
        with self._translating_errors():
            response = await self._exchange(request) if self._can_send(request) else None
            if response is None or self._should_renew(request, response):
                await asyncio.to_thread(self._renew_token)
                response = await self._exchange(request)
        return self._outcome(request, response)

    async def _exchange(self, request: Request[Any]) -> httpx.Response:
        blocks = request.source and _read_in_thread(_blocks(request.source, request.start))
        async with self._http.stream(**self._arguments(request, blocks)) as response:
            if request.sink and response.is_success:
                with _downloading():
                    async for block in response.aiter_bytes():
                        await asyncio.to_thread(request.sink.write, block)
            else:
                await response.aread()
        return response

    async def close(self) -> None:
        await self._http.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()


class operation(Generic[P, T]):
    """Turns a method that describes a request into one that sends it, in the way of its client."""

    def __init__(self, describe: Callable[Concatenate[Any, P], Request[T]]) -> None:
        self._describe = describe

    @overload
    def __get__(self, client: SyncTransport, owner: type) -> Callable[P, T]: ...
    @overload
    def __get__(self, client: AsyncTransport, owner: type) -> Callable[P, Coroutine[Any, Any, T]]: ...
    @overload
    def __get__(self, client: None, owner: type) -> Callable[..., Any]: ...

    def __get__(self, client: SyncTransport | AsyncTransport | None, owner: type) -> Callable[..., Any]:
        @wraps(self._describe)
        def send(client: SyncTransport | AsyncTransport, *args: P.args, **kwargs: P.kwargs) -> Any:
            return client._send(self._describe(client, *args, **kwargs))

        return send if client is None else MethodType(send, client)
