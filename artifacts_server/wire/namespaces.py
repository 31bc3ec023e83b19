"""The models of namespaces, their limits and their retention."""

from typing import Annotated, Literal

from pydantic import Field

from artifacts_server.wire.base import Body, Cursor, PageNumber, Query, Quota, Rate, Result, RightsBody, Time

Jurisdiction = Literal["unrestricted", "us", "eu", "fedramp"]
Days = Annotated[float, Field(gt=0, le=36_500)]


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


class SetLimits(RightsBody):
    """All of a namespace's limits. One that is left out, or null, is lifted."""

    max_bytes: Quota | None = None
    max_repos: Quota | None = None
    writes_per_minute: Rate | None = None
    keep_runs_days: Days | None = None


class Use(Result):
    bytes: int
    repos: int


class Limits(Result):
    max_bytes: int | None
    max_repos: int | None
    writes_per_minute: int | None
    keep_runs_days: float | None
    used: Use


class PreviewRetention(Query):
    keep_runs_days: Days | None = Field(None, description="By default, the namespace's own.")
    limit: int = Field(50, ge=1, le=200)
    cursor: Cursor | None = None


class RepoRetention(Result):
    """What would become of a repo's runs that are too old."""

    repo: str
    removed: int
    kept_for_examples: int = 0
    """Always 0, since an example holds its own text and so keeps no run."""
    kept_for_refs: int
    """How many stay because a branch or a tag points at each."""
    kept_for_upstream: int = 0
    """How many stay because they have yet to be pushed to the repo's upstream."""
    kept_for_commits: int
    """How many stay because their history holds a commit that must stay."""
