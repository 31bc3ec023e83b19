"""The client's operations that read and write a repo's files, commits and refs."""

import base64
from collections.abc import Iterable, Mapping
from typing import Any, BinaryIO

from artifacts_server.client.repo_operations import LONG_SECONDS
from artifacts_server.client.requests import (
    ArtifactsError,
    Reply,
    Request,
    given,
    json_body,
    many,
    namespace_path,
    nothing,
    one,
    page_of,
    raw,
    repo_path,
    segment,
)
from artifacts_server.client.transport import operation
from artifacts_server.wire.base import Page
from artifacts_server.wire.commits import Merge, Strategy
from artifacts_server.wire.content import (
    ArchiveFormat,
    BlameRange,
    Commit,
    Diff,
    GrepResult,
    Ref,
    Snapshot,
    TreeEntry,
    TreeListing,
)
from artifacts_server.wire.lfs import LfsObject
from artifacts_server.wire.tokens import Link, LinkMethod


def _sendable(change: Mapping[str, Any]) -> Mapping[str, Any]:
    if isinstance(content := change.get("content"), bytes):
        return {**change, "content": None, "base64": base64.b64encode(content).decode()}
    return dict(change)


def _byte_range(offset: int, length: int | None) -> dict[str, str]:
    if offset < 0 or (length is not None and length < 1):
        raise ArtifactsError("offset must be at least 0, and length at least 1")
    if not offset and length is None:
        return {}
    return {"Range": f"bytes={offset}-{'' if length is None else offset + length - 1}"}


def _blobs(reply: Reply) -> dict[str, bytes]:
    return {each["hash"]: base64.b64decode(each["base64"]) for each in reply.envelope["result"]}


