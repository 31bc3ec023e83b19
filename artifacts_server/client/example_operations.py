from collections.abc import Iterable, Sequence

from artifacts_server.client.requests import (
    Request,
    given,
    json_body,
    many,
    namespace_path,
    nothing,
    one,
    page_of,
    segment,
    split_repo,
)
from artifacts_server.client.transport import operation
from artifacts_server.wire.base import Page
from artifacts_server.wire.examples import (
    Example,
    MarkedExample,
    NewExample,
    ScopeSummary,
    ScoredExample,
    Values,
)
from artifacts_server.wire.runs import Descendant


def _example_path(namespace: str, example_id: str) -> str:
    return f"{namespace_path(namespace)}/examples/{segment(example_id)}"


class ExampleOperations:
    @operation
    def add_example(
        self,
        repo: str,
        sha: str,
        *,
        scope: str,
        task: str,
        question: str,
        ok: bool | None = None,
        earlier: Sequence[str] = (),
    ) -> Request[NewExample]:
        namespace, name = split_repo(repo)
        body = json_body(
            repo=name, sha=sha, scope=scope, task=task, question=question, ok=ok, earlier=[*earlier] or None
        )
        return Request("POST", f"{namespace_path(namespace)}/examples", one(NewExample), body=body)

    @operation
    def search_examples(
        self,
        namespace: str,
        question: str,
        *,
        scope: str,
        k: int | None = None,
        exclude_task: str | None = None,
        min_score: float | None = None,
        verified: bool = False,
        tools: Iterable[str] | None = None,
        earlier: Sequence[str] = (),
    ) -> Request[list[ScoredExample]]:
        """`tools` are the names that the asker can call, and `earlier` what it was asked before."""
        body = json_body(
            scope=scope,
            question=question,
            k=k,
            exclude_task=exclude_task,
            min_score=min_score,
            verified=verified or None,
            tools=None if tools is None else [*tools],
            earlier=[*earlier] or None,
        )
        return Request("POST", f"{namespace_path(namespace)}/examples/search", many(ScoredExample), body=body)

    @operation
    def list_examples(
        self, namespace: str, *, scope: str | None = None, limit: int | None = None, cursor: str | None = None
    ) -> Request[Page[Example]]:
        query = given(scope=scope, limit=limit, cursor=cursor)
        return Request("GET", f"{namespace_path(namespace)}/examples", page_of(Example), query)

    @operation
    def get_example(self, namespace: str, example_id: str) -> Request[Example]:
        return Request("GET", _example_path(namespace, example_id), one(Example))

    @operation
    def mark_example(self, namespace: str, example_id: str, *, ok: bool) -> Request[MarkedExample]:
        """`ok=False` withdraws it. The result lists the runs that descend from it."""
        return Request(
            "PATCH", _example_path(namespace, example_id), one(MarkedExample), body=json_body(ok=ok)
        )

    @operation
    def delete_example(self, namespace: str, example_id: str) -> Request[None]:
        return Request("DELETE", _example_path(namespace, example_id), nothing)

    @operation
    def list_descendants(self, namespace: str, example_id: str) -> Request[list[Descendant]]:
        return Request("GET", f"{_example_path(namespace, example_id)}/descendants", many(Descendant))

    @operation
    def list_scopes(self, namespace: str) -> Request[list[ScopeSummary]]:
        return Request("GET", f"{namespace_path(namespace)}/scopes", many(ScopeSummary))

    @operation
    def set_scope(self, namespace: str, scope: str, *, values: Values | None = None) -> Request[ScopeSummary]:
        """Changes the settings that are given, and keeps the others."""
        path = f"{namespace_path(namespace)}/scopes/{segment(scope)}"
        return Request("PUT", path, one(ScopeSummary), body=json_body(values=values))
