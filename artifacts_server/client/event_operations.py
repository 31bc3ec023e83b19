from collections.abc import Sequence

from artifacts_server.client.requests import (
    Request,
    given,
    json_body,
    many,
    namespace_path,
    nothing,
    one,
    page_of,
    segment,
)
from artifacts_server.client.transport import operation
from artifacts_server.wire.base import Page
from artifacts_server.wire.events import Event, NewWebhook, Webhook
from artifacts_server.wire.repos import Direction


def _webhook_path(namespace: str, webhook_id: str) -> str:
    return f"{namespace_path(namespace)}/webhooks/{segment(webhook_id)}"


class EventOperations:
    @operation
    def list_events(
        self,
        place: str,
        *,
        type: str | None = None,
        direction: Direction | None = None,
        limit: int | None = None,
        cursor: str | None = None,
        wait: float | None = None,
    ) -> Request[Page[Event]]:
        """Oldest first, in a namespace or in one `NAMESPACE/REPO`. With none yet, it waits `wait` seconds."""
        namespace, _, repo = place.partition("/")
        query = given(
            repo=repo or None, type=type, direction=direction, limit=limit, cursor=cursor, wait=wait
        )
        return Request(
            "GET", f"{namespace_path(namespace)}/events", page_of(Event), query, patience=wait or 0
        )

    @operation
    def create_webhook(self, place: str, url: str, *, types: Sequence[str] = ()) -> Request[NewWebhook]:
        """`place` is a namespace, or `NAMESPACE/REPO` where the name may end in `*`."""
        namespace, _, repo = place.partition("/")
        body = json_body(url=url, repo=repo or None, types=list(types))
        return Request("POST", f"{namespace_path(namespace)}/webhooks", one(NewWebhook), body=body)

    @operation
    def list_webhooks(self, namespace: str) -> Request[list[Webhook]]:
        return Request("GET", f"{namespace_path(namespace)}/webhooks", many(Webhook))

    @operation
    def retry_webhook(self, namespace: str, webhook_id: str) -> Request[Webhook]:
        return Request("POST", f"{_webhook_path(namespace, webhook_id)}/retry", one(Webhook))

    @operation
    def delete_webhook(self, namespace: str, webhook_id: str) -> Request[None]:
        return Request("DELETE", _webhook_path(namespace, webhook_id), nothing)
