from typing import Literal

from pydantic import Field

from artifacts_server.wire.base import Body, Cursor, PageNumber, Query, Result, Time

Jurisdiction = Literal["unrestricted", "us", "eu", "fedramp"]


class CreateNamespace(Body):
    namespace: str
    jurisdiction: Jurisdiction = "unrestricted"


class ListNamespaces(Query):
    limit: int = Field(50, ge=1, le=200)
    cursor: Cursor | None = None
    page: PageNumber | None = None


class Namespace(Result):
    namespace: str
    jurisdiction: str
    repo_count: int
    created_at: Time
    updated_at: Time
