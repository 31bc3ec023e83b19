"""The API's routes for examples and their scopes."""

from dataclasses import replace
from typing import Any

from artifacts_server.server.features.examples import records, scopes
from artifacts_server.server.features.examples.confidence.review import ReviewQueue
from artifacts_server.server.features.examples.descendants import descendants
from artifacts_server.server.features.examples.holdout import SessionSearch
from artifacts_server.server.features.examples.preparation import Preparation
from artifacts_server.server.features.examples.recall.recall import Recall
from artifacts_server.server.features.examples.sql.examples import Example as ExampleRow
from artifacts_server.server.kernel.web import inputs
from artifacts_server.server.kernel.web.caller import Call
from artifacts_server.server.kernel.web.endpoint import Api, N, explain_missing_namespace
from artifacts_server.wire.base import Deleted, Page, from_epoch_ms
from artifacts_server.wire.examples import (
    AddExample,
    Example,
    ExampleCall,
    ListExamples,
    ListReviews,
    Mark,
    MarkedExample,
    MarkExample,
    NewExample,
    Record,
    Review,
    ScopeSummary,
    ScoredExample,
    SearchExamples,
    SetScope,
)
from artifacts_server.wire.runs import Descendant

api = Api()


def fields_of(row: ExampleRow) -> dict[str, Any]:
    mark = row.mark and Mark(
        scope=row.mark.judged_scope,
        token_id=row.mark.judged_by,
        at=from_epoch_ms(row.mark.judged_at) if row.mark.judged_at else None,
    )
    record = Record(right=row.record.times_right, wrong=row.record.times_wrong)
    spelled = {
        "repo": row.repo_name,
        "created_at": from_epoch_ms(row.created_at),
        "mark": mark,
        "record": record,
        "calls": [ExampleCall(tool=each.tool, args=each.args, returns=each.returns) for each in row.calls],
    }
    return row._asdict() | spelled


async def _shown_fields(call: Call, row: ExampleRow) -> dict[str, Any]:
    return fields_of(await call.services[Recall].shown_one(row.id))


def _namespace_and_id(call: Call) -> tuple[str, str]:
    return call.namespace, call.request.match_info["id"]


async def _explain_empty_scope(call: Call, scope: str) -> None:
    if hint := await records.hint_if_empty(call.catalog, call.grant, call.namespace, scope):
        call.tell(hint)


@api.route("POST", N + "/examples", 201)
async def add_example(call: Call, body: AddExample) -> NewExample:
    """Offers a commit as an example, and needs `append`."""
    address = call.address_of(body.repo, "/repo")
    await call.count_write()
    row, redacted = await records.add_commit(call.storage, call.services.redactor, address, body)
    made = await call.services[Preparation].after_offer(call.namespace, {row.id: row.scope}, with_shown=True)
    # Its confidence is left out, or each of many offers would have a small scope's model fitted anew.
    shown = made[0] if made else await call.services[Recall].shown_one(row.id, with_confidence=False)
    return NewExample(**fields_of(shown), redacted=redacted)


@api.route("POST", N + "/examples/search")
async def search_examples(call: Call, body: SearchExamples) -> list[ScoredExample]:
    """Finds the examples closest to a question, or those that got past an error, best first."""
    found = await call.services[SessionSearch].search(call.grant, call.namespace, body, call.tell)
    if found == []:
        await _explain_empty_scope(call, body.scope)
    return [ScoredExample(**fields_of(row), score=score) for row, score in found or ()]


@api.route("GET", N + "/examples")
async def list_examples(call: Call, query: ListExamples) -> Page[Example]:
    """Lists examples, newest first."""
    page = await records.list_examples(call.catalog, call.grant, call.namespace, query)
    if query.scope and not page.items:
        await _explain_empty_scope(call, query.scope)
    shown = await call.services[Recall].shown([row.id for row in page.items])
    return replace(page, items=shown).map(lambda row: Example(**fields_of(row)))


@api.route("GET", N + "/examples/{id}")
async def get_example(call: Call) -> Example:
    """Gives an example, with its confidence."""
    return Example(
        **await _shown_fields(call, await records.read(call.catalog, call.grant, *_namespace_and_id(call)))
    )


@api.route("PATCH", N + "/examples/{id}")
async def mark_example(call: Call, body: MarkExample) -> MarkedExample:
    """Marks an example and gives its descendants, and needs `append`."""
    await call.count_write()
    row = await records.mark(call.catalog, call.grant, *_namespace_and_id(call), body.ok)
    return MarkedExample(
        **await _shown_fields(call, row), descendants=await descendants(call.catalog, call.grant, row)
    )


@api.route("DELETE", N + "/examples/{id}")
async def delete_example(call: Call) -> Deleted:
    """Deletes an example, and needs `append`. Its run stays."""
    await records.delete(call.catalog, call.grant, *_namespace_and_id(call))
    return Deleted(id=call.request.match_info["id"])


@api.route("GET", N + "/examples/{id}/descendants")
async def list_descendants(call: Call) -> list[Descendant]:
    """Lists the runs that were shown an example, those that were shown those, and so on."""
    return await descendants(
        call.catalog, call.grant, await records.read(call.catalog, call.grant, *_namespace_and_id(call))
    )


@api.route("GET", N + "/scopes")
async def list_scopes(call: Call) -> list[ScopeSummary]:
    """Lists the example scopes, with their settings, counts and calibration."""
    listed = await scopes.summarize(call.catalog, call.grant, call.namespace)
    return [await with_calibration(call, each) for each in listed]


async def with_calibration(call: Call, summary: ScopeSummary) -> ScopeSummary:
    if summary.offered - summary.verified == summary.examples:
        return summary
    calibration = await call.services[Recall].calibration(call.namespace, summary.scope)
    return summary.model_copy(update={"calibration": calibration})


@api.route("PUT", N + "/scopes/{scope}")
async def set_scope(call: Call, body: SetScope) -> ScopeSummary:
    """Changes an example scope's settings, and needs `admin` on `*`."""
    scope = inputs.validated(ListExamples, {"scope": call.request.match_info["scope"]}).scope or ""
    await scopes.configure(call.catalog, call.grant, call.namespace, scope, body)
    listed = await scopes.summarize(call.catalog, call.grant, call.namespace)
    return await with_calibration(call, next(each for each in listed if each.scope == scope))


@api.route("GET", N + "/review")
async def list_reviews(call: Call, query: ListReviews) -> list[Review]:
    """Lists the sessions to judge next, best first."""
    found = await call.services[ReviewQueue].next(call.grant, call.namespace, query)
    if not found:
        await (_explain_empty_scope(call, query.scope) if query.scope else explain_missing_namespace(call))
    return found
