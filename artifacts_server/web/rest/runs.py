from collections.abc import Callable

from aiohttp import web

from artifacts_server.core.auth import access, credentials
from artifacts_server.core.read import content
from artifacts_server.errors import pointing_at
from artifacts_server.memory.runs import history, ingest, rendering
from artifacts_server.memory.runs.rendering import RenderedRun
from artifacts_server.storage.catalog.repos import Selection
from artifacts_server.storage.catalog.transaction import Transaction
from artifacts_server.web.caller import Call
from artifacts_server.web.rest import envelope, inputs
from artifacts_server.web.rest.endpoint import Api, N, R
from artifacts_server.wire.base import Page
from artifacts_server.wire.runs import ListRuns, Run, RunBatch, RunReceipt, RunRecord, RunSummary

CLOCK_SKEW_MS = 300_000

api = Api()


@api.route("POST", R + "/runs", 201, takes=RunRecord, gives=RunReceipt)
async def record_run(call: Call) -> web.Response:
    settings = call.backend.settings

    def render(body: bytes) -> list[RenderedRun]:
        record = inputs.body_of(call, RunRecord, inputs.parsed(body, settings.max_run_depth, "MAX_RUN_DEPTH"))
        return [rendering.render(record, settings, call.memory.redactor)]

    [receipt], status = await _ingest(call, render, is_batch=False)
    return envelope.success(receipt, status, call.messages)


@api.route("POST", R + "/runs/batch", 201, takes=RunBatch, gives=list[RunReceipt])
async def record_runs(call: Call) -> web.Response:
    settings = call.backend.settings

    def render(body: bytes) -> list[RenderedRun]:
        batch = inputs.body_of(
            call, RunBatch, inputs.parsed(body, settings.max_run_depth, "MAX_RUN_DEPTH", wrapping=3)
        )
        rendered = []
        for position, record in enumerate(batch.runs):
            with pointing_at(f"/runs/{position}"):
                rendered.append(rendering.render(record, settings, call.memory.redactor))
        return rendered

    return envelope.success(*await _ingest(call, render, is_batch=True), call.messages)


async def _ingest(
    call: Call, render: Callable[[bytes], list[RenderedRun]], *, is_batch: bool
) -> tuple[list[RunReceipt], int]:
    destination = await access.authorise_write(
        call.backend, call.address, at_once=inputs.is_small_and_here(call)
    )
    what, limit = "the batch" if is_batch else "the run", call.backend.settings.max_run_bytes
    rendered = await inputs.large_body(call, limit, what, "MAX_RUN_BYTES", render)
    outcomes = await ingest.ingest(call.backend, destination, rendered, is_batch) if rendered else []
    if any(each.is_new and each.run.at > each.run.listed_at + CLOCK_SKEW_MS for each in outcomes):
        call.tell("A run is dated in the future. It keeps that date, but is listed by when it arrived")
    if scopes := {outcome.example.scope for outcome in outcomes if outcome.example}:
        await call.memory.vectors.embed_new(call.namespace, scopes)
    receipts = [
        RunReceipt(
            sha=run.sha,
            execution_id=run.execution_id,
            status=run.status,
            redacted=sent.redacted,
            example_id=example.id if example else None,
        )
        for sent, (run, _, example) in zip(rendered, outcomes, strict=True)
    ]
    return receipts, 201 if any(outcome.is_new for outcome in outcomes) else 200


@api.route("GET", R + "/runs")
async def list_repo_runs(call: Call, query: ListRuns) -> Page[RunSummary]:
    repo = await call.catalog.read(call.address.get)
    return await search_runs(call, Selection(repo.namespace, repo_id=repo.id), query)


@api.route("GET", N + "/runs")
async def list_runs(call: Call, query: ListRuns) -> Page[RunSummary]:
    return await search_runs(call, call.grant.selection(call.namespace), query)


async def search_runs(call: Call, selection: Selection, query: ListRuns) -> Page[RunSummary]:
    def read(tx: Transaction) -> Page[RunSummary]:
        if query.search:  # It may have waited long enough for the namespace to change hands.
            credentials.confirmed(tx, call.grant)
        return history.list_runs(tx, selection, query, call.tell)

    if query.search:
        await call.memory.texts.catch_up()
    return await call.catalog.read(read)


@api.route("GET", R + "/runs/{run:.+}", large=True)
async def get_run(call: Call) -> Run:
    name = call.request.match_info["run"]
    return await content.read(call.backend, call.address.get, lambda found: history.read(found, name))
