"""The feed of the kernel's event log, and the webhooks that are sent its events."""

from functools import partial

from artifacts_server.common.clock import DAY_MS, now_ms
from artifacts_server.server.features.declaration import Feature
from artifacts_server.server.features.events import routes, webhooks
from artifacts_server.server.features.events.delivery import WebhookDelivery
from artifacts_server.server.kernel.catalog import events
from artifacts_server.server.kernel.catalog.transaction import Transaction
from artifacts_server.server.kernel.jobs import Job
from artifacts_server.server.kernel.services import Services
from artifacts_server.server.kernel.upkeep.housekeeping import sweep_seconds

EVENTS_PER_TRANSACTION = 1000

_ONLY_A_PLACE = "A webhook holds only its place in the log."


async def _remove_old_events(services: Services) -> None:
    before = now_ms() - int(services.settings.event_retention_days * DAY_MS)

    def remove_some(tx: Transaction) -> bool:
        if expired := events.some_expired(tx, before, EVENTS_PER_TRANSACTION):
            webhooks.skip_up_to(tx, expired[-1])
            events.expire_up_to(tx, expired[-1])
        return len(expired) == EVENTS_PER_TRANSACTION

    while not (await services.housekeeping.overdue.held()).history and await services.storage.catalog.write(
        remove_some
    ):
        pass


def _jobs(services: Services) -> list[Job]:
    sweep = sweep_seconds(services.settings)
    return [
        Job("finding webhooks to call", services[WebhookDelivery].start_due, pause=0.1),
        Job("removing old events", partial(_remove_old_events, services), sweep, sweep, woken_by=None),
    ]


def _namespace_deleted(tx: Transaction, name: str) -> str | None:
    unsent = sum(webhooks.count_unsent(tx, each) for each in webhooks.of_namespace(tx, name))
    webhooks.remove_of_namespace(tx, name)
    message = f"The namespace's webhooks are deleted with it. Events that they had yet to get: {unsent:,}"
    return message if unsent else None


FEATURE = Feature(
    name="events",
    tables=["webhooks"],
    landed=_ONLY_A_PLACE,
    forked="A fork gets none of its parent's webhooks.",
    merged=_ONLY_A_PLACE,
    purged=_ONLY_A_PLACE,
    cut=_ONLY_A_PLACE,
    checked=_ONLY_A_PLACE,
    deleted="A repo's webhook removes itself once it has sent the last event.",
    renamed=lambda tx, _, new: webhooks.follow_rename(tx, new),
    namespace_deleted=_namespace_deleted,
    clock_set=lambda tx, now: webhooks.pull_in(tx, now, 2 * DAY_MS),
    api=routes.api,
    jobs=_jobs,
)
