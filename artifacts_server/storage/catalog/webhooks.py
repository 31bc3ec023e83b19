"""Webhooks. Each keeps its place in the event log, so that nothing is queued twice."""

from typing import NamedTuple

from artifacts_server.storage.catalog import events
from artifacts_server.storage.catalog.repos import Repo, Selection
from artifacts_server.storage.catalog.transaction import Transaction, marks


class Webhook(NamedTuple):
    id: str
    namespace: str
    pattern: str
    repo_id: str | None
    types: str
    """Separated by spaces. Empty for all."""
    url: str
    secret: str
    created_at: int
    position: int
    """The last event that it is done with."""
    failures: int = 0
    retry_at: int = 0
    last_error: str | None = None
    skipped: int = 0

    @property
    def selection(self) -> Selection:
        return Selection(self.namespace, self.pattern, self.repo_id)


_SELECT = f"SELECT {', '.join(Webhook._fields)} FROM webhooks"


def get(tx: Transaction, webhook_id: str) -> Webhook | None:
    row = tx.row(f"{_SELECT} WHERE id = ?", webhook_id)
    return Webhook(*row) if row else None


def of_namespace(tx: Transaction, namespace: str) -> list[Webhook]:
    return [Webhook(*row) for row in tx.rows(f"{_SELECT} WHERE namespace = ? ORDER BY id", namespace)]


def behind(tx: Transaction) -> list[tuple[str, int]]:
    """Those whose namespace has had events since, each with the time from which it may be tried."""
    newer = "SELECT 1 FROM events WHERE events.namespace = webhooks.namespace AND seq > position"
    return tx.rows(f"SELECT id, retry_at FROM webhooks WHERE EXISTS ({newer})")


def add(tx: Transaction, webhook: Webhook) -> None:
    tx.run(f"INSERT INTO webhooks VALUES ({marks(webhook)})", *webhook)


def save_progress(tx: Transaction, webhook: Webhook) -> None:
    tx.run(
        "UPDATE webhooks SET position = ?, failures = ?, retry_at = ?, last_error = ?, skipped = ? "
        "WHERE id = ? AND position <= ?",
        *(
            webhook.position,
            webhook.failures,
            webhook.retry_at,
            webhook.last_error,
            webhook.skipped,
            webhook.id,
            webhook.position,
        ),
    )


def retry_now(tx: Transaction, webhook_id: str) -> None:
    tx.run("UPDATE webhooks SET retry_at = 0 WHERE id = ?", webhook_id)
    tx.notify(events.ANY_EVENT)


def follow_rename(tx: Transaction, repo: Repo) -> None:
    tx.run("UPDATE webhooks SET pattern = ? WHERE repo_id = ?", repo.name, repo.id)


def remove(tx: Transaction, webhook_id: str) -> None:
    tx.run("DELETE FROM webhooks WHERE id = ?", webhook_id)


def remove_if_finished(tx: Transaction, webhook_id: str) -> None:
    """Its one repo is gone, and it has told of that."""
    tx.run(
        "DELETE FROM webhooks WHERE id = ? AND NOT EXISTS (SELECT 1 FROM repos WHERE id = webhooks.repo_id) "
        "AND NOT EXISTS (SELECT 1 FROM events WHERE repo_id = webhooks.repo_id AND seq > position)",
        webhook_id,
    )


def remove_of_namespace(tx: Transaction, namespace: str) -> None:
    tx.run("DELETE FROM webhooks WHERE namespace = ?", namespace)
