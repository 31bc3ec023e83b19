"""Lists of runs, and a session as one story."""

from collections.abc import Set
from typing import Any

from aiohttp import web

from artifacts_server.errors import InvalidInput, NotFound
from artifacts_server.server.features.browsing import repos
from artifacts_server.server.features.judgements.judging import Judging
from artifacts_server.server.features.runs import browsing, history
from artifacts_server.server.features.runs.browsing import BrowseRuns, Browsing
from artifacts_server.server.features.runs.pages import verdict_of
from artifacts_server.server.features.runs.queries import RunQueries
from artifacts_server.server.kernel.catalog.repos import Repo
from artifacts_server.server.kernel.web import refusals
from artifacts_server.server.kernel.web.visit import N, Paged, R, Visit, page
from artifacts_server.wire.run_context import Name
from artifacts_server.wire.run_queries import InRepo, RunFilters

routes = web.RouteTableDef()


class _Session(InRepo, Paged):
    session: Name


@routes.get(N + "/_runs")
@page
async def namespace_runs_page(visit: Visit) -> web.Response:
    await visit.require_namespace()
    return await _list(visit, None)


@routes.get(N + "/_session")
@page
async def session_page(visit: Visit) -> web.Response:
    query = visit.query(_Session)
    having = await visit.services[Judging].session_repos(
        visit.grant, visit.namespace, query.repo, query.session
    )
    query = query.model_copy(update={"repo": having[0].name if len(having) == 1 else query.repo})
    selection = await visit.services[RunQueries].selected(visit.grant, visit.namespace, query.repo)
    story = await visit.services[Browsing].story(
        visit.grant, selection, RunFilters(session=query.session), query.page, visit.tell
    )
    return await visit.show("session", query=query, story=story, per_page=browsing.STEPS_PER_PAGE)


@routes.post(N + "/_session")
@page
async def judge_session_page(visit: Visit) -> web.Response:
    query = visit.query(_Session)
    await visit.count_write()
    await visit.services[Judging].judge_session(
        visit.grant, visit.namespace, query.repo, query.session, verdict_of(visit), visit.tell
    )
    return visit.redirect(visit.namespace, "_session", **visit.given())


@routes.get(R)
@page
async def repo_page(visit: Visit) -> web.Response:
    repo = await visit.address.read(visit.catalog)
    is_bare_address = not visit.request.query
    if (
        is_bare_address
        and repo.last_push_at
        and not (await history.newest_of_each(visit.catalog, [repo.id]))[repo.id]
    ):
        return visit.redirect(repo.namespace, repo.name, "files")
    return await _list(visit, repo)


@routes.get(R + "/runs")
@page
async def repo_runs_page(visit: Visit) -> web.Response:
    return await _list(visit, await visit.address.read(visit.catalog))


def typed_filters(visit: Visit, known: Set[str]) -> dict[str, list[str]]:
    """Gives a list's filters as they were typed, and tells of any that it does not know."""
    for name in (unknown := visit.given(*known)):
        visit.tell(f"Ignored '{name[:64]}', which is not a filter of this list.")
    return visit.given("cursor", "newer", *unknown)


async def _list(visit: Visit, repo: Repo | None) -> web.Response:
    """Shows a list of runs. A filter that is wrong stays in its field, to be mended there."""
    values: dict[str, Any] = await repos.heading(visit, repo) if repo else {"repo": None}
    known = BrowseRuns.model_fields.keys() - ({"repo"} if repo else set())
    values["filters"] = typed_filters(visit, known)
    try:
        query = visit.query(BrowseRuns)
        only_in = repo.name if repo else query.repo
        selection = await visit.services[RunQueries].selected(visit.grant, visit.namespace, only_in)
        found = await visit.services[Browsing].listing(visit.grant, selection, query, visit.tell)
    except (InvalidInput, NotFound) as refusal:
        return await visit.show(
            "runs", refusals.status_of(refusal), query=None, found=None, problem=str(refusal), **values
        )
    return await visit.show(
        "runs", query=query, found=found, problem="", most_counted=browsing.QUICKLY_COUNTED, **values
    )
