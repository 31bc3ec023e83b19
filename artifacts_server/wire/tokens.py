"""Tokens, issuers and signed links."""

from typing import Annotated, Any, Literal, get_args

from pydantic import Field

from artifacts_server.common.validation import shaped
from artifacts_server.wire.base import (
    NO_NUL,
    Deleted,
    PageNumber,
    Query,
    Quota,
    Rate,
    RefPatterns,
    Result,
    RightsBody,
    Time,
)
from artifacts_server.wire.content import PathText

TOKEN_PREFIX = "art_v1_"
DEFAULT_TTL = 86_400
MAX_LABEL = 256

Scope = Literal["read", "append", "write", "admin"]
TokenState = Literal["active", "expired", "revoked"]
EXAMPLE_SCOPE = shaped(r"^[A-Za-z0-9][A-Za-z0-9._-]{0,63}$", "up to 64 letters, digits, '.', '_' and '-'")
ExampleScope = Annotated[str, Field(pattern=EXAMPLE_SCOPE)]
_RANK = {scope: rank for rank, scope in enumerate(get_args(Scope))}
MAX_JWT_CHARACTERS = 32_768
Text = Annotated[str, Field(min_length=1, max_length=1024, pattern=NO_NUL)]
ShortTtl = Annotated[int, Field(ge=60, le=43_200)]
DEFAULT_LINK_TTL = 3600
MAX_LINK_TTL = 7 * 86_400
LinkMethod = Literal["GET", "PUT"]


def without_expiry(token: str) -> str:
    """Strips a token's `?expires=` suffix, which only informs the holder."""
    return token.partition("?expires=")[0]


class CreateToken(RightsBody):
    repo: str
    scope: Scope = "write"
    ttl: int = Field(DEFAULT_TTL, ge=60, le=31_536_000)
    examples: list[ExampleScope] = Field([], max_length=32)
    create: bool = False
    label: str | None = Field(None, max_length=MAX_LABEL, pattern=NO_NUL)
    writes_per_minute: Rate | None = None
    max_repos: Quota | None = None
    refs: RefPatterns | None = None


class ListTokens(Query):
    state: Literal["active", "expired", "revoked", "all"] = "active"
    page: PageNumber = 1
    per_page: int = Field(30, ge=1, le=100)


class RevokeToken(Query):
    descendants: bool = Field(False, description="Also all that it minted, at any depth, and their webhooks.")


class Revoked(Deleted):
    """A revoked token. `tokens` and `webhooks` are the ids of all that ended."""

    tokens: list[str] = Field(default_factory=list)
    webhooks: list[str] = Field(default_factory=list)


class NewToken(Result):
    id: str
    plaintext: str = Field(repr=False)
    scope: Scope
    expires_at: Time


class TokenInfo(Result):
    id: str
    scope: Scope
    state: TokenState
    created_at: Time
    expires_at: Time
    repo: str
    examples: list[str]
    minted_by: str
    label: str | None = None
    writes_per_minute: int | None = None
    """The lowest rate among the token's and its minters'. The same holds for `max_repos`."""
    max_repos: int | None = None
    refs: list[str] | None = None
    """The only refs that it may write, or None if it may write all."""


class Caller(Result):
    """The token that made the request. The admin token has no namespace and never expires."""

    id: str
    namespace: str | None
    repo: str
    scope: Scope
    examples: list[str]
    expires_at: Time | None
    writes_per_minute: int | None = None
    max_repos: int | None = None
    refs: list[str] | None = None


class SigningKey(Result):
    id: str
    created_at: Time
    retired_at: Time | None


def outranks(scope: Scope, other: Scope) -> bool:
    return _RANK[scope] > _RANK[other]


class CreateIssuer(RightsBody):
    issuer: Text
    audience: Text
    claims: dict[Text, Text | Annotated[list[Text], Field(min_length=1, max_length=100)]] = Field(
        min_length=1,
        max_length=32,
        description="Each claim's value, or a list of values. One may end in `*`.",
    )
    repo: Text = Field(description="A name or a pattern, in which `{claim}` stands for that claim's value.")
    keys: dict[str, Any] | None = Field(None, description="A JWK set. Without it, keys come by discovery.")
    scope: Scope = "append"
    ttl: ShortTtl = 900
    examples: list[ExampleScope] = Field([], max_length=32)
    writes_per_minute: Rate | None = None
    max_repos: Quota | None = None
    refs: RefPatterns | None = None


class Issuer(Result):
    id: str
    issuer: str
    audience: str
    claims: dict[str, str | list[str]]
    repo: str
    keys: dict[str, Any] | None
    scope: Scope
    ttl: int
    examples: list[str]
    writes_per_minute: int | None
    max_repos: int | None
    created_at: Time
    created_by: str
    refs: list[str] | None = None


class ExchangeToken(RightsBody):
    """A workload's token to exchange. The request may ask for less than the issuer allows."""

    token: str = Field(max_length=MAX_JWT_CHARACTERS, repr=False)
    repo: str | None = None
    scope: Scope | None = None
    ttl: ShortTtl | None = None


class ExchangedToken(NewToken):
    repo: str


class CreateLink(RightsBody):
    path: PathText = Field(min_length=1, max_length=4000)
    method: LinkMethod = "GET"
    ttl: int = Field(DEFAULT_LINK_TTL, ge=1, le=MAX_LINK_TTL)


class Link(Result):
    url: str = Field(repr=False)
    method: LinkMethod
    expires_at: Time
