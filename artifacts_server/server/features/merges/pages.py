"""The page that shows what a fork would merge into its parent."""

from contextlib import suppress
from typing import Any

from aiohttp import web

from artifacts_server.errors import MergeConflict, NotFound, NotMergeable, Unsupported
from artifacts_server.server.features.browsing import history, repos
from artifacts_server.server.features.merges.merges import Merges
from artifacts_server.server.kernel.web.visit import R, Visit, page
from artifacts_server.wire.commits import CreateMerge
from artifacts_server.wire.content import ReadDiff, ReadLog

routes = web.RouteTableDef()


@routes.get(R + "/merge")
@page
async def merge_page(visit: Visit) -> web.Response:
    fork, ref = await visit.address.read(visit.catalog), visit.query(ReadLog).ref
    if not (parent := await repos.parent_of(visit, fork)):
        raise NotFound("This repo is not a fork of one that your token covers")
    target = visit.address_of(parent.name)
    values: dict[str, Any] = {"merge": None, "conflicts": None, "problem": "", "changes": None}
    try:
        request = CreateMerge(source=ref, source_repo=fork.name, dry_run=True)
        values["merge"] = await visit.services[Merges].merge(target, request, [], visit.tell)
    except MergeConflict as conflict:
        values["conflicts"] = conflict.result
    except (NotMergeable, NotFound, Unsupported) as refusal:
        values["problem"] = str(refusal)
    if not values["problem"]:
        compared = visit.query(ReadDiff, to=ref, source_repo=fork.name, merge_base=True, **{"from": "HEAD"})
        with suppress(NotFound):  # The parent has no commit yet.
            values["changes"] = await history.changes(visit, target, compared, fork)
    return await visit.show("merge", repo=fork, parent=parent, ref=ref, **values)
