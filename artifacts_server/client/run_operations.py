"""The client's operations on runs, verdicts and examples."""

import json
from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, datetime
from typing import Any, BinaryIO, TypedDict, Unpack

from artifacts_server.client import run_json
from artifacts_server.client.requests import (
    Request,
    given,
    json_body,
    many,
    namespace_path,
    nothing,
    one,
    page_of,
    place_path,
    repo_path,
    run_segment,
    segment,
    split_repo,
)
from artifacts_server.client.transport import operation
from artifacts_server.wire.base import Page
from artifacts_server.wire.examples import (
    Example,
    MarkedExample,
    NewExample,
    Review,
    ScopeSummary,
    ScoredExample,
    Values,
)
from artifacts_server.wire.prices import Prices
from artifacts_server.wire.run_context import Label, label_text
from artifacts_server.wire.run_queries import Comparison, SessionSummary, StatsRow, VerdictFilter
from artifacts_server.wire.runs import (
    Descendant,
    JudgedSession,
    JudgeRecord,
    Run,
    RunReceipt,
    RunSummary,
    Status,
    Verdict,
)


def _example_path(namespace: str, example_id: str) -> str:
    return f"{namespace_path(namespace)}/examples/{segment(example_id)}"


class RunFilters(TypedDict, total=False):
    since: str | datetime | None
    until: str | datetime | None
    session: str | None
    model: str | None
    label: Mapping[str, Label] | Sequence[str] | None
    """Each key with its value, or texts of the form KEY=VALUE."""
    called: str | None
    failed_in: str | None
    verdict: VerdictFilter | None
    error: str | None


class AllRunFilters(RunFilters, total=False):
    status: Status | None
    connector: str | None
    search: str | None


