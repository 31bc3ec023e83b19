from artifacts_server.core.events import webhooks
from artifacts_server.storage.catalog.webhooks import Webhook as WebhookRow
from artifacts_server.web.caller import Call
from artifacts_server.web.rest.endpoint import Api, N
from artifacts_server.wire.base import Deleted, from_epoch_ms
from artifacts_server.wire.events import CreateWebhook, NewWebhook, Webhook

api = Api()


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
    row = await webhooks.create(call.catalog, call.settings, call.grant, call.namespace, body)
    return NewWebhook(**dict(_to_wire(row)), secret=row.secret)


@api.route("GET", N + "/webhooks")
async def list_webhooks(call: Call) -> list[Webhook]:
    rows = await webhooks.list_webhooks(call.catalog, call.grant, call.namespace)
    return [_to_wire(row) for row in rows]


@api.route("POST", N + "/webhooks/{id}/retry")
async def retry_webhook(call: Call) -> Webhook:
    return _to_wire(
        await webhooks.retry(call.catalog, call.grant, call.namespace, call.request.match_info["id"])
    )


@api.route("DELETE", N + "/webhooks/{id}")
async def delete_webhook(call: Call) -> Deleted:
    await webhooks.delete(call.catalog, call.grant, call.namespace, call.request.match_info["id"])
    return Deleted(id=call.request.match_info["id"])
