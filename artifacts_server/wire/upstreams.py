"""The models of upstreams and syncs."""

from typing import Annotated, Literal

from pydantic import Field

from artifacts_server.common.validation import shaped
from artifacts_server.wire.base import Body, RefPatterns, Result, Time

Credential = Annotated[str, Field(max_length=4096, pattern=shaped(r"^[^\x00\r\n]*$", "one line"))]
SyncDirection = Literal["pull", "push"]
RefStatus = Literal["updated", "unchanged", "diverged", "refused"]


class SetUpstream(Body):
    """A repo's upstream. It replaces the earlier one whole, credentials included."""

    url: str = Field(max_length=2048)
    username: Credential | None = Field(None, repr=False)
    password: Credential | None = Field(None, repr=False)
    refs: RefPatterns = Field(["refs/heads/*", "refs/tags/*"], min_length=1)
    direction: SyncDirection = "pull"
    every: int | None = Field(
        None, ge=1, le=31_536_000, description="Seconds between syncs. None for on demand."
    )


class RunSync(Body):
    """A request to sync now. What is left out is as the upstream has it."""

    direction: SyncDirection | None = None
    refs: RefPatterns | None = Field(None, min_length=1)
    fetch_diverged: bool = Field(
        False, description="A pull also stores the commits of diverged refs, to be merged."
    )


class LastSync(Result):
    at: Time
    direction: SyncDirection
    error: str | None
    diverged: list[str]


class Upstream(Result):
    url: str
    has_credentials: bool
    refs: list[str]
    direction: SyncDirection
    every: int | None
    next_sync_at: Time | None
    last_sync: LastSync | None


class SyncedRef(Result):
    ref: str
    status: RefStatus
    local: str | None
    """Where it is in this repo afterwards."""
    upstream: str | None
    reason: str | None = None


class Sync(Result):
    direction: SyncDirection
    refs: list[SyncedRef]
    lfs_objects: int
    """How many LFS objects were copied."""
    lfs_objects_missing: int
    """How many pointers lead to a file that the sending side does not have."""
