from collections.abc import Iterable, Mapping
from typing import Any

from artifacts_server.client import run_json
from artifacts_server.client.requests import (
    Request,
    given,
    many,
    one,
    page_of,
    place_path,
    repo_path,
    segment,
)
from artifacts_server.client.transport import operation
from artifacts_server.wire.base import Page
from artifacts_server.wire.runs import Run, RunReceipt, RunSummary, Status


class RunOperations:
    @operation
    def record_run(self, repo: str, record: Mapping[str, Any]) -> Request[RunReceipt]:
        """Sends it once, now. An `Outbox` also sees it through crashes and outages."""
        return Request("POST", f"{repo_path(repo)}/runs", one(RunReceipt), body=run_json.encode(record))

    @operation
    def record_runs(self, repo: str, records: Iterable[Mapping[str, Any]]) -> Request[list[RunReceipt]]:
        """In order, all or none."""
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
    ) -> Request[Page[RunSummary]]:
        """Newest first, in a namespace or in one `NAMESPACE/REPO`."""
        query = given(status=status, connector=connector, search=search, limit=limit, cursor=cursor)
        return Request("GET", f"{place_path(place)}/runs", page_of(RunSummary), query)

    @operation
    def get_run(self, repo: str, run: str = "HEAD") -> Request[Run]:
        """`run` is an execution id, a ref or a commit id."""
        return Request("GET", f"{repo_path(repo)}/runs/{segment(run)}", one(Run))
