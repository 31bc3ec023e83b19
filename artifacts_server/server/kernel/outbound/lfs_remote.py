"""A client of another server's Git LFS."""

import json
import ssl
from base64 import b64encode
from collections.abc import AsyncIterator, Iterable, Mapping
from contextlib import aclosing, asynccontextmanager
from typing import Literal, Self

import httpx
from pydantic import BaseModel, ValidationError

from artifacts_server.errors import NotFound, Refusal, RemoteWantsCredentials, TooLarge, Unavailable
from artifacts_server.server.kernel.outbound import addresses, remote_url
from artifacts_server.server.kernel.settings import Settings
from artifacts_server.wire.lfs import MEDIA_TYPE
from artifacts_server.wire.runs import HIDDEN

BATCH_OBJECTS = 100
MAX_REPLY_BYTES = 4 << 20
MAX_REDIRECTS = 5

_JSON = {"Accept": MEDIA_TYPE, "Content-Type": MEDIA_TYPE}


class Action(BaseModel):
    href: str
    header: dict[str, str] | None = None


class _Error(BaseModel):
    message: str = ""


class Offer(BaseModel):
    oid: str
    actions: dict[str, Action] | None = None
    error: _Error | None = None


class _Reply(BaseModel):
    objects: list[Offer]


class NoLfs(NotFound):
    pass


class Download:
    """A reply's body, which is read in the same way as a request's."""

    def __init__(self, reply: httpx.Response) -> None:
        self._blocks = reply.aiter_raw()

    async def some(self, count: int) -> bytes:
        return await anext(self._blocks, b"")


class LfsRemote:
    def __init__(
        self, url: str, username: str, password: str, settings: Settings, tls: ssl.SSLContext
    ) -> None:
        self._batch = httpx.URL(f"{url.removesuffix('.git')}.git/info/lfs/objects/batch")
        login = b64encode(f"{username or 'x'}:{password}".encode()).decode()
        self._login = {"Authorization": f"Basic {login}"} if username or password else {}
        self._allowed, self._password = settings.allow_networks, password
        self._http = httpx.AsyncClient(
            verify=tls,
            trust_env=False,
            timeout=settings.stall_seconds,
            # A connection is made to an address, and two host names may share one.
            limits=httpx.Limits(max_keepalive_connections=0),
        )

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._http.aclose()

    async def offers(
        self, operation: Literal["download", "upload"], sizes: Mapping[str, int]
    ) -> dict[str, Offer]:
        """Asks the batch API how to transfer each object. `sizes` and the result are keyed by oid."""
        objects = [{"oid": oid, "size": size} for oid, size in sizes.items()]
        asked, body = json.dumps({"operation": operation, "transfers": ["basic"], "objects": objects}), b""
        async with self._reply("POST", Action(href=str(self._batch)), asked, _JSON) as reply:
            async for block in reply.aiter_raw():
                if len(body := body + block) > MAX_REPLY_BYTES:
                    raise TooLarge.over("the reply of the upstream's LFS", MAX_REPLY_BYTES)
        try:
            return {each.oid: each for each in _Reply.model_validate_json(body).objects}
        except ValidationError:
            raise NoLfs("the upstream does not speak Git LFS") from None

    @asynccontextmanager
    async def download(self, action: Action) -> AsyncIterator[Download]:
        async with self._reply("GET", action, None, {}) as reply:
            yield Download(reply)

    async def upload(
        self, oid: str, size: int, actions: Mapping[str, Action], blocks: AsyncIterator[bytes]
    ) -> None:
        headers = {"Content-Length": str(size), "Content-Type": "application/octet-stream"}
        async with self._reply("PUT", actions["upload"], blocks, headers):
            pass
        if "verify" in actions:
            async with self._reply("POST", actions["verify"], json.dumps({"oid": oid, "size": size}), _JSON):
                pass

    @asynccontextmanager
    async def _reply(
        self, method: str, action: Action, body: str | AsyncIterator[bytes] | None, headers: Mapping[str, str]
    ) -> AsyncIterator[httpx.Response]:
        """Sends a request, and follows its redirects.

        Credentials go only to the upstream's own host, and an action's headers only to the action's.
        """
        url = first = addresses.parse_url(action.href, ["https", "http"])
        try:
            for _ in range(MAX_REDIRECTS):
                sent = httpx.Headers({"Accept-Encoding": "identity", **headers})
                # A signed URL takes no other login.
                if _origin(url) == _origin(self._batch) and not url.query:
                    sent.update(self._login)
                if _origin(url) == _origin(first):
                    sent.update(action.header or {})
                if "Transfer-Encoding" in sent:  # A request must not have both.
                    sent.pop("Content-Length", None)
                sending = remote_url.send(
                    self._http, self._allowed, method, url, body, sent, only_listed=url.scheme == "http"
                )
                async with aclosing(await sending) as reply:
                    if not reply.has_redirect_location or method == "PUT":
                        if not reply.is_success:
                            said = await _message(
                                reply, [sent.get("Authorization", ""), self._password, url.query.decode()]
                            )
                            raise _refusal(reply.status_code, said, is_batch=first == self._batch)
                        yield reply
                        return
                    url = addresses.parse_url(str(url.join(reply.headers["Location"])), ["https", "http"])
        except (httpx.HTTPError, httpx.InvalidURL, UnicodeError) as failure:
            # Its message may quote a header or a signed URL.
            raise Unavailable(
                f"the transfer with the upstream's LFS failed: {type(failure).__name__}"
            ) from None
        raise Unavailable("the upstream's LFS redirects too often")


def _origin(url: httpx.URL) -> tuple[str, bytes]:
    return url.scheme, url.netloc


async def _message(reply: httpx.Response, secrets: Iterable[str]) -> str:
    """Gives the upstream's own words about a failure, without any credential that it repeats."""
    body = b""
    async for block in reply.aiter_raw():
        if len(body := body + block) > MAX_REPLY_BYTES:
            break
    try:
        said = _Error.model_validate_json(body).message
    except ValidationError:
        return ""
    for secret in filter(str.strip, secrets):
        said = said.replace(secret.split()[-1], HIDDEN)
    return f": {' '.join(said.split())[:500]}" if said else ""


def _refusal(status: int, said: str, *, is_batch: bool) -> Refusal:
    if status in (401, 403):
        return RemoteWantsCredentials(f"the upstream's LFS refused the credentials, or wants some{said}")
    if is_batch and status in (404, 405, 410, 422, 501):
        return NoLfs(f"the upstream does not speak Git LFS{said}")
    return Unavailable(f"the upstream's LFS answered with the status {status}{said}")
