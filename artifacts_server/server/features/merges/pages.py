"""The page that shows what a fork would merge into its parent."""

import asyncio
from contextlib import suppress
from functools import partial
from typing import Any

from aiohttp import web

from artifacts_server.errors import NotFound, NotMergeable, Unsupported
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
    request = CreateMerge(source=ref, source_repo=fork.name, dry_run=True)
    query, seconds = visit.query(ReadDiff, to=ref), visit.settings.query_seconds
    values: dict[str, Any] = {"merge": None, "problem": "", "changes": None}
    try:
        async with visit.services[Merges].preview(target, request, visit.tell) as merge:
            values["merge"] = merge
            with suppress(TimeoutError):
                async with asyncio.timeout(seconds):
                    diff = partial(merge.diff, query)
                    values["changes"] = await history.changes(visit, diff, target, visit.address)
    except (NotMergeable, NotFound, Unsupported) as refusal:
        values["problem"] = str(refusal)
    return await visit.show("merge", repo=fork, parent=parent, ref=ref, **values)
