"""The models of repos, forks and imports."""

from typing import Annotated, Literal

from pydantic import Field

from artifacts_server.common.validation import shaped
from artifacts_server.wire.base import (
    NO_NUL,
    NOT_BLANK,
    Body,
    Cursor,
    PageNumber,
    Query,
    RefPatterns,
    Result,
    Time,
)
from artifacts_server.wire.content import Revision
from artifacts_server.wire.upstreams import Credential, Upstream

Description = Annotated[str, Field(max_length=1024, pattern=NO_NUL)]
Ttl = Annotated[int, Field(ge=1, le=315_360_000, description="Seconds until the repo is deleted.")]
RepoOrder = Literal["created_at", "updated_at", "last_push_at", "name"]
Direction = Literal["asc", "desc"]


class CreateRepo(Body):
    name: str
    description: Description | None = None
    default_branch: str = "main"
    runs_branch: str | None = None
    read_only: bool = False
    ttl: Ttl | None = None


class ForkRepo(Body):
    name: str
    namespace: str | None = None
    """The fork's namespace, which is the parent's by default."""
    description: Description | None = None
    read_only: bool = False
    default_branch_only: bool = True
    ttl: Ttl | None = None


class RepoName(Body):
    namespace: str | None = Field(None, description="This one, by default.")
    name: str


class ShallowFork(Body):
    source: RepoName
    commit: Revision = "HEAD"
    message: str | None = Field(None, max_length=65_536, pattern=NOT_BLANK)


class ShallowForked(Result):
    head: str
    tree: str
    source_commit: str
    objects: int


class ImportRepo(Body):
    url: str = Field(max_length=2048)
    branch: str | None = Field(None, max_length=256, pattern=shaped(r"^[^-\x00][^\x00]*$", "a branch name"))
    depth: int | None = Field(None, ge=1, lt=(1 << 31) - 1)
    username: Credential | None = None
    password: Credential | None = Field(None, repr=False)
    description: Description | None = None
    read_only: bool = False
    ttl: Ttl | None = None


class UpdateRepo(Body):
    """A change to a repo. What is left out stays as it is.

    Null removes `description`, `runs_branch`, `ttl` or `protected`.
    """

    name: str | None = None
    description: Description | None = None
    default_branch: str | None = Field(None, max_length=4096)
    runs_branch: str | None = None
    read_only: bool | None = None
    ttl: Ttl | None = None
    protected: RefPatterns | None = None


class Collect(Body):
    grace_seconds: float | None = Field(None, ge=0, le=3_153_600_000)
    """For how long what was displaced stays. By default, that is for as long as events do."""


class Collected(Result):
    size: int
    freed: int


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
    size: int
    """Bytes in its packs and LFS objects, which it may share with forks."""
    lfs_size: int = 0
    protected: list[str] = Field(default_factory=list)
    upstream: Upstream | None = None
    runs_branch: str | None = None
    """Where runs are committed, if not on the default branch."""
    expires_at: Time | None = None
    status: str = "ready"
    """Always "ready", since a fork or import appears only when it is complete."""


class NewRepo(Result):
    id: str
    name: str
    description: str | None
    default_branch: str
    expires_at: Time | None = None
    remote: str
    token: str = Field(repr=False)


class NewFork(NewRepo):
    objects: int
