from pydantic import Field

from artifacts_server.wire.base import NO_NUL, Body, Result


class Purge(Body):
    """Exactly one of `text` and `run`. Without `confirm`, the reply only says what would happen."""

    text: str | None = Field(None, min_length=6, max_length=65_536, pattern=NO_NUL, repr=False)
    run: str | None = Field(None, min_length=1, max_length=4096)
    confirm: bool = False


class Trim(Body):
    keep: int = Field(ge=1, lt=1 << 31)
    confirm: bool = False


class MovedRef(Result):
    name: str
    before: str
    after: str | None
    """None when the ref is deleted, since all of its history is."""


class Rewrite(Result):
    applied: bool
    warning: str
    commits_changed: int
    commits_removed: int
    runs_removed: int = 0
    other_commits_removed: int = 0
    """Those that are not runs, such as a project's own."""
    examples_removed: int = 0
    lfs_objects_changed: int = 0
    refs: list[MovedRef]
    forks: list[str]
    """The related repos, as `NAMESPACE/REPO`, that still hold what is purged."""
    hidden_forks: int
    """How many more do, which the token does not cover."""
    size: int
    """Of the repo, as it now is."""
    erased: bool
    """The old bytes are off the disk. If a backup or a clone was still using them, they go later."""
