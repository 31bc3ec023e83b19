"""Webhooks. Each keeps its place in the event log, so that nothing is queued twice."""

from collections.abc import Sequence
from typing import NamedTuple

from artifacts_server.server.kernel.catalog import events
from artifacts_server.server.kernel.catalog.repos import Repo, Selection
from artifacts_server.server.kernel.catalog.transaction import Transaction, marks
from artifacts_server.wire.events import EVENT_TYPES


class Webhook(NamedTuple):
    id: str
    namespace: str
    pattern: str
    repo_id: str | None
    types: str
    """The wanted event types, separated by spaces. It is empty for all types."""
    url: str
    secret: str
    created_at: int
    position: int
    """The `seq` of the last event that the webhook is done with."""
    failures: int = 0
    retry_at: int = 0
    last_error: str | None = None
    skipped: int = 0
    makers: str = ""
    """The id of the token that made it and of each minter above that, since their rows expire first."""
    disabled: bool = False

    @property
    def selection(self) -> Selection:
        return Selection(self.namespace, self.pattern, self.repo_id)

    @property
    def wanted_types(self) -> Sequence[str]:
        return self.types.split() or EVENT_TYPES


_SELECT = f"SELECT {', '.join(Webhook._fields)} FROM webhooks"


def get(tx: Transaction, webhook_id: str) -> Webhook | None:
    row = tx.row(f"{_SELECT} WHERE id = ?", webhook_id)
    return Webhook(*row) if row else None


def of_namespace(tx: Transaction, namespace: str) -> list[Webhook]:
    return [Webhook(*row) for row in tx.rows(f"{_SELECT} WHERE namespace = ? ORDER BY id", namespace)]


def behind(tx: Transaction) -> list[tuple[str, int]]:
    """Lists the enabled webhooks whose namespace has newer events, as their ids and times of retry."""
    newer = "SELECT 1 FROM events WHERE events.namespace = webhooks.namespace AND seq > position"
    return tx.rows(f"SELECT id, retry_at FROM webhooks WHERE NOT disabled AND EXISTS ({newer})")


def add(tx: Transaction, webhook: Webhook) -> None:
    tx.run(f"INSERT INTO webhooks VALUES ({marks(webhook)})", *webhook)


def save_progress(tx: Transaction, webhook: Webhook) -> None:
    """Saves a webhook's position and failures, unless it has been moved further meanwhile."""
    fields = ("position", "failures", "retry_at", "last_error", "disabled")
    tx.run(
        f"UPDATE webhooks SET {', '.join(f'{name} = ?' for name in fields)} WHERE id = ? AND position <= ?",
        *(getattr(webhook, name) for name in fields),
        webhook.id,
        webhook.position,
    )
    # The count never falls: events may have expired while the sender held an older one.
    tx.run(
        "UPDATE webhooks SET skipped = ? WHERE id = ? AND skipped < ?",
        webhook.skipped,
        webhook.id,
        webhook.skipped,
    )


def count_unsent(tx: Transaction, webhook: Webhook, up_to: int = 1 << 62) -> int:
    return events.count(tx, webhook.selection, webhook.wanted_types, webhook.position, up_to)


def skip_up_to(tx: Transaction, seq: int) -> None:
    """Moves webhooks past the events that are about to expire, and counts those that each never got."""
    for row in tx.rows(f"{_SELECT} WHERE position < ?", seq):
        if unsent := count_unsent(tx, webhook := Webhook(*row), seq):
            save_progress(tx, webhook._replace(position=seq, skipped=webhook.skipped + unsent))


def retry_now(tx: Transaction, webhook_id: str) -> None:
    tx.run("UPDATE webhooks SET retry_at = 0, disabled = FALSE WHERE id = ?", webhook_id)
    tx.notify(events.ANY_EVENT)


def follow_rename(tx: Transaction, repo: Repo) -> None:
    tx.run("UPDATE webhooks SET pattern = ? WHERE repo_id = ?", repo.name, repo.id)


def remove(tx: Transaction, webhook_id: str) -> None:
    tx.run("DELETE FROM webhooks WHERE id = ?", webhook_id)


def remove_if_finished(tx: Transaction, webhook_id: str) -> None:
    """Removes a webhook if its one repo is gone and it is past that repo's last event."""
    tx.run(
        "DELETE FROM webhooks WHERE id = ? AND NOT EXISTS (SELECT 1 FROM repos WHERE id = webhooks.repo_id) "
        "AND NOT EXISTS (SELECT 1 FROM events WHERE repo_id = webhooks.repo_id AND seq > position)",
        webhook_id,
    )


def remove_of_namespace(tx: Transaction, namespace: str) -> None:
    tx.run("DELETE FROM webhooks WHERE namespace = ?", namespace)


def pull_in(tx: Transaction, now: int, longest_ms: int) -> None:
    """Makes due the retries that are further off than any back-off."""
    tx.run("UPDATE webhooks SET retry_at = ? WHERE retry_at > ?", now, now + longest_ms)
