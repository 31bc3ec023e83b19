"""Requests to a URL that a user chose."""

import asyncio
import ssl
from collections.abc import AsyncIterator, Mapping
from contextlib import aclosing, asynccontextmanager, suppress
from typing import Self

import httpx

from artifacts_server.errors import TooLarge, Unavailable
from artifacts_server.server.kernel.outbound import addresses, retry_after

REPLY_SECONDS = 15
LONGEST_RETRY_AFTER_SECONDS = 86_400


class Gone(Unavailable):
    """The receiver's answer that it wants no more requests."""


class RemoteUrl:
    """A client for one URL. It follows no redirects."""

    def __init__(self, url: str, allowed: addresses.Networks, tls: ssl.SSLContext) -> None:
        self._url = httpx.URL(url)
        self._allowed = allowed
        self._http = httpx.AsyncClient(verify=tls, trust_env=False, timeout=httpx.Timeout(None, connect=5))

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._http.aclose()

    async def post(self, body: str, headers: Mapping[str, str]) -> None:
        """Posts `body`, without reading the reply's body."""
        async with self._reply("POST", body, headers):
            pass

    async def get(self, limit: int) -> bytes:
        body = b""
        async with self._reply("GET", None, {"Accept-Encoding": "identity"}) as reply:
            async for block in reply.aiter_raw():
                if len(body := body + block) > limit:
                    raise TooLarge.over("the reply", limit)
        return body

    @asynccontextmanager
    async def _reply(
        self, method: str, body: str | None, headers: Mapping[str, str]
    ) -> AsyncIterator[httpx.Response]:
        try:
            async with (
                asyncio.timeout(REPLY_SECONDS),
                aclosing(await send(self._http, self._allowed, method, self._url, body, headers)) as reply,
            ):
                if not reply.is_success:
                    raise (Gone if reply.status_code == httpx.codes.GONE else Unavailable)(
                        f"the reply's status was {reply.status_code}",
                        retry_after=retry_after.seconds(reply.headers, LONGEST_RETRY_AFTER_SECONDS),
                    )
                yield reply
        except TimeoutError:
            raise Unavailable(f"no reply in {REPLY_SECONDS} s") from None
        except httpx.HTTPError as failure:
            raise Unavailable(f"no reply: {str(failure) or type(failure).__name__}") from None


async def send(
    http: httpx.AsyncClient,
    allowed: addresses.Networks,
    method: str,
    url: httpx.URL,
    body: str | AsyncIterator[bytes] | None,
    headers: Mapping[str, str],
    *,
    only_listed: bool = False,
) -> httpx.Response:
    """Sends a request to the very address that was checked. The reply's body has yet to be read."""
    host = url.raw_host.decode()

    async def send_to(address: str) -> httpx.Response:
        request = http.build_request(
            method,
            url.copy_with(host=address),
            content=body,
            headers={**headers, "Host": url.netloc.decode(), "User-Agent": "artifacts-server"},
            extensions={"sni_hostname": host},
        )
        return await http.send(request, stream=True)

    *alternatives, last = await addresses.resolve(host, allowed, only_listed=only_listed)
    for address in alternatives:
        with suppress(httpx.ConnectError, httpx.ConnectTimeout):
            return await send_to(address)
    return await send_to(last)
