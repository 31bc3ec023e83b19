"""The routes of the event feed and of webhooks."""

from artifacts_server.server.features.events import feed, subscriptions
from artifacts_server.server.features.events.feed import Feed
from artifacts_server.server.features.events.webhooks import Webhook as WebhookRow
from artifacts_server.server.kernel.web.caller import Call
from artifacts_server.server.kernel.web.endpoint import Api, N
from artifacts_server.wire.base import Deleted, Page, from_epoch_ms
from artifacts_server.wire.events import CreateWebhook, Event, ListEvents, NewWebhook, Webhook

api = Api()


@api.route("GET", N + "/events")
async def list_events(call: Call, query: ListEvents) -> Page[Event]:
    """Lists events, or waits for new ones. A cursor gets 400 once later events have expired."""
    selection = await feed.selected(call.catalog, call.grant, call.namespace, query.repo)
    page = await call.services[Feed].read(
        call.grant, selection, query, lambda: Call.authenticate(call.request)
    )
    if query.repo and not selection.repo_id and not page.items:
        call.tell(f"No repo is named '{query.repo}'")
    return page


def _to_wire(row: WebhookRow) -> Webhook:
    return Webhook(
        id=row.id,
        url=row.url,
        repo=row.pattern,
        types=row.types.split(),
        created_at=from_epoch_ms(row.created_at),
        failures=row.failures,
        retry_at=from_epoch_ms(row.retry_at) if row.failures and row.retry_at else None,
        last_error=row.last_error,
        skipped=row.skipped,
        disabled=bool(row.disabled),
        created_by=row.makers.partition(" ")[0] or None,
    )


@api.route("POST", N + "/webhooks", 201)
async def create_webhook(call: Call, body: CreateWebhook) -> NewWebhook:
    """Creates a webhook and gives its secret once, and needs `admin`."""
    row = await subscriptions.create(call.catalog, call.settings, call.grant, call.namespace, body)
    return NewWebhook(**dict(_to_wire(row)), secret=row.secret)


@api.route("GET", N + "/webhooks")
async def list_webhooks(call: Call) -> list[Webhook]:
    """Lists webhooks with their failures, and needs `admin`."""
    rows = await subscriptions.list_webhooks(call.catalog, call.grant, call.namespace)
    return [_to_wire(row) for row in rows]


@api.route("POST", N + "/webhooks/{id}/retry")
async def retry_webhook(call: Call) -> Webhook:
    """Tries a failing or disabled webhook again now, and needs `admin`."""
    return _to_wire(
        await subscriptions.retry(call.catalog, call.grant, call.namespace, call.request.match_info["id"])
    )


@api.route("DELETE", N + "/webhooks/{id}")
async def delete_webhook(call: Call) -> Deleted:
    """Deletes a webhook, and needs `admin`."""
    await subscriptions.delete(call.catalog, call.grant, call.namespace, call.request.match_info["id"])
    return Deleted(id=call.request.match_info["id"])
