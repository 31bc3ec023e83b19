from collections.abc import Sequence

from artifacts_server.client.repo_operations import LONG_SECONDS
from artifacts_server.client.requests import Request, json_body, nothing, one, repo_path
from artifacts_server.client.transport import operation
from artifacts_server.wire.upstreams import Sync, SyncDirection, Upstream


class UpstreamOperations:
    @operation
    def set_upstream(
        self,
        repo: str,
        url: str,
        *,
        username: str | None = None,
        password: str | None = None,
        refs: Sequence[str] | None = None,
        direction: SyncDirection | None = None,
        every: int | None = None,
    ) -> Request[Upstream]:
        """It replaces the earlier one whole. With `every`, the server syncs every so many seconds."""
        body = json_body(
            url=url, username=username, password=password, refs=refs, direction=direction, every=every
        )
        return Request("PUT", f"{repo_path(repo)}/upstream", one(Upstream), body=body)

    @operation
    def get_upstream(self, repo: str) -> Request[Upstream]:
        return Request("GET", f"{repo_path(repo)}/upstream", one(Upstream))

    @operation
    def delete_upstream(self, repo: str) -> Request[None]:
        return Request("DELETE", f"{repo_path(repo)}/upstream", nothing)

    @operation
    def sync(
        self,
        repo: str,
        *,
        direction: SyncDirection | None = None,
        refs: Sequence[str] | None = None,
        fetch_diverged: bool = False,
    ) -> Request[Sync]:
        """It never forces: look for refs that have `diverged` or were `refused`."""
        body = json_body(direction=direction, refs=refs, fetch_diverged=fetch_diverged)
        return Request("POST", f"{repo_path(repo)}/sync", one(Sync), body=body, patience=LONG_SECONDS)
