"""The models of making commits and merges."""

from typing import Annotated, Literal

from pydantic import Field

from artifacts_server.common.validation import shaped
from artifacts_server.wire.base import NOT_BLANK, Body, Result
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

CONFLICT_CODE = 10210
NOT_MERGEABLE_CODE = 10211
Strategy = Literal["merge", "squash", "ff_only"]
Outcome = Literal["merged", "fast_forward", "squashed", "up_to_date"]


class Author(Body):
    name: _Name
    email: _Name


class Change(Body):
    """A `path`, and exactly one of `content`, `base64`, `hash`, `copy_from`, `move_from` and `delete`."""

    path: PathText
    content: str | None = None
    base64: str | None = None
    hash: Hash | None = Field(None, description="A file or folder that the repo already stores.")
    copy_from: PathText | None = None
    move_from: PathText | None = None
    delete: bool = False
    mode: Literal["100644", "100755", "120000"] | None = Field(
        None, description="120000 is a link. A rewritten executable stays executable."
    )
    expected: Hash | None = Field(
        None, description="The id of what is at `path` before this commit. Forty zeros mean nothing."
    )


class CreateCommit(Body):
    message: str = Field(max_length=65_536, pattern=NOT_BLANK)
    changes: list[Change] = Field(min_length=1, max_length=MAX_CHANGES)
    branch: Revision | None = Field(None, description="The default branch, by default.")
    expected_head: Hash | None = Field(
        None,
        description="The commit that the branch must be at. Forty zeros mean that it must not exist yet.",
    )
    base: Revision | None = Field(
        None, description="Where a new branch starts: at the default branch, by default."
    )
    author: Author | None = None


class RepoCommit(CreateCommit):
    repo: str


class CreateCommits(Body):
    """One commit for each of several repos, all or none."""

    commits: list[RepoCommit] = Field(min_length=1, max_length=MAX_REPOS)


class CreateMerge(Body):
    source: Revision
    source_repo: str | None = Field(None, description="A repo in this namespace. This one, by default.")
    target: Revision | None = Field(None, description="The default branch, by default.")
    strategy: Strategy = "merge"
    message: str | None = Field(None, max_length=65_536, pattern=NOT_BLANK)
    author: Author | None = None
    expected_head: Hash | None = Field(None, description="The commit that the target must be at.")
    resolutions: list[Change] = Field([], max_length=MAX_CHANGES)
    dry_run: bool = Field(
        False, description="Only say what would happen. It needs `read`, and tries no quota."
    )


class Merge(Result):
    result: Outcome
    hash: str | None = Field(
        description="Where the target is afterwards. null for a dry run that would make a new commit."
    )
    source_hash: str
    target_hash: str | None = Field(description="Where the target was before.")
    dry_run: bool


class ConflictedPath(Result):
    path: str
    reason: str = Field(description="The kind of conflict, in git's words.")
    base: str | None = Field(
        description="The file's id in the merge base, or null if it is not there. `ours` is the target's."
    )
    ours: str | None
    theirs: str | None
    ours_mode: str | None
    theirs_mode: str | None
    content: str | None = Field(
        description="With conflict markers. Null if not UTF-8, over 1 MiB, or after 8 MiB of others."
    )


class Conflicts(Result):
    conflicts: list[ConflictedPath]
    source_hash: str
    target_hash: str = Field(
        description="The target's commit. Send it as `expected_head` with the resolutions."
    )
