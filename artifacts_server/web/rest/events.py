from artifacts_server.core.events import feed
from artifacts_server.web.caller import Call
from artifacts_server.web.rest.endpoint import Api, N
from artifacts_server.wire.base import Page
from artifacts_server.wire.events import Event, ListEvents

api = Api()


@api.route("GET", N + "/events")
async def list_events(call: Call, query: ListEvents) -> Page[Event]:
    selection = await feed.selected(call.catalog, call.grant, call.namespace, query.repo)
    page = await call.services.feed.read(
        call.grant, selection, query, lambda: Call.authenticate(call.request)
    )
    if query.repo and not selection.repo_id and not page.items:
        call.tell(f"No repo is named '{query.repo}'")
    return page
