from typing import Annotated, Literal

from pydantic import Field

from artifacts_server.wire.base import NO_NUL, Body, Cursor, PageNumber, Query, Result, Time

Description = Annotated[str, Field(max_length=1024, pattern=NO_NUL)]
RepoOrder = Literal["created_at", "updated_at", "last_push_at", "name"]
Direction = Literal["asc", "desc"]


class CreateRepo(Body):
    name: str
    description: Description | None = None
    default_branch: str = "main"
    read_only: bool = False


class ListRepos(Query):
    limit: int = Field(50, ge=1, le=200)
    cursor: Cursor | None = None
    page: PageNumber | None = None
    search: str = Field("", max_length=256, pattern=NO_NUL)
    sort: RepoOrder = "created_at"
    direction: Direction = "desc"


class Repo(Result):
    id: str
    name: str
    description: str | None
    default_branch: str
    created_at: Time
    updated_at: Time
    last_push_at: Time | None
    source: str | None
    read_only: bool
    remote: str


class NewRepo(Result):
    id: str
    name: str
    description: str | None
    default_branch: str
    remote: str
    token: str = Field(repr=False)
