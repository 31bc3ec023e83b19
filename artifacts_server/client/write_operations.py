import base64
from collections.abc import Iterable, Mapping
from typing import Any, BinaryIO

from artifacts_server.client.repo_operations import LONG_SECONDS
from artifacts_server.client.requests import (
    Request,
    given,
    json_body,
    many,
    namespace_path,
    one,
    page_of,
    repo_path,
    segment,
)
from artifacts_server.client.transport import operation
from artifacts_server.wire.base import Page
from artifacts_server.wire.content import Commit, Ref
from artifacts_server.wire.lfs import LfsObject
from artifacts_server.wire.merges import Merge, Strategy


def _sendable(change: Mapping[str, Any]) -> Mapping[str, Any]:
    if isinstance(content := change.get("content"), bytes):
        return {**change, "content": None, "base64": base64.b64encode(content).decode()}
    return dict(change)


class WriteOperations:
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
        """Each change is as in the REST API, and its `content` may also be bytes."""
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
        """All or none. Each has a `repo`, which is a name in the namespace, and the fields of one commit."""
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
        """Raises `MergeConflict`. Each resolution is a change, as in `create_commit`."""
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
        """Commit the result's `pointer` in the file's place. With `oid`, the bytes must have that SHA-256."""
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
        """A name that does not start with `refs/` is a branch."""
        return Request("POST", f"{repo_path(repo)}/refs", one(Ref), body=json_body(name=name, target=target))

    @operation
    def move_ref(self, repo: str, name: str, target: str, *, expected: str | None = None) -> Request[Ref]:
        body = json_body(target=target, expected=expected)
        return Request("PATCH", f"{repo_path(repo)}/refs/{segment(name)}", one(Ref), body=body)

    @operation
    def delete_ref(self, repo: str, name: str, *, expected: str | None = None) -> Request[Ref]:
        """Returns what it was."""
        return Request(
            "DELETE", f"{repo_path(repo)}/refs/{segment(name)}", one(Ref), given(expected=expected)
        )
