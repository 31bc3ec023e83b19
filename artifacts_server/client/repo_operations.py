"""The client's operations on namespaces, repos and upstreams."""

import json
from collections.abc import Sequence

from artifacts_server.client.requests import (
    Request,
    given,
    json_body,
    namespace_path,
    nothing,
    one,
    page_of,
    repo_path,
    split_repo,
)
from artifacts_server.client.transport import operation
from artifacts_server.wire.base import Page
from artifacts_server.wire.namespaces import Jurisdiction, Limits, Namespace, RepoRetention
from artifacts_server.wire.repos import Collected, Direction, NewFork, NewRepo, Repo, RepoOrder, ShallowForked
from artifacts_server.wire.rewrites import Allowed, NamespacePurge, Rewrite
from artifacts_server.wire.upstreams import Sync, SyncDirection, Upstream

# A call that works through a whole repo may take this long.
LONG_SECONDS = 86_400


class RepoOperations:
    @operation
    def create_namespace(
        self, namespace: str, *, jurisdiction: Jurisdiction | None = None
    ) -> Request[Namespace]:
        body = json_body(namespace=namespace, jurisdiction=jurisdiction)
        return Request("POST", "/namespaces", one(Namespace), body=body)

    @operation
    def list_namespaces(
        self, *, limit: int | None = None, cursor: str | None = None
    ) -> Request[Page[Namespace]]:
        return Request("GET", "/namespaces", page_of(Namespace), given(limit=limit, cursor=cursor))

    @operation
    def get_namespace(self, namespace: str) -> Request[Namespace]:
        return Request("GET", namespace_path(namespace), one(Namespace))

    @operation
    def get_limits(self, namespace: str) -> Request[Limits]:
        return Request("GET", f"{namespace_path(namespace)}/limits", one(Limits))

    @operation
    def set_limits(
        self,
        namespace: str,
        *,
        max_bytes: int | None = None,
        max_repos: int | None = None,
        writes_per_minute: int | None = None,
        keep_runs_days: float | None = None,
    ) -> Request[Limits]:
        """Replaces all of a namespace's limits. One that is left out is lifted."""
        quotas = {"max_bytes": max_bytes, "max_repos": max_repos}
        body = json.dumps(
            quotas | {"writes_per_minute": writes_per_minute, "keep_runs_days": keep_runs_days}
        ).encode()
        return Request("PUT", f"{namespace_path(namespace)}/limits", one(Limits), body=body)

    @operation
    def preview_retention(
        self,
        namespace: str,
        *,
        keep_runs_days: float | None = None,
        limit: int | None = None,
        cursor: str | None = None,
    ) -> Request[Page[RepoRetention]]:
        """Says what keeping runs for so many days would remove, and changes nothing."""
        path, query = (
            f"{namespace_path(namespace)}/retention",
            given(keep_runs_days=keep_runs_days, limit=limit, cursor=cursor),
        )
        return Request("GET", path, page_of(RepoRetention), query, patience=LONG_SECONDS)

    @operation
    def delete_namespace(self, namespace: str) -> Request[None]:
        return Request("DELETE", namespace_path(namespace), nothing)

    @operation
    def create_repo(
        self,
        repo: str,
        *,
        description: str | None = None,
        default_branch: str | None = None,
        runs_branch: str | None = None,
        read_only: bool = False,
        ttl: int | None = None,
    ) -> Request[NewRepo]:
        """Creates a repo. With `ttl`, it is deleted after so many seconds."""
        namespace, name = split_repo(repo)
        body = json_body(
            name=name,
            description=description,
            default_branch=default_branch,
            runs_branch=runs_branch,
            read_only=read_only,
            ttl=ttl,
        )
        return Request("POST", f"{namespace_path(namespace)}/repos", one(NewRepo), body=body)

    @operation
    def list_repos(
        self,
        namespace: str,
        *,
        search: str | None = None,
        sort: RepoOrder | None = None,
        direction: Direction | None = None,
        limit: int | None = None,
        cursor: str | None = None,
    ) -> Request[Page[Repo]]:
        query = given(search=search, sort=sort, direction=direction, limit=limit, cursor=cursor)
        return Request("GET", f"{namespace_path(namespace)}/repos", page_of(Repo), query)

    @operation
    def get_repo(self, repo: str) -> Request[Repo]:
        return Request("GET", repo_path(repo), one(Repo))

    @operation
    def update_repo(
        self,
        repo: str,
        *,
        name: str | None = None,
        description: str | None = None,
        default_branch: str | None = None,
        read_only: bool | None = None,
        runs_branch: str | None = None,
        ttl: int | None = None,
        protected: Sequence[str] | None = None,
    ) -> Request[Repo]:
        """Changes the settings that are given. `name` renames the repo.

        An empty `description`, `runs_branch` or `protected` removes that, as does a `ttl` of 0.
        """
        fields = given(name=name, default_branch=default_branch, read_only=read_only, protected=protected)
        removable = given(description=description, runs_branch=runs_branch, ttl=ttl)
        body = json.dumps(fields | {name: value or None for name, value in removable.items()}).encode()
        return Request("PATCH", repo_path(repo), one(Repo), body=body)

    @operation
    def fork_repo(
        self,
        repo: str,
        fork: str,
        *,
        description: str | None = None,
        read_only: bool = False,
        default_branch_only: bool = True,
        ttl: int | None = None,
    ) -> Request[NewFork]:
        """Forks a repo. `fork` is `NAMESPACE/REPO`, or just a name in the same namespace."""
        namespace, name = split_repo(fork) if "/" in fork else (None, fork)
        body = json_body(
            name=name,
            namespace=namespace,
            description=description,
            read_only=read_only,
            ttl=ttl,
            default_branch_only=default_branch_only,
        )
        return Request("POST", f"{repo_path(repo)}/fork", one(NewFork), body=body, patience=LONG_SECONDS)

    @operation
    def shallow_fork(
        self, repo: str, source: str, *, commit: str | None = None, message: str | None = None
    ) -> Request[ShallowForked]:
        """Fills `repo`, which must be empty, with the files of one of `source`'s commits."""
        namespace, name = split_repo(source)
        body = json_body(source={"namespace": namespace, "name": name}, commit=commit, message=message)
        path = f"{repo_path(repo)}/shallow-fork"
        return Request("POST", path, one(ShallowForked), body=body, patience=LONG_SECONDS)

    @operation
    def import_repo(
        self,
        repo: str,
        url: str,
        *,
        branch: str | None = None,
        depth: int | None = None,
        username: str | None = None,
        password: str | None = None,
        description: str | None = None,
        read_only: bool = False,
        ttl: int | None = None,
    ) -> Request[NewRepo]:
        """Creates a repo as a copy of a remote, and returns when the copy is complete."""
        body = json_body(
            url=url,
            branch=branch,
            depth=depth,
            username=username,
            password=password,
            description=description,
            read_only=read_only,
            ttl=ttl,
        )
        return Request("POST", f"{repo_path(repo)}/import", one(NewRepo), body=body, patience=LONG_SECONDS)

    @operation
    def purge_repo(
        self,
        repo: str,
        *,
        text: str | None = None,
        run: str | Sequence[str] | None = None,
        confirm: bool = False,
    ) -> Request[Rewrite]:
        """Rewrites history without a text or some runs. Without `confirm`, it only says what would happen."""
        body = json_body(
            text=text, run=run if run is None or isinstance(run, str) else [*run], confirm=confirm
        )
        return Request("POST", f"{repo_path(repo)}/purge", one(Rewrite), body=body, patience=LONG_SECONDS)

    @operation
    def purge_namespace(
        self,
        namespace: str,
        *,
        text: str | None = None,
        session: str | None = None,
        label: str | None = None,
        repo: str | None = None,
        confirm: bool = False,
    ) -> Request[NamespacePurge]:
        """Purges a text, a session or a `KEY=VALUE` label from every repo that the token covers.

        Without `confirm`, it only says what would go.
        """
        body = json_body(text=text, session=session, label=label, repo=repo, confirm=confirm)
        path = f"{namespace_path(namespace)}/purge"
        return Request("POST", path, one(NamespacePurge), body=body, patience=LONG_SECONDS)

    @operation
    def allow_text(self, namespace: str, text: str, *, repo: str | None = None) -> Request[Allowed]:
        """Lets a purged text be stored again."""
        path = f"{namespace_path(namespace)}/purge/allow"
        return Request("POST", path, one(Allowed), body=json_body(text=text, repo=repo))

    @operation
    def trim_repo(self, repo: str, keep: int, *, confirm: bool = False) -> Request[Rewrite]:
        """Keeps the newest `keep` runs. Without `confirm`, it only says what would happen."""
        body = json_body(keep=keep, confirm=confirm)
        return Request("POST", f"{repo_path(repo)}/trim", one(Rewrite), body=body, patience=LONG_SECONDS)

    @operation
    def collect_garbage(self, repo: str, *, grace_seconds: float | None = None) -> Request[Collected]:
        """Removes the objects that no ref reaches.

        What was displaced within `grace_seconds` stays. By default, that is for as long as events do.
        """
        body = json_body(grace_seconds=grace_seconds)
        return Request("POST", f"{repo_path(repo)}/gc", one(Collected), body=body, patience=LONG_SECONDS)

    @operation
    def delete_repo(self, repo: str) -> Request[None]:
        return Request("DELETE", repo_path(repo), nothing)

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
        """Replaces the repo's upstream whole. With `every`, the server syncs every so many seconds."""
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
        """Syncs with the upstream. It never forces: look for refs that have `diverged` or were `refused`."""
        body = json_body(direction=direction, refs=refs, fetch_diverged=fetch_diverged)
        return Request("POST", f"{repo_path(repo)}/sync", one(Sync), body=body, patience=LONG_SECONDS)