class RunOperations:
    @operation
    def record_run(self, repo: str, record: Mapping[str, Any]) -> Request[RunReceipt]:
        """Sends a run once, now. Use an `Outbox` to see it through crashes and outages."""
        return Request("POST", f"{repo_path(repo)}/runs", one(RunReceipt), body=run_json.encode(record))

    @operation
    def record_runs(self, repo: str, records: Iterable[Mapping[str, Any]]) -> Request[list[RunReceipt]]:
        """Records several runs in order, all or none."""
        body = run_json.encode({"runs": list(records)})
        return Request("POST", f"{repo_path(repo)}/runs/batch", many(RunReceipt), body=body)

    @operation
    def list_runs(
        self,
        place: str,
        *,
        status: Status | None = None,
        connector: str | None = None,
        search: str | None = None,
        limit: int | None = None,
        cursor: str | None = None,
        **filters: Unpack[RunFilters],
    ) -> Request[Page[RunSummary]]:
        """Lists the runs of a namespace or of one `NAMESPACE/REPO`, newest first."""
        query = _query(filters, status=status, connector=connector, search=search, limit=limit, cursor=cursor)
        return Request("GET", f"{place_path(place)}/runs", page_of(RunSummary), query)

    @operation
    def run_stats(
        self, place: str, *, by: str | Sequence[str] = (), **filters: Unpack[AllRunFilters]
    ) -> Request[list[StatsRow]]:
        """Sums up runs, a row for each group. `by` is one or two groupings, as "day" or "label:version"."""
        path, repo = _in_namespace(place)
        query = _query(filters, repo=repo, by=(by if isinstance(by, str) else ",".join(by)) or None)
        return Request("GET", f"{path}/stats", many(StatsRow), query)

    @operation
    def list_sessions(
        self,
        place: str,
        *,
        limit: int | None = None,
        cursor: str | None = None,
        **filters: Unpack[AllRunFilters],
    ) -> Request[Page[SessionSummary]]:
        """Lists the sessions in which a run passes the filters, newest first. `verdict` is the session's."""
        path, repo = _in_namespace(place)
        query = _query(filters, repo=repo, limit=limit, cursor=cursor)
        return Request("GET", f"{path}/sessions", page_of(SessionSummary), query)

    @operation
    def compare_sessions(
        self, place: str, *, by: str, baseline: str | None = None, **filters: Unpack[AllRunFilters]
    ) -> Request[list[Comparison]]:
        """Compares the sessions under each value of `by` with those under `baseline`."""
        path, repo = _in_namespace(place)
        query = _query(filters, repo=repo, by=by, baseline=baseline)
        return Request("GET", f"{path}/comparison", many(Comparison), query)

    @operation
    def get_prices(self, namespace: str) -> Request[Prices]:
        return Request("GET", f"{namespace_path(namespace)}/prices", one(Prices))

    @operation
    def set_prices(self, namespace: str, models: Mapping[str, Mapping[str, float]]) -> Request[Prices]:
        """Replaces a namespace's prices: dollars for a million `input`, `cached` and `output` tokens."""
        body = json_body(models={model: dict(price) for model, price in models.items()})
        return Request("PUT", f"{namespace_path(namespace)}/prices", one(Prices), body=body)

    @operation
    def export_runs(self, place: str, file: BinaryIO, **filters: Unpack[AllRunFilters]) -> Request[None]:
        """Writes JSON Lines, oldest first, as they arrive. Each is a record that `record_run` takes."""
        path, repo = _in_namespace(place)
        return Request("GET", f"{path}/export", nothing, _query(filters, repo=repo), sink=file)

    @operation
    def judge_run(
        self,
        repo: str,
        run: str,
        verdict: Verdict | None,
        *,
        note: str | None = None,
        judge: str | None = None,
    ) -> Request[RunSummary]:
        """Sets a run's verdict. None takes back the present one. `judge` names an automatic judge."""
        path = f"{repo_path(repo)}/runs/{run_segment(run)}/verdict"
        return Request("PUT", path, one(RunSummary), body=_judgement(verdict, note, judge))

    @operation
    def judge_session(
        self,
        place: str,
        session: str,
        verdict: Verdict | None,
        *,
        note: str | None = None,
        judge: str | None = None,
    ) -> Request[JudgedSession]:
        """Judges each run that the session has by now."""
        path, repo = _in_namespace(place)
        path += f"/sessions/{run_segment(session)}/verdict"
        return Request("PUT", path, one(JudgedSession), given(repo=repo), _judgement(verdict, note, judge))

    @operation
    def list_judges(self, namespace: str) -> Request[list[JudgeRecord]]:
        """Lists the automatic judges, each with its record against plain verdicts."""
        return Request("GET", f"{namespace_path(namespace)}/judges", many(JudgeRecord))

    @operation
    def list_reviews(
        self, namespace: str, *, scope: str | None = None, limit: int | None = None
    ) -> Request[list[Review]]:
        """Lists the sessions whose verdicts would teach the memory most, the best first."""
        query = given(scope=scope, limit=limit)
        return Request("GET", f"{namespace_path(namespace)}/review", many(Review), query)

    @operation
    def get_run(self, repo: str, run: str = "HEAD") -> Request[Run]:
        """Fetches a run by execution id, ref or commit id."""
        return Request("GET", f"{repo_path(repo)}/runs/{run_segment(run)}", one(Run))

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
        question: str | None = None,
        *,
        scope: str,
        error: str | None = None,
        k: int | None = None,
        exclude_task: str | None = None,
        min_score: float | None = None,
        verified: bool = False,
        tools: Iterable[str] | None = None,
        earlier: Sequence[str] = (),
        repo: str | None = None,
        session: str | None = None,
        others_only: bool = False,
    ) -> Request[list[ScoredExample]]:
        """Finds the examples closest to a question, or with `error` those that got past the same error.

        `tools` are the names that the asker can call, and `earlier` is what it was asked before.
        With the asker's `repo` and `session`, the server remembers what it showed, and applies the holdout.
        """
        body = json_body(
            scope=scope,
            question=question,
            error=error,
            k=k,
            exclude_task=exclude_task,
            min_score=min_score,
            verified=verified or None,
            tools=None if tools is None else [*tools],
            earlier=[*earlier] or None,
            repo=repo and repo.removeprefix(f"{namespace}/"),
            session=session,
            others_only=others_only or None,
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
        """Withdraws an example, or with `ok` brings it back. The result lists the runs descended from it."""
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
    def set_scope(
        self, namespace: str, scope: str, *, values: Values | None = None, holdout: float | None = None
    ) -> Request[ScopeSummary]:
        """Changes the settings that are given, and keeps the others."""
        path = f"{namespace_path(namespace)}/scopes/{segment(scope)}"
        return Request("PUT", path, one(ScopeSummary), body=json_body(values=values, holdout=holdout))


def _in_namespace(place: str) -> tuple[str, str | None]:
    """Splits a place into its namespace's path and its repo's name, if it has one."""
    namespace, repo = split_repo(place) if "/" in place else (place, None)
    return namespace_path(namespace), repo


def _query(filters: Mapping[str, Any], **more: Any) -> dict[str, Any]:
    if unknown := filters.keys() - AllRunFilters.__annotations__.keys():
        raise TypeError(f"there is no filter named '{min(unknown)}'")
    query = given(**filters, **more)
    for name in ("since", "until"):
        if isinstance(time := query.get(name), datetime):
            query[name] = time.astimezone(UTC).isoformat()
    if isinstance(labels := query.get("label"), Mapping):
        query["label"] = [f"{key}={label_text(value)}" for key, value in labels.items()]
    return query


def _judgement(verdict: Verdict | None, note: str | None, judge: str | None) -> bytes:
    return json.dumps({"verdict": verdict, **given(note=note, judge=judge)}).encode()
