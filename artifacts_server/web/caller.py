"""Who is calling, and which repo they mean."""

import base64

from aiohttp import hdrs, web

from artifacts_server.common.fairness import CALLER, Caller, Release
from artifacts_server.core.auth.access import Address
from artifacts_server.core.auth.grants import Grant
from artifacts_server.errors import CredentialMalformed, CredentialMissing, Unavailable
from artifacts_server.services import Services
from artifacts_server.storage.catalog.repos import Repo
from artifacts_server.wire import name_rules

MAX_MESSAGES = 100

SERVICES = web.AppKey("services", Services)
TOKEN_ID = web.RequestKey("token_id", str)
MESSAGES = web.RequestKey("messages", list[str])
HELD = web.RequestKey("held", list[Release])
"""What is given back when the request ends."""


class Call:
    """An authenticated request."""

    def __init__(self, request: web.Request, grant: Grant) -> None:
        self.request = request
        self.grant = grant
        self.services = services = request.app[SERVICES]
        self.settings, self.storage, self.catalog = (
            services.settings,
            services.storage,
            services.storage.catalog,
        )
        if TOKEN_ID not in request:
            request[TOKEN_ID] = grant.token_id
            self._take_place()

    def _take_place(self) -> None:
        """From here on, whatever the request uses is part of its token's share."""
        own = self.grant.namespace
        namespace = self.request.match_info.get("namespace", "") if own is None else own
        CALLER.set(caller := Caller(namespace.lower(), self.grant.token_id, *CALLER.get()[2:]))
        self.catalog.pacing.note(caller)
        if not (release := self.services.requests.take_now()):
            raise Unavailable(
                "the server is busy: too many of this token's or namespace's requests are under way "
                "(ARTIFACTS_MAX_REQUESTS)"
            )
        self.request[HELD].append(release)

    @classmethod
    async def authenticate(cls, request: web.Request) -> "Call":
        grant = await request.app[SERVICES].authenticator.authenticate(presented_token(request))
        return cls(request, grant)

    @property
    def messages(self) -> list[str]:
        return list(self.request.get(MESSAGES, ()))

    def tell(self, message: str) -> None:
        """For what the caller should know, though it is no reason to refuse the request."""
        told = self.messages
        if message not in told and len(told) <= MAX_MESSAGES:
            self.request[MESSAGES] = [
                *told,
                message if len(told) < MAX_MESSAGES else "There are more messages than these",
            ]

    @property
    def namespace(self) -> str:
        return name_rules.check_namespace(self.request.match_info["namespace"])

    @property
    def address(self) -> Address:
        return self.address_of(self.request.match_info["repo"])

    def address_of(self, name: str, pointer: str = "/name") -> Address:
        return Address(self.grant, self.namespace, name_rules.check_repo(name, pointer))

    async def count_write(self) -> None:
        """For a write that moves no ref. The commit point counts the others."""
        if self.grant.has("append") and self.grant.covers_namespace(self.namespace):
            await self.services.commit_point.admit(self.grant, self.namespace, writes=1)

    def remote(self, repo: Repo) -> str:
        return f"{base_url(self.request)}/git/{repo.namespace}/{repo.name}.git"


def base_url(request: web.Request) -> str:
    return (request.app[SERVICES].settings.public_url or f"{request.scheme}://{request.host}").rstrip("/")


def presented_token(request: web.Request) -> str:
    header = request.headers.get(hdrs.AUTHORIZATION)
    if not header:
        raise CredentialMissing("Authentication required: send 'Authorization: Bearer <token>'")
    scheme, _, value = header.partition(" ")
    if scheme.lower() == "bearer" and value.strip():
        return value.strip()
    try:
        if scheme.lower() == "basic":
            return base64.b64decode(value).decode().partition(":")[2]
    except ValueError:
        pass
    raise CredentialMalformed("Malformed credential: send the token as Bearer, or as the Basic password")
