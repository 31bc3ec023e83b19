"""POSTing to a URL that a user chose."""

import asyncio
import ssl
from collections.abc import Mapping
from contextlib import suppress
from typing import Self

import httpx

from artifacts_server.errors import Unavailable
from artifacts_server.outbound import addresses, retry_after

REPLY_SECONDS = 15
LONGEST_RETRY_AFTER_SECONDS = 86_400


class Gone(Unavailable):
    """The receiver wants no more."""


class Receiver:
    """One URL. Redirects are not followed, and a reply's body is not read."""

    def __init__(self, url: str, allowed: addresses.Networks, tls: ssl.SSLContext) -> None:
        self._url = httpx.URL(url)
        self._allowed = allowed
        self._http = httpx.AsyncClient(verify=tls, trust_env=False, timeout=httpx.Timeout(None, connect=5))

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._http.aclose()

    async def post(self, body: str, headers: Mapping[str, str]) -> None:
        try:
            async with asyncio.timeout(REPLY_SECONDS):
                reply = await self._reply(body, headers)
        except TimeoutError:
            raise Unavailable(f"no reply in {REPLY_SECONDS} s") from None
        except httpx.HTTPError as failure:
            raise Unavailable(f"no reply: {str(failure) or type(failure).__name__}") from None
        if not reply.is_success:
            raise (Gone if reply.status_code == httpx.codes.GONE else Unavailable)(
                f"the reply's status was {reply.status_code}",
                retry_after=retry_after.seconds(reply.headers, LONGEST_RETRY_AFTER_SECONDS),
            )

    async def _reply(self, body: str, headers: Mapping[str, str]) -> httpx.Response:
        host = self._url.raw_host.decode()
        *alternatives, last = await addresses.resolve(host, self._allowed)
        for address in alternatives:
            with suppress(httpx.ConnectError, httpx.ConnectTimeout):
                return await self._send(address, body, headers)
        return await self._send(last, body, headers)

    async def _send(self, address: str, body: str, headers: Mapping[str, str]) -> httpx.Response:
        async with self._http.stream(
            "POST",
            self._url.copy_with(host=address),
            content=body,
            headers={**headers, "Host": self._url.netloc.decode(), "User-Agent": "artifacts-server"},
            extensions={"sni_hostname": self._url.raw_host.decode()},
        ) as reply:
            return reply
