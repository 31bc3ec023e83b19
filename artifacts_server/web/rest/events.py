import asyncio
from contextlib import suppress

from artifacts_server.core.events import feed
from artifacts_server.storage.catalog import events
from artifacts_server.web.caller import Call
from artifacts_server.web.rest.endpoint import Api, N
from artifacts_server.wire.base import Page
from artifacts_server.wire.events import Event, ListEvents

api = Api()


@api.route("GET", N + "/events")
async def list_events(call: Call, query: ListEvents) -> Page[Event]:
    backend = call.backend
    selection = await call.catalog.read(lambda tx: feed.selected(tx, call.grant, call.namespace, query.repo))

    async def read() -> Page[Event]:
        return await call.catalog.read(lambda tx: feed.list_events(tx, backend, call.grant, selection, query))

    with call.catalog.listening(events.topic(selection)) as news:
        page = await read()
        if query.repo and not selection.repo_id and not page.items:
            call.tell(f"No repo is named '{query.repo}'")
        if page.items or not query.wait or query.direction == "desc":
            return page
        with suppress(TimeoutError):
            async with backend.long_polls.slot(), asyncio.timeout(query.wait):
                while not page.items and not backend.stopping:
                    await news.wait()
                    news.clear()
                    await Call.authenticate(call.request)  # The token may have ended during the wait.
                    query.cursor = page.cursor
                    page = await read()
    return page
