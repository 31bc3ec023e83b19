"""Merges of branches and forks, which bring the runs of a workspace along."""

from artifacts_server.server.features.declaration import without_data
from artifacts_server.server.features.judgements.sql import judgements
from artifacts_server.server.features.merges import handovers, pages, routes
from artifacts_server.server.kernel.auth.grants import Grant
from artifacts_server.server.kernel.catalog import events
from artifacts_server.server.kernel.catalog.repos import Repo
from artifacts_server.server.kernel.catalog.transaction import Transaction


def _deleted(tx: Transaction, actor: Grant, repo: Repo) -> None:
    """Leaves the repo's verdicts and examples to the other repos that list the same runs."""
    announcements = [
        judgements.event(actor, heir, each.target_sha, each.target_execution_id, judged.verdict)
        for heir, verdicts in handovers.before_deletion(tx, repo).items()
        for each, judged in verdicts.items()
    ]
    events.add(tx, announcements)


FEATURE = without_data("merges", deleted=_deleted, api=routes.api, routes=[*pages.routes])
