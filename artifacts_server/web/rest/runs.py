from collections.abc import Callable

from aiohttp import web

from artifacts_server.common.clock import now_ms
from artifacts_server.core.read import content
from artifacts_server.errors import pointing_at
from artifacts_server.memory.runs import history, rendering
from artifacts_server.memory.runs.rendering import RenderedRun
from artifacts_server.storage.catalog.repos import Selection
from artifacts_server.web.caller import Call
from artifacts_server.web.rest import envelope, inputs
from artifacts_server.web.rest.endpoint import Api, N, R
from artifacts_server.wire.base import Page
from artifacts_server.wire.runs import ListRuns, Run, RunBatch, RunReceipt, RunRecord, RunSummary

CLOCK_SKEW_MS = 300_000

api = Api()


@api.route("POST", R + "/runs", 201, takes=RunRecord, gives=RunReceipt)
async def record_run(call: Call) -> web.Response:
    settings = call.settings

    def render(body: bytes) -> list[RenderedRun]:
        record = inputs.body_of(call, RunRecord, inputs.parsed(body, settings.max_run_depth, "MAX_RUN_DEPTH"))
        return [rendering.render(record, settings, call.services.redactor)]

    [receipt], status = await _ingest(call, render, is_batch=False)
    return envelope.success(receipt, status, call.messages)


@api.route("POST", R + "/runs/batch", 201, takes=RunBatch, gives=list[RunReceipt])
async def record_runs(call: Call) -> web.Response:
    settings = call.settings

    def render(body: bytes) -> list[RenderedRun]:
        batch = inputs.body_of(
            call, RunBatch, inputs.parsed(body, settings.max_run_depth, "MAX_RUN_DEPTH", wrapping=3)
        )
        rendered = []
        for position, record in enumerate(batch.runs):
            with pointing_at(f"/runs/{position}"):
                rendered.append(rendering.render(record, settings, call.services.redactor))
        return rendered

    return envelope.success(*await _ingest(call, render, is_batch=True), call.messages)


async def _ingest(
    call: Call, render: Callable[[bytes], list[RenderedRun]], *, is_batch: bool
) -> tuple[list[RunReceipt], int]:
    services = call.services
    destination = await services.destinations.authorise(call.address, has_body=inputs.is_small_and_here(call))
    what, limit = "the batch" if is_batch else "the run", call.settings.max_run_bytes
    rendered = await inputs.large_body(call, limit, what, "MAX_RUN_BYTES", render)
    recorded = await services.ingest.record(destination, rendered, is_batch) if rendered else []
    receipts, scopes, status = [], set(), 200
    for run, (sha, is_new, example_id) in zip(rendered, recorded, strict=True):
        facts, status = run.facts, 201 if is_new else status
        if is_new and facts.at > now_ms() + CLOCK_SKEW_MS:
            call.tell("A run is dated in the future. It keeps that date, but is listed by when it arrived")
        if run.example and example_id:
            scopes.add(run.example.scope)
        receipts.append(
            RunReceipt(
                sha=sha,
                execution_id=facts.execution_id,
                status=facts.status,
                redacted=run.redacted,
                example_id=example_id,
            )
        )
    if scopes:
        await services.vectors.embed_new(call.namespace, scopes)
    return receipts, status


@api.route("GET", R + "/runs")
async def list_repo_runs(call: Call, query: ListRuns) -> Page[RunSummary]:
    repo = await call.address.read(call.catalog)
    return await search_runs(call, Selection(repo.namespace, repo_id=repo.id), query)


@api.route("GET", N + "/runs")
async def list_runs(call: Call, query: ListRuns) -> Page[RunSummary]:
    return await search_runs(call, call.grant.selection(call.namespace), query)


async def search_runs(call: Call, selection: Selection, query: ListRuns) -> Page[RunSummary]:
    return await history.list_runs(call.catalog, call.services.texts, call.grant, selection, query, call.tell)


@api.route("GET", R + "/runs/{run:.+}", large=True)
async def get_run(call: Call) -> Run:
    name = call.request.match_info["run"]
    return await content.read(call.storage, call.address.get, lambda found: history.read(found, name))
