"""Who is calling, and which repo they mean."""

import base64
from collections.abc import Callable
from typing import TypeVar

from aiohttp import hdrs, web

from artifacts_server.core.auth import credentials
from artifacts_server.core.auth.access import Address
from artifacts_server.core.auth.grants import Grant
from artifacts_server.core.backend import Backend
from artifacts_server.errors import CredentialMalformed, CredentialMissing
from artifacts_server.memory.service import Memory
from artifacts_server.storage.catalog.repos import Repo
from artifacts_server.storage.catalog.transaction import Transaction
from artifacts_server.wire import name_rules

BACKEND = web.AppKey("backend", Backend)
MEMORY = web.AppKey("memory", Memory)
TOKEN_ID = web.RequestKey("token_id", str)
MESSAGES = web.RequestKey("messages", list[str])

T = TypeVar("T")


class Call:
    """An authenticated request."""

    def __init__(self, request: web.Request, grant: Grant) -> None:
        self.request = request
        self.grant = grant
        self.backend = request.app[BACKEND]
        self.memory = request.app[MEMORY]
        self.catalog = self.backend.catalog

    @classmethod
    async def authenticate(cls, request: web.Request) -> "Call":
        grant = await credentials.authenticate(request.app[BACKEND], presented_token(request))
        request[TOKEN_ID] = grant.token_id
        return cls(request, grant)

    @property
    def messages(self) -> list[str]:
        return list(self.request.get(MESSAGES, ()))

    def tell(self, message: str) -> None:
        """For what the caller should know, though it is no reason to refuse the request."""
        if message not in self.messages:
            self.request[MESSAGES] = [*self.messages, message]

    async def write(self, work: Callable[[Transaction, Grant], T]) -> T:
        """`work` is given the grant as it is inside the transaction."""
        return await self.catalog.write(lambda tx: work(tx, credentials.confirmed(tx, self.grant)))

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
    return (request.app[BACKEND].settings.public_url or f"{request.scheme}://{request.host}").rstrip("/")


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
