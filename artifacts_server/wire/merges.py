from typing import Literal

from pydantic import Field

from artifacts_server.wire.base import NOT_BLANK, Body, Result
from artifacts_server.wire.commits import MAX_CHANGES, Author, Change
from artifacts_server.wire.content import Hash, Revision

CONFLICT_CODE = 10210
NOT_MERGEABLE_CODE = 10211

Strategy = Literal["merge", "squash", "ff_only"]
Outcome = Literal["merged", "fast_forward", "squashed", "up_to_date"]


class CreateMerge(Body):
    source: Revision
    source_repo: str | None = Field(None, description="A repo in this namespace. This one, by default.")
    target: Revision | None = Field(None, description="The default branch, by default.")
    strategy: Strategy = "merge"
    message: str | None = Field(None, max_length=65_536, pattern=NOT_BLANK)
    author: Author | None = None
    expected_head: Hash | None = None
    resolutions: list[Change] = Field([], max_length=MAX_CHANGES)
    dry_run: bool = False


class Merge(Result):
    result: Outcome
    hash: str | None
    """Where the target is afterwards. None for a dry run that would make a new commit."""
    source_hash: str
    target_hash: str | None
    """Where the target was before."""
    dry_run: bool


class ConflictedPath(Result):
    path: str
    reason: str
    """In git's words."""
    base: str | None
    """The file's id in the merge base, or None if it is not there. `ours` is the target's."""
    ours: str | None
    theirs: str | None
    ours_mode: str | None
    theirs_mode: str | None
    content: str | None
    """The file as git leaves it, with conflict markers. None if it is too large, or is not UTF-8 text."""


class Conflicts(Result):
    conflicts: list[ConflictedPath]
    source_hash: str
    target_hash: str
    """Send it as `expected_head` with the resolutions."""
