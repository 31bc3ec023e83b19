"""Sending each webhook its events: in order, at least once, signed as Standard Webhooks says."""

import logging
import random
import ssl
from collections.abc import Sequence
from datetime import UTC, datetime
from functools import partial
from ipaddress import IPv4Network, IPv6Network

from standardwebhooks import Webhook as Signer

from artifacts_server.common.clock import now_ms
from artifacts_server.common.concurrency import in_thread
from artifacts_server.errors import Refusal
from artifacts_server.server.features.events import feed, webhooks
from artifacts_server.server.features.events.webhooks import Webhook
from artifacts_server.server.kernel.catalog import events
from artifacts_server.server.kernel.catalog.database import Catalog
from artifacts_server.server.kernel.catalog.transaction import Transaction
from artifacts_server.server.kernel.jobs import Jobs, seconds_until
from artifacts_server.server.kernel.outbound.remote_url import Gone, RemoteUrl
from artifacts_server.server.kernel.storage.pack_store import PackStore
from artifacts_server.wire.events import Event

log = logging.getLogger(__name__)

BATCH_EVENTS = 50
LONGEST_DELAY_SECONDS = 3600
JITTER = 0.15
# This is about a day of tries. Then the event is given up, so that it cannot block the rest for ever.
MAX_FAILURES = 36


class WebhookDelivery:
    def __init__(
        self, catalog: Catalog, packs: PackStore, allowed: Sequence[IPv4Network | IPv6Network], jobs: Jobs
    ) -> None:
        self._catalog, self._packs, self._allowed = catalog, packs, allowed
        self._jobs = jobs
        self._tls: ssl.SSLContext | None = None

    async def start_due(self) -> float | None:
        """Starts a delivery for each webhook that is due. Returns the seconds until the next retry."""
        now, behind = now_ms(), await self._catalog.read(webhooks.behind)
        for webhook_id, retry_at in behind:
            if retry_at <= now:
                self._jobs.start(f"calling the webhook {webhook_id}", partial(self._catch_up, webhook_id))
        return seconds_until(min((retry_at for _, retry_at in behind if retry_at > now), default=None))

    async def _catch_up(self, webhook_id: str) -> None:
        while await self._send_some(webhook_id):
            pass

    async def _send_some(self, webhook_id: str) -> bool:
        """Sends one batch of events. Returns whether more may be ready to send."""
        catalog = self._catalog
        webhook = await catalog.read(partial(webhooks.get, webhook_id=webhook_id))
        if not webhook or webhook.disabled or webhook.retry_at > now_ms():
            return False
        self._tls = self._tls or await in_thread(ssl.create_default_context)
        event = None
        try:
            async with RemoteUrl(webhook.url, self._allowed, self._tls) as receiver:
                for _ in range(BATCH_EVENTS):
                    webhook, event = await catalog.read(partial(self._next_event, webhook=webhook))
                    if not event:
                        break
                    try:
                        await receiver.post(*_signed(webhook, event))
                    except Refusal as failure:
                        webhook = _after_failure(webhook, int(event.id), failure)
                        return False
                    webhook = webhook._replace(
                        position=int(event.id), failures=0, retry_at=0, last_error=None
                    )
        finally:
            await catalog.write_frequent(partial(webhooks.save_progress, webhook=webhook))
        if not event and webhook.repo_id:
            await catalog.write(partial(webhooks.remove_if_finished, webhook_id=webhook_id))
        return bool(event)

    def _next_event(self, tx: Transaction, webhook: Webhook) -> tuple[Webhook, Event | None]:
        """Reads the webhook's next event just before it is sent.

        Meanwhile the webhook may have been deleted, or the event may have been purged or have expired.
        """
        if not (stored := webhooks.get(tx, webhook.id)):
            return webhook, None
        if stored.position > webhook.position:
            webhook = stored
        rows = events.page(tx, webhook.selection, webhook.wanted_types, webhook.position, 1)
        if not rows:
            return webhook._replace(position=events.newest(tx)), None
        return webhook, feed.to_wire(tx, self._packs, rows)[0]


def _signed(webhook: Webhook, event: Event) -> tuple[str, dict[str, str]]:
    """Returns the body and the signed headers of an event's request."""
    body, message_id, now = event.model_dump_json(), f"msg_{webhook.id}_{event.id}", datetime.now(UTC)
    return body, {
        "Content-Type": "application/json",
        "webhook-id": message_id,
        "webhook-timestamp": str(int(now.timestamp())),
        "webhook-signature": Signer(webhook.secret).sign(message_id, now, body),
    }


def _after_failure(webhook: Webhook, seq: int, failure: Refusal) -> Webhook:
    webhook = webhook._replace(failures=webhook.failures + 1, last_error=str(failure))
    if isinstance(failure, Gone):
        log.warning("webhook %s is disabled until it is retried: %s", webhook.id, failure)
        return webhook._replace(disabled=True, retry_at=0)
    # The delays vary, so that a receiver that comes back is not called by all its webhooks at once.
    delay = min(2 ** (webhook.failures - 1), LONGEST_DELAY_SECONDS) * random.uniform(1 - JITTER, 1 + JITTER)
    if webhook.failures >= MAX_FAILURES:
        log.warning("webhook %s has given up event %d: %s", webhook.id, seq, failure)
        webhook, delay = webhook._replace(position=seq, failures=0, skipped=webhook.skipped + 1), 0
    return webhook._replace(retry_at=now_ms() + int(max(delay, failure.retry_after or 0) * 1000))
