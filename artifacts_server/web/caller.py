"""Who is calling, and which repo they mean."""

import base64

from aiohttp import hdrs, web

from artifacts_server.core.auth.access import Address
from artifacts_server.core.auth.grants import Grant
from artifacts_server.errors import CredentialMalformed, CredentialMissing
from artifacts_server.services import Services
from artifacts_server.storage.catalog.repos import Repo
from artifacts_server.wire import name_rules

MAX_MESSAGES = 100

SERVICES = web.AppKey("services", Services)
TOKEN_ID = web.RequestKey("token_id", str)
MESSAGES = web.RequestKey("messages", list[str])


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

    @classmethod
    async def authenticate(cls, request: web.Request) -> "Call":
        grant = await request.app[SERVICES].authenticator.authenticate(presented_token(request))
        request[TOKEN_ID] = grant.token_id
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