class ContentOperations:
    @operation
    def read_log(
        self,
        repo: str,
        ref: str | None = None,
        *,
        path: str | None = None,
        limit: int | None = None,
        offset: int | None = None,
    ) -> Request[list[Commit]]:
        """Lists commits along first parents, newest first. With a path, it lists all that changed it."""
        query = given(ref=ref, path=path, limit=limit, offset=offset)
        return Request("GET", f"{repo_path(repo)}/log", many(Commit), query)

    @operation
    def blame(self, repo: str, path: str, *, ref: str | None = None) -> Request[list[BlameRange]]:
        """Says which commit, and which run, wrote each range of a file's lines."""
        return Request("GET", f"{repo_path(repo)}/blame", many(BlameRange), given(path=path, ref=ref))

    @operation
    def read_commit(self, repo: str, hash: str) -> Request[Commit]:
        return Request("GET", f"{repo_path(repo)}/commit/{segment(hash)}", one(Commit))

    @operation
    def read_tree(self, repo: str, hash: str) -> Request[list[TreeEntry]]:
        return Request("GET", f"{repo_path(repo)}/tree/{segment(hash)}", many(TreeEntry))

    @operation
    def list_tree(
        self,
        repo: str,
        path: str | None = None,
        *,
        ref: str | None = None,
        recursive: bool = False,
        modified: bool = False,
        max_depth: int | None = None,
        limit: int | None = None,
        cursor: str | None = None,
    ) -> Request[TreeListing]:
        query = given(
            path=path, ref=ref, recursive=recursive, max_depth=max_depth, limit=limit, cursor=cursor
        ) | {"modified": modified}
        return Request("GET", f"{repo_path(repo)}/tree", one(TreeListing), query)

    @operation
    def read_blob(
        self, repo: str, hash: str, *, offset: int = 0, length: int | None = None
    ) -> Request[bytes]:
        return Request(
            "GET", f"{repo_path(repo)}/blob/{segment(hash)}", raw, headers=_byte_range(offset, length)
        )

    @operation
    def read_blobs(self, repo: str, hashes: Iterable[str]) -> Request[dict[str, bytes]]:
        """Reads many small files in one request, and returns them by id."""
        return Request("POST", f"{repo_path(repo)}/blobs", _blobs, body=json_body(hashes=list(hashes)))

    @operation
    def read_snapshot(self, repo: str, at: str | None = None) -> Request[Snapshot]:
        """Finds where the default branch is, or where it was `at` the moment of another snapshot."""
        return Request("GET", f"{repo_path(repo)}/snapshot", one(Snapshot), given(at=at))

    @operation
    def create_link(
        self, repo: str, path: str, *, method: LinkMethod | None = None, ttl: int | None = None
    ) -> Request[Link]:
        """Creates a URL that needs no token, to GET or PUT one path."""
        body = json_body(path=path, method=method, ttl=ttl)
        return Request("POST", f"{repo_path(repo)}/links", one(Link), body=body)

    @operation
    def read_file(
        self,
        repo: str,
        path: str,
        *,
        ref: str = "HEAD",
        offset: int = 0,
        length: int | None = None,
        lfs: bool = False,
    ) -> Request[bytes]:
        """Reads a file. With `lfs`, an LFS pointer gives the file that it points at."""
        query = given(ref=ref, path=path, lfs=lfs or None)
        return Request("GET", f"{repo_path(repo)}/file", raw, query, headers=_byte_range(offset, length))

    @operation
    def download_file(
        self,
        repo: str,
        path: str,
        file: BinaryIO,
        *,
        ref: str = "HEAD",
        offset: int = 0,
        length: int | None = None,
        lfs: bool = False,
    ) -> Request[None]:
        """Streams what `read_file` would return into `file`, so that it need not fit in memory."""
        query, headers = given(ref=ref, path=path, lfs=lfs or None), _byte_range(offset, length)
        return Request("GET", f"{repo_path(repo)}/file", nothing, query, headers=headers, sink=file)

    @operation
    def download_lfs_object(self, repo: str, oid: str, file: BinaryIO) -> Request[None]:
        return Request("GET", f"{repo_path(repo)}/lfs/{segment(oid)}", nothing, sink=file)

    @operation
    def read_diff(
        self,
        repo: str,
        base: str | None = None,
        to: str | None = None,
        *,
        path: str | None = None,
        patch: bool = True,
        context: int | None = None,
        source_repo: str | None = None,
        merge_base: bool = False,
    ) -> Request[Diff]:
        """Compares two commits. By default, `to` is the default branch and `base` its first parent.

        With `source_repo`, `to` is in that repo. With `merge_base`, the diff shows what a merge would bring.
        """
        query = given(to=to, path=path, patch=patch, context=context, **{"from": base})
        query |= given(source_repo=source_repo, merge_base=merge_base or None)
        return Request("GET", f"{repo_path(repo)}/diff", one(Diff), query)

    @operation
    def grep(
        self,
        repo: str,
        pattern: str,
        *,
        ref: str | None = None,
        path: str | None = None,
        include: str | None = None,
        fixed: bool = False,
        ignore_case: bool = False,
        limit: int | None = None,
    ) -> Request[GrepResult]:
        query = given(
            pattern=pattern,
            ref=ref,
            path=path,
            include=include,
            fixed=fixed,
            ignore_case=ignore_case,
            limit=limit,
        )
        return Request("GET", f"{repo_path(repo)}/grep", one(GrepResult), query)

    @operation
    def download_archive(
        self,
        repo: str,
        file: BinaryIO,
        *,
        ref: str | None = None,
        format: ArchiveFormat | None = None,
        path: str | None = None,
        prefix: str | None = None,
    ) -> Request[None]:
        query = given(ref=ref, format=format, path=path, prefix=prefix)
        return Request("GET", f"{repo_path(repo)}/archive", nothing, query, sink=file)

    @operation
    def create_commit(
        self,
        repo: str,
        message: str,
        changes: Iterable[Mapping[str, Any]],
        *,
        branch: str | None = None,
        expected_head: str | None = None,
        base: str | None = None,
        author: Mapping[str, str] | None = None,
    ) -> Request[Commit]:
        """Commits changes. Each is as in the REST API, and its `content` may also be bytes."""
        body = json_body(
            message=message,
            changes=[_sendable(change) for change in changes],
            branch=branch,
            expected_head=expected_head,
            base=base,
            author=author and dict(author),
        )
        return Request("POST", f"{repo_path(repo)}/commits", one(Commit), body=body)

    @operation
    def create_commits(self, namespace: str, commits: Iterable[Mapping[str, Any]]) -> Request[list[Commit]]:
        """Commits to several repos, all or none.

        Each item has a `repo`, which is a name in the namespace, and the fields of one commit.
        """
        body = json_body(
            commits=[{**each, "changes": [*map(_sendable, each["changes"])]} for each in commits]
        )
        return Request("POST", f"{namespace_path(namespace)}/commits", many(Commit), body=body)

    @operation
    def merge(
        self,
        repo: str,
        source: str,
        *,
        source_repo: str | None = None,
        target: str | None = None,
        strategy: Strategy | None = None,
        message: str | None = None,
        author: Mapping[str, str] | None = None,
        expected_head: str | None = None,
        resolutions: Iterable[Mapping[str, Any]] = (),
        dry_run: bool = False,
    ) -> Request[Merge]:
        """Merges `source`, or raises `MergeConflict`. Each resolution is a change, as in `create_commit`."""
        body = json_body(
            source=source,
            source_repo=source_repo,
            target=target,
            strategy=strategy,
            message=message,
            author=author and dict(author),
            expected_head=expected_head,
            resolutions=[*map(_sendable, resolutions)],
            dry_run=dry_run,
        )
        return Request("POST", f"{repo_path(repo)}/merges", one(Merge), body=body, patience=LONG_SECONDS)

    @operation
    def upload_lfs_object(self, repo: str, file: BinaryIO, *, oid: str | None = None) -> Request[LfsObject]:
        """Uploads a file to Git LFS. Commit the result's `pointer` in the file's place.

        With `oid`, the bytes must have that SHA-256.
        """
        path, start = f"{repo_path(repo)}/lfs", file.tell() if file.seekable() else 0
        return Request(
            "POST", path, one(LfsObject), given(oid=oid), source=file, start=start, patience=LONG_SECONDS
        )

    @operation
    def list_refs(
        self, repo: str, *, prefix: str | None = None, limit: int | None = None, cursor: str | None = None
    ) -> Request[Page[Ref]]:
        query = given(prefix=prefix, limit=limit, cursor=cursor)
        return Request("GET", f"{repo_path(repo)}/refs", page_of(Ref), query)

    @operation
    def create_ref(self, repo: str, name: str, target: str | None = None) -> Request[Ref]:
        """Creates a ref. A name that does not start with `refs/` is a branch."""
        return Request("POST", f"{repo_path(repo)}/refs", one(Ref), body=json_body(name=name, target=target))

    @operation
    def move_ref(self, repo: str, name: str, target: str, *, expected: str | None = None) -> Request[Ref]:
        body = json_body(target=target, expected=expected)
        return Request("PATCH", f"{repo_path(repo)}/refs/{segment(name)}", one(Ref), body=body)

    @operation
    def delete_ref(self, repo: str, name: str, *, expected: str | None = None) -> Request[Ref]:
        """Deletes a ref, and returns what it was."""
        return Request(
            "DELETE", f"{repo_path(repo)}/refs/{segment(name)}", one(Ref), given(expected=expected)
        )
