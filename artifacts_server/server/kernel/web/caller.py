"""Who is calling, and which repo they mean."""

import base64
from dataclasses import dataclass, field

from aiohttp import hdrs, web

from artifacts_server.common.fairness import CALLER, Caller, Release
from artifacts_server.errors import CredentialMalformed, CredentialMissing, Unavailable
from artifacts_server.server.kernel.auth.access import Address
from artifacts_server.server.kernel.auth.grants import Grant
from artifacts_server.server.kernel.catalog.repos import Repo
from artifacts_server.server.kernel.services import Services
from artifacts_server.wire import name_rules

MAX_MESSAGES = 100


@dataclass(slots=True)
class RequestState:
    services: Services
    token_id: str | None = None
    messages: list[str] = field(default_factory=list)
    held: list[Release] = field(default_factory=list)
    """The releases of the slots that the request holds, which are called when it ends."""


SERVICES = web.AppKey("services", Services)
STATE = web.RequestKey("state", RequestState)


class Call:
    """An authenticated request."""

    def __init__(self, request: web.Request, grant: Grant) -> None:
        self.request, self.grant = request, grant
        self.state = state = request[STATE]
        self.services = services = state.services
        self.settings, self.storage = services.settings, services.storage
        self.catalog, self.messages = services.storage.catalog, state.messages
        if state.token_id is None:
            state.token_id = grant.token_id
            self._take_request_slot()

    def _take_request_slot(self) -> None:
        """Takes a request slot. From here on, whatever the request uses is part of its token's share."""
        own = self.grant.namespace
        namespace = self.request.match_info.get("namespace", "") if own is None else own
        CALLER.set(caller := Caller(namespace.lower(), self.grant.token_id, *CALLER.get()[2:]))
        self.catalog.pacing.note(caller)
        if not (release := self.services.requests.take_now()):
            raise Unavailable(
                "the server is busy: too many of this token's or namespace's requests are under way "
                "(ARTIFACTS_MAX_REQUESTS)"
            )
        self.state.held.append(release)

    @classmethod
    async def authenticate(cls, request: web.Request) -> "Call":
        grant = await request[STATE].services.authenticator.authenticate(presented_token(request))
        return cls(request, grant)

    def tell(self, message: str) -> None:
        """Adds a message to the reply, about something that is no reason to refuse the request."""
        messages = self.messages
        if message not in messages and len(messages) <= MAX_MESSAGES:
            messages.append(message if len(messages) < MAX_MESSAGES else "There are more messages than these")

    @property
    def namespace(self) -> str:
        return name_rules.check_namespace(self.request.match_info["namespace"])

    @property
    def address(self) -> Address:
        return self.address_of(self.request.match_info["repo"])

    def address_of(self, name: str, pointer: str = "/name") -> Address:
        return Address(self.grant, self.namespace, name_rules.check_repo(name, pointer))

    async def count_write(self) -> None:
        """Counts a write that moves no ref against the limits. The commit point counts the others."""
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
    # OTEL_EXPORTER_OTLP_HEADERS spells a space so, and some exporters do not decode it.
    scheme, _, value = header.replace("%20", " ", 1).partition(" ")
    if scheme.lower() == "bearer" and (token := value.strip()):
        return token
    try:
        if scheme.lower() == "basic":
            return base64.b64decode(value).decode().partition(":")[2]
    except ValueError:
        pass
    raise CredentialMalformed("Malformed credential: send the token as Bearer, or as the Basic password")
