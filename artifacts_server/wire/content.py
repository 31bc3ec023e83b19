"""Commits, trees and files. In a path or a ref, a byte that is not UTF-8 is written `\\xNN`."""

from typing import Annotated, Literal

from pydantic import Field

from artifacts_server.common.validation import shaped
from artifacts_server.wire.base import NO_NUL, Body, CamelResult, Cursor, EventId, Query, Result, Time

Hash = Annotated[str, Field(pattern=shaped(r"^[0-9a-f]{40}$", "a whole id: 40 lower-case hex digits"))]
Revision = Annotated[str, Field(min_length=1, max_length=4096, pattern=NO_NUL)]
PathText = Annotated[str, Field(max_length=16_000, pattern=NO_NUL)]
EntryType = Literal["tree", "blob", "exec", "symlink", "gitlink"]
ArchiveFormat = Literal["tar", "tar.gz", "zip"]

MAX_LOG_COMMITS = 1000
MAX_BLOBS = 1000
MAX_BLOBS_BYTES = 8 << 20


class Person(Result):
    name: str
    email: str


class Commit(CamelResult):
    hash: str
    tree_hash: str
    message: str
    author: Person
    committer: Person
    parents: list[str]
    authored_at: int
    committed_at: int


class ReadLog(Query):
    ref: Revision = "HEAD"
    path: PathText = Field("", description="Only the commits that changed this file or folder.")
    limit: int = Field(50, ge=1, description=f"Above {MAX_LOG_COMMITS}, it is taken for that.")
    offset: int = Field(0, ge=0, lt=1 << 31)


class ReadBlame(Query):
    ref: Revision = "HEAD"
    path: PathText = Field(min_length=1)


class BlameRange(Result):
    """Neighbouring lines that one commit wrote. Lines count from 1, and `end` is the last of them."""

    start: int
    end: int
    hash: str
    run: str | None
    """The run that made the commit, as `repo@id`, if the commit names one or is one."""


class ReadBytes(Query):
    lfs: bool = Field(False, description="For an LFS pointer, give the file that it points at.")


class ReadFile(ReadBytes):
    ref: Revision
    path: PathText = Field(min_length=1)


class TreeEntry(Result):
    name: str
    mode: str
    hash: str
    type: EntryType
    size: int | None
    """The bytes of a file or a link."""


class PathEntry(TreeEntry):
    path: str
    modified: Time | None = None
    """The time of the last commit that changed it, when that was asked for."""


class ListTree(Query):
    ref: Revision = "HEAD"
    path: PathText = ""
    recursive: bool = False
    modified: bool = False
    max_depth: int = Field(64, ge=1, le=64)
    limit: int = Field(1000, ge=1, le=1000)
    cursor: Cursor | None = None


class TreeListing(CamelResult):
    tree_hash: str
    path: str
    entries: list[PathEntry]
    truncated: bool
    cursor: str | None
    """The cursor of the next page. It continues in the same tree, even if the ref has moved."""
    incomplete: bool
    """Whether `max_depth` kept a folder on this page from being entered."""


class ReadBlobs(Body):
    hashes: list[Hash] = Field(max_length=MAX_BLOBS)


class BlobBytes(Result):
    hash: str
    base64: str


class ReadSnapshot(Query):
    at: EventId | None = Field(None, description="From another snapshot, to see the same moment.")


class Snapshot(Result):
    at: str
    repo: str
    branch: str
    hash: str | None
    """The default branch's commit, or None while it has none."""
    tree_hash: str | None
    modified: Time
    writable: bool


class ReadDiff(Query):
    base: Revision | None = Field(None, alias="from", description="The first parent of `to`, by default.")
    to: Revision = "HEAD"
    source_repo: str | None = Field(
        None, description="The repo in which to find `to`, such as a fork. `from` is then HEAD by default."
    )
    merge_base: bool = Field(
        False, description="Start from the merge base of `from` and `to`, as `git diff FROM...TO` does."
    )
    path: PathText = ""
    patch: bool = True
    context: int = Field(3, ge=0, le=10_000)


class ChangedFile(Result):
    path: str
    status: Literal["added", "modified", "deleted", "renamed"]
    old_path: str | None
    old_hash: str | None
    new_hash: str | None
    additions: int | None
    """The number of added lines, or None for a binary file."""
    deletions: int | None


class Diff(Result):
    from_hash: str | None
    to_hash: str
    files: list[ChangedFile]
    patch: str | None
    truncated: bool
    """Whether the patch was cut short. The list of files is always whole."""


class Grep(Query):
    pattern: str = Field(max_length=1024, pattern=shaped(r"^[^\x00\r\n]+$", "one line that is not empty"))
    ref: Revision = "HEAD"
    path: PathText = ""
    include: str = Field("", max_length=256, pattern=NO_NUL)
    fixed: bool = False
    ignore_case: bool = False
    limit: int = Field(100, ge=1, le=10_000)


class GrepMatch(Result):
    path: str
    line: int
    text: str


class GrepResult(Result):
    hash: str
    matches: list[GrepMatch]
    truncated: bool


class ReadArchive(Query):
    ref: Revision = "HEAD"
    format: ArchiveFormat = "tar"
    path: PathText = ""
    prefix: PathText = ""


class ListRefs(Query):
    prefix: str = Field("", max_length=4096, pattern=NO_NUL)
    limit: int = Field(100, ge=1, le=1000)
    cursor: str | None = Field(None, max_length=16_000)


class Ref(CamelResult):
    name: str
    short_name: str
    kind: Literal["branch", "tag", "other"]
    hash: str
    peeled_hash: str | None


class CreateRef(Body):
    name: Revision
    """The ref's name. One that does not start with `refs/` is a branch."""
    target: Revision = "HEAD"


class MoveRef(Body):
    target: Revision
    expected: Hash | None = None


class DeleteRef(Query):
    expected: Hash | None = None
