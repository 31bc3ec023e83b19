"""The page that asks for one verdict after another."""

import hashlib
import secrets

from aiohttp import web
from pydantic import Field

from artifacts_server.common.validation import shaped
from artifacts_server.server.features.examples.confidence.review import ReviewQueue
from artifacts_server.server.features.judgements.judging import Judging, Ruling
from artifacts_server.server.features.runs.browsing import Browsing
from artifacts_server.server.features.runs.pages import verdict_of
from artifacts_server.server.features.runs.queries import RunQueries
from artifacts_server.server.kernel.web import inputs
from artifacts_server.server.kernel.web.visit import N, Visit, page
from artifacts_server.wire.base import Query
from artifacts_server.wire.examples import REVIEWER, ListReviews
from artifacts_server.wire.run_context import Name
from artifacts_server.wire.run_queries import RunFilters
from artifacts_server.wire.runs import Judge
from artifacts_server.wire.tokens import ExampleScope

routes = web.RouteTableDef()
MOST_SKIPPED = 199
"""The queue lists at most one more. After so many skips, the earliest skipped session comes again."""


class _Place(Query):
    scope: ExampleScope | None = None
    skipped: str = Field("", pattern=shaped(r"^([0-9a-f]{8}\.){0,199}$", "as the Skip button gives it"))


class _Reviewed(Query):
    repo: str
    session: Name | None = None
    run: str

    @property
    def mark(self) -> str:
        """A short stand-in, of which an address can hold many."""
        named = f"{self.repo} session {self.session}" if self.session else f"{self.repo} run {self.run}"
        return hashlib.sha256(named.encode(errors="replace")).hexdigest()[:8] + "."


@routes.get(N + "/_review")
@page
async def review_page(visit: Visit) -> web.Response:
    await visit.require_namespace()
    place, browsing = visit.query(_Place), visit.services[Browsing]
    wanted = ListReviews(scope=place.scope, limit=place.skipped.count(".") + 1)
    for review in await visit.services[ReviewQueue].next(visit.grant, visit.namespace, wanted):
        reviewed = _Reviewed.model_construct(
            repo=review.repo, session=review.session, run=review.execution_id
        )
        if reviewed.mark not in place.skipped:
            break
    else:
        return await visit.show("review", place=place, review=None)
    if review.session:
        selection = await visit.services[RunQueries].selected(visit.grant, visit.namespace, review.repo)
        story = await browsing.story(
            visit.grant, selection, RunFilters(session=review.session), 1, visit.tell
        )
    else:
        story = await browsing.story_of_run(visit.address_of(review.repo), review.execution_id)
    nonce = secrets.token_urlsafe()
    its_own = reviewed.model_dump()
    response = await visit.show(
        "review", place=place, review=review, its_own=its_own, story=story, nonce=nonce
    )
    response.headers["Content-Security-Policy"] += f"; script-src 'nonce-{nonce}'"
    return response


@routes.post(N + "/_review")
@page
async def answer_review_page(visit: Visit) -> web.Response:
    """Takes a verdict. The address names the session, since a browser would change a field's line ends."""
    place, reviewed = visit.query(_Place), visit.query(_Reviewed)
    if (said := visit.form.get("verdict")) != "skip":
        await _judge(visit, reviewed, verdict_of(visit))
        return visit.redirect(visit.namespace, "_review", judged=said, **visit.given("judged"))
    if note := inputs.validated(Judge, {"verdict": None, "note": visit.text("note")}).note:
        await _judge(visit, reviewed, Ruling(None, note, REVIEWER))
    skipped = (place.skipped + reviewed.mark)[-MOST_SKIPPED * len(reviewed.mark) :]
    return visit.redirect(visit.namespace, "_review", scope=place.scope, skipped=skipped)


async def _judge(visit: Visit, reviewed: _Reviewed, ruling: Ruling) -> None:
    await visit.count_write()
    judging = visit.services[Judging]
    if reviewed.session:
        await judging.judge_session(
            visit.grant, visit.namespace, reviewed.repo, reviewed.session, ruling, visit.tell
        )
    else:
        await judging.judge_run(visit.address_of(reviewed.repo), reviewed.run, ruling)
