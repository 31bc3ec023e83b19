from typing import Literal

from pydantic import Field

from artifacts_server.wire.base import Result, RightsBody, Time
from artifacts_server.wire.content import PathText

DEFAULT_TTL = 3600
MAX_TTL = 7 * 86_400

LinkMethod = Literal["GET", "PUT"]


class CreateLink(RightsBody):
    path: PathText = Field(min_length=1, max_length=4000)
    method: LinkMethod = "GET"
    ttl: int = Field(DEFAULT_TTL, ge=1, le=MAX_TTL)


class Link(Result):
    url: str = Field(repr=False)
    method: LinkMethod
    expires_at: Time
