from typing import Annotated, Literal

from pydantic import Field

from artifacts_server.common.validation import shaped
from artifacts_server.wire.base import NOT_BLANK, Body
from artifacts_server.wire.content import Hash, PathText, Revision

MAX_CHANGES = 10_000
MAX_REPOS = 100

_Name = Annotated[
    str,
    Field(
        max_length=256,
        pattern=shaped(
            r"^[^\x00-\x1f<>]*[^\x00-\x20<>][^\x00-\x1f<>]*$", "one line, not blank, without < or >"
        ),
    ),
]


class Author(Body):
    name: _Name
    email: _Name


class Change(Body):
    """A `path`, and exactly one of `content`, `base64`, `hash`, `copy_from`, `move_from` and `delete`."""

    path: PathText
    content: str | None = None
    base64: str | None = None
    hash: Hash | None = None
    """A file or folder that the repo already stores."""
    copy_from: PathText | None = None
    move_from: PathText | None = None
    delete: bool = False
    mode: Literal["100644", "100755", "120000"] | None = None
    expected: Hash | None = None
    """What is at `path` before this commit. Forty zeros for nothing."""


class CreateCommit(Body):
    message: str = Field(max_length=65_536, pattern=NOT_BLANK)
    changes: list[Change] = Field(min_length=1, max_length=MAX_CHANGES)
    branch: Revision | None = None
    expected_head: Hash | None = None
    """Forty zeros for a branch that must not exist yet."""
    base: Revision | None = None
    """Where a new branch starts: at the default branch, by default."""
    author: Author | None = None


class RepoCommit(CreateCommit):
    repo: str


class CreateCommits(Body):
    """One commit for each of several repos, all or none."""

    commits: list[RepoCommit] = Field(min_length=1, max_length=MAX_REPOS)
