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
from artifacts_server.wire.namespaces import Jurisdiction, Namespace
from artifacts_server.wire.repos import Direction, NewRepo, Repo, RepoOrder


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
    def delete_namespace(self, namespace: str) -> Request[None]:
        return Request("DELETE", namespace_path(namespace), nothing)

    @operation
    def create_repo(
        self,
        repo: str,
        *,
        description: str | None = None,
        default_branch: str | None = None,
        read_only: bool = False,
    ) -> Request[NewRepo]:
        namespace, name = split_repo(repo)
        body = json_body(
            name=name, description=description, default_branch=default_branch, read_only=read_only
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
    def delete_repo(self, repo: str) -> Request[None]:
        return Request("DELETE", repo_path(repo), nothing)
