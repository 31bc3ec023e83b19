from typing import Annotated, Any

from pydantic import Field

from artifacts_server.wire.base import NO_NUL, Quota, Rate, RefPatterns, Result, RightsBody, Time
from artifacts_server.wire.tokens import ExampleScope, NewToken, Scope

MAX_JWT_CHARACTERS = 32_768

Text = Annotated[str, Field(min_length=1, max_length=1024, pattern=NO_NUL)]
ShortTtl = Annotated[int, Field(ge=60, le=43_200)]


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
    """It may ask for less than its issuer allows."""

    token: str = Field(max_length=MAX_JWT_CHARACTERS, repr=False)
    repo: str | None = None
    scope: Scope | None = None
    ttl: ShortTtl | None = None


class ExchangedToken(NewToken):
    repo: str
