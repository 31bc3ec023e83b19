"""A repo's branches and commits."""

from typing import Any

from aiohttp import web

from artifacts_server.core.read import content, inspection
from artifacts_server.core.read.content import Contents
from artifacts_server.core.write import named_refs
from artifacts_server.errors import TooLarge
from artifacts_server.git.objects import Kind
from artifacts_server.storage.catalog import runs
from artifacts_server.web.pages.visit import R, Visit, page
from artifacts_server.wire import run_message
from artifacts_server.wire.content import ListRefs, ReadDiff, ReadLog
from artifacts_server.wire.runs import ROLLBACK_TRAILER, RUN_TRAILER

routes = web.RouteTableDef()
COMMITS_PER_PAGE = 50


@routes.get(R + "/branches")
@page
async def branches_page(visit: Visit) -> web.Response:
    query = visit.query(ListRefs, limit=100)

    def read(contents: Contents) -> dict[str, Any]:
        found = named_refs.list_refs(contents, query)
        tips = {ref.name: ref.peeled_hash or ref.hash for ref in found.items}
        commits = {
            name: contents.commit(oid) for name, oid in tips.items() if contents.kind(oid) == Kind.COMMIT
        }
        return {"repo": contents.repo, "found": found, "commits": commits}

    return await visit.show("branches", **await content.read(visit.storage, visit.address.get, read))


@routes.get(R + "/commits")
@page
async def commits_page(visit: Visit) -> web.Response:
    query = visit.query(ReadLog, limit=COMMITS_PER_PAGE + 1)
    found = await content.log(visit.storage, visit.address, query)
    return await visit.show("commits", query=query, found=found, per_page=COMMITS_PER_PAGE)


@routes.get(R + "/commits/{commit}")
@page
async def commit_page(visit: Visit) -> web.Response:
    def read(contents: Contents) -> dict[str, Any]:
        commit = contents.commit(contents.commit_id(visit.request.match_info["commit"]))
        trailers = run_message.read_trailers(commit.message)
        cause = trailers.get(RUN_TRAILER.lower()) or trailers.get(ROLLBACK_TRAILER.lower(), "")
        run = runs.by_commit(contents.tx, contents.repo.id, commit.hash)
        parents = [each for each in commit.parents[:8] if contents.kind(each)]  # History may be cut short.
        return {"commit": commit, "parents": parents, "run": run, "cause": cause.partition("@")[::2]}

    values = await content.read(visit.storage, visit.address.get, read)
    try:
        values["diff"] = await inspection.diff(
            visit.storage,
            visit.address,
            ReadDiff.model_validate({"to": values["commit"].hash}),
            visit.settings.query_seconds,
        )
    except TooLarge:
        values["diff"] = None
    return await visit.show("commit", **values)
