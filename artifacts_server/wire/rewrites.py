"""The models of purges and trims, which rewrite history."""

from typing import Annotated

from pydantic import Field

from artifacts_server.wire.base import NO_NUL, Body, Result
from artifacts_server.wire.run_context import Name
from artifacts_server.wire.run_queries import LabelFilter

MAX_PURGED_RUNS = 1000

_Text = Annotated[str, Field(min_length=2, max_length=65_536, pattern=NO_NUL)]
_RunName = Annotated[str, Field(min_length=1, max_length=4096)]


class Purge(Body):
    """A purge of either a `text` or a `run`. Without `confirm`, the reply only says what would happen."""

    text: _Text | None = Field(None, repr=False)
    run: _RunName | Annotated[list[_RunName], Field(min_length=1, max_length=MAX_PURGED_RUNS)] | None = None
    confirm: bool = False


class PurgeNamespace(Body):
    """A purge of one `text`, `session` or `label`. Without `confirm`, the reply only says what would go."""

    text: _Text | None = Field(None, repr=False)
    session: Name | None = None
    label: LabelFilter | None = None
    repo: str | None = Field(None, description="Only this repo. By default, all that the token covers.")
    confirm: bool = False


class AllowText(Body):
    """Lets a purged text be stored again. Nothing that was purged comes back by it."""

    text: _Text = Field(repr=False)
    repo: str | None = Field(
        None, description="Only this repo's own ban. By default, all that the token covers."
    )


class Allowed(Result):
    was_banned: bool


class Trim(Body):
    keep: int = Field(ge=1, lt=1 << 31)
    confirm: bool = False


class MovedRef(Result):
    name: str
    before: str
    after: str | None
    """The ref's new value, or None if the ref is deleted with all of its history."""


class Rewrite(Result):
    applied: bool
    warning: str
    commits_changed: int
    commits_removed: int
    runs_removed: int = 0
    runs_changed: int = 0
    """How many runs held the text."""
    other_commits_removed: int = 0
    """How many removed commits are not runs, such as a project's own."""
    examples_removed: int = 0
    lfs_objects_changed: int = 0
    refs: list[MovedRef]
    forks: list[str]
    """The other repos, as `NAMESPACE/REPO`, that still hold a copy of what is purged."""
    hidden_forks: int
    """How many more repos hold a copy, which the token does not cover."""
    upstream: str | None = None
    """The URL of the remote that the repo syncs with, which no purge reaches."""
    size: int
    """The repo's present size."""
    erased: bool
    """Whether the old bytes are off the disk. If a backup or a clone was still using them, they go later."""


class PurgedRepo(Result):
    repo: str
    runs_removed: int
    runs_changed: int
    commits_changed: int
    examples_removed: int
    lfs_objects_changed: int


class Unreached(Result):
    name: str
    """A repo, as `NAMESPACE/REPO`, or the URL of an upstream."""
    reason: str


class NamespacePurge(Result):
    applied: bool
    warning: str
    repos: list[PurgedRepo]
    unreached: list[Unreached]
    hidden_repos: int
    """How many related repos, which the token does not cover, hold a copy."""
    waiting_traces: int
    """How many traces had yet to become runs, and were scrubbed or removed."""
    erased: bool
