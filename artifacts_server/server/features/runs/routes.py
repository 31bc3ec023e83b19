"""The API's routes that record, list, sum, export and read runs."""

from contextlib import suppress
from functools import partial
from typing import Any

from aiohttp import hdrs, web

from artifacts_server.errors import pointing_at
from artifacts_server.server.features.examples import records
from artifacts_server.server.features.examples.preparation import Preparation
from artifacts_server.server.features.runs import history, rendering
from artifacts_server.server.features.runs.details import Tagging
from artifacts_server.server.features.runs.export import ExportedWork, Exports
from artifacts_server.server.features.runs.ingest import Ingest
from artifacts_server.server.features.runs.queries import RunQueries
from artifacts_server.server.features.runs.rendering import RenderedRun
from artifacts_server.server.kernel.auth.access import Destination
from artifacts_server.server.kernel.catalog.repos import Selection
from artifacts_server.server.kernel.read import content
from artifacts_server.server.kernel.read.content import Contents
from artifacts_server.server.kernel.web import envelope, inputs
from artifacts_server.server.kernel.web.caller import Call
from artifacts_server.server.kernel.web.endpoint import Api, N, R, explain_missing_namespace
from artifacts_server.server.kernel.web.streams import INERT, stream
from artifacts_server.wire.base import Page
from artifacts_server.wire.run_queries import ExportRuns, ListRuns, ReadStats, StatsRow
from artifacts_server.wire.run_records import record_of
from artifacts_server.wire.runs import (
    MAX_BATCH_RUNS,
    Run,
    RunBatch,
    RunReceipt,
    RunRecord,
    RunSummary,
)

api = Api()


@api.route("POST", R + "/runs", 201, takes=RunRecord, gives=RunReceipt)
async def record_run(call: Call) -> web.Response:
    """Records a run, and needs `append`. It gives 200 for a retry."""
    limit = call.settings.max_run_bytes
    is_here = inputs.is_small_and_received(call, limit)
    destination = await call.services.destinations.authorise(call.address, has_body=is_here)
    if is_here:
        run = _render(call, call.request.content.read_nowait())
    else:
        run = await inputs.large_body(call, limit, "the run", "MAX_RUN_BYTES", partial(_render, call))
    [receipt], status = await _ingest(call, destination, [run], is_batch=False)
    return envelope.success(receipt, status, call.messages)


def _render(call: Call, body: bytes) -> RenderedRun:
    fields = inputs.parsed(body, call.settings.max_run_depth, "MAX_RUN_DEPTH")
    record = inputs.body_of(call, RunRecord, _as_record(fields))
    return rendering.render(record, call.settings, call.services.redactor)


@api.route("POST", R + "/runs/batch", 201, takes=RunBatch, gives=list[RunReceipt])
async def record_runs(call: Call) -> web.Response:
    """Records runs in order, all or none, and needs `append`."""
    settings, limit = call.settings, call.settings.max_run_bytes

    def render(body: bytes) -> list[RenderedRun]:
        fields = inputs.parsed(body, settings.max_run_depth, "MAX_RUN_DEPTH", wrapping=3)
        if isinstance(listed := fields.get("runs"), list) and len(listed) <= MAX_BATCH_RUNS:
            fields["runs"] = [*map(_as_record, listed)]
        batch = inputs.body_of(call, RunBatch, fields)
        rendered = []
        for position, record in enumerate(batch.runs):
            with pointing_at(f"/runs/{position}"):
                rendered.append(rendering.render(record, settings, call.services.redactor))
        return rendered

    is_here = inputs.is_small_and_received(call, limit)
    destination = await call.services.destinations.authorise(call.address, has_body=is_here)
    runs = await inputs.large_body(call, limit, "the batch", "MAX_RUN_BYTES", render)
    return envelope.success(*await _ingest(call, destination, runs, is_batch=True), call.messages)


def _as_record(fields: Any) -> Any:
    """Converts a run as `GET R/runs/{run}` gives it to a record, so that it can be sent again."""
    if isinstance(fields, dict) and "execution_id" in fields and "sha" in fields and "calls" in fields:
        with suppress(ValueError, OverflowError):
            return record_of(Run.model_validate(fields))
    return fields


async def _ingest(
    call: Call, destination: Destination, rendered: list[RenderedRun], *, is_batch: bool
) -> tuple[list[RunReceipt], int]:
    services = call.services
    recorded = await services[Ingest].record(destination, rendered, is_batch) if rendered else []
    receipts, offered, status = [], {}, 200
    for run, (execution_id, sha, is_new, example_id, messages) in zip(rendered, recorded, strict=True):
        facts, status = run.facts, 201 if is_new else status
        for message in (*run.messages, *messages):
            call.tell(message)
        if run.example and example_id:
            offered[example_id] = run.example.scope
        receipts.append(
            RunReceipt(
                sha=sha,
                execution_id=execution_id,
                status=facts.status,
                redacted=run.redacted,
                example_id=example_id,
            )
        )
    offered |= await services[ExportedWork].take_in(call.address, rendered, recorded, call.tell)
    if len({str(run.record.repo) for run in rendered if run.record.repo}) > 1:
        call.tell("These runs were exported from several repos, and are now all in this one")
    if offered:
        await services[Preparation].after_offer(call.namespace, offered)
    return receipts, status


@api.route("GET", R + "/runs", large=True)
async def list_repo_runs(call: Call, query: ListRuns) -> Page[RunSummary]:
    """Lists a repo's runs, newest first. A run's `failures` has the first failed call of each method."""
    return await search_runs(call, await _selected(call, call.address.name), query)


@api.route("GET", N + "/runs", large=True)
async def list_runs(call: Call, query: ListRuns) -> Page[RunSummary]:
    """Lists a namespace's runs, newest first."""
    return await search_runs(call, call.grant.selection(call.namespace), query)


async def search_runs(call: Call, selection: Selection, query: ListRuns) -> Page[RunSummary]:
    return await call.services[RunQueries].page(call.grant, selection, query, call.tell)


async def _selected(call: Call, repo: str | None) -> Selection:
    return await call.services[RunQueries].selected(call.grant, call.namespace, repo)


@api.route("GET", N + "/stats", large=True)
async def run_stats(call: Call, query: ReadStats) -> list[StatsRow]:
    """Sums the runs of each group, or all of them without `by`."""
    rows = await call.services[RunQueries].stats(call.grant, call.namespace, query, call.tell)
    if not any(row.runs for row in rows):
        await explain_missing_namespace(call)
    return rows


@api.route("GET", N + "/export", gives=bytes)
async def export_runs(call: Call, query: ExportRuns) -> web.StreamResponse:
    """Streams runs as JSON Lines, oldest first."""
    selection = await _selected(call, query.repo)
    only = await call.services[RunQueries].prepared(call.grant, selection, query, call.tell)
    await explain_missing_namespace(call)
    if await records.any_hidden(call.catalog, call.grant, selection):
        call.tell("The export leaves out the examples of scopes that the token does not cover")
    response = web.StreamResponse(headers={**INERT, hdrs.CONTENT_TYPE: "application/x-ndjson"})
    return await stream(call.request, response, call.services[Exports].lines(call.grant, selection, only))


@api.route("GET", R + "/runs/{run:.+}", large=True)
async def get_run(call: Call) -> Run:
    """Gives a run with its code, calls and result, by its execution id or a ref."""

    def read(contents: Contents) -> Run:
        run = history.find(contents, call.request.match_info["run"])
        return history.whole(contents.objects, *call.services[Tagging].completed(contents.tx, [run]))

    return await content.read(call.storage, call.address.get, read)
