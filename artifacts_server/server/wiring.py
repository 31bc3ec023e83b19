"""The server's features, and the building of their parts. This is the one file that names them all."""

from contextlib import ExitStack
from functools import partial

from artifacts_server.server.features.browsing import feature as browsing
from artifacts_server.server.features.events import feature as events
from artifacts_server.server.features.events.delivery import WebhookDelivery
from artifacts_server.server.features.events.feed import Feed
from artifacts_server.server.features.examples import feature as examples
from artifacts_server.server.features.examples.confidence.review import ReviewQueue
from artifacts_server.server.features.examples.holdout import SessionSearch
from artifacts_server.server.features.examples.preparation import Preparation
from artifacts_server.server.features.examples.recall.recall import Recall
from artifacts_server.server.features.examples.recall.search import ExampleSearch
from artifacts_server.server.features.examples.recall.vectors import Vectors
from artifacts_server.server.features.figures import feature as figures
from artifacts_server.server.features.figures.overviews import Overviews
from artifacts_server.server.features.figures.tally import Tally
from artifacts_server.server.features.forgetting import feature as forgetting
from artifacts_server.server.features.forgetting import late_runs
from artifacts_server.server.features.forgetting.erasure import Erasure
from artifacts_server.server.features.forgetting.forgetting import Forgetting
from artifacts_server.server.features.forgetting.rewrite import Rewrites
from artifacts_server.server.features.judgements import feature as judgements
from artifacts_server.server.features.judgements.judging import Judging
from artifacts_server.server.features.lfs import feature as lfs
from artifacts_server.server.features.lfs.lfs_uploads import LfsUploads
from artifacts_server.server.features.merges import feature as merges
from artifacts_server.server.features.merges.merges import Merges
from artifacts_server.server.features.merges.workspaces import Workspaces
from artifacts_server.server.features.retention import feature as retention
from artifacts_server.server.features.retention.retention import Retention
from artifacts_server.server.features.runs import feature as runs
from artifacts_server.server.features.runs.browsing import Browsing
from artifacts_server.server.features.runs.details import Tagging
from artifacts_server.server.features.runs.export import ExportedWork, Exports
from artifacts_server.server.features.runs.ingest import Ingest
from artifacts_server.server.features.runs.queries import RunQueries
from artifacts_server.server.features.text_search import feature as text_search
from artifacts_server.server.features.text_search.text_index import TextIndex
from artifacts_server.server.features.tokens import feature as tokens
from artifacts_server.server.features.traces import feature as traces
from artifacts_server.server.features.traces.closing import Closing
from artifacts_server.server.features.traces.staging import Staging
from artifacts_server.server.features.upstreams import feature as upstreams
from artifacts_server.server.features.upstreams.linking import Upstreams
from artifacts_server.server.features.upstreams.sync import Syncs
from artifacts_server.server.features.upstreams.sync_schedule import SyncSchedule
from artifacts_server.server.kernel.services import Services
from artifacts_server.server.kernel.settings import Settings

# A feature comes after those whose rows it refers to. Routes are tried in this order too.
FEATURES = [
    runs.FEATURE,
    text_search.FEATURE,
    judgements.FEATURE,
    examples.FEATURE,
    figures.FEATURE,
    merges.FEATURE,
    retention.FEATURE,
    forgetting.FEATURE,
    traces.FEATURE,
    events.FEATURE,
    upstreams.FEATURE,
    lfs.FEATURE,
    tokens.FEATURE,
    browsing.FEATURE,
]


def build(settings: Settings, opened: ExitStack) -> Services:
    """Builds the kernel and the features' parts. What they open is closed with `opened`."""
    services = Services(settings, FEATURES, opened)
    add, storage, redactor, jobs = services.add, services.storage, services.redactor, services.jobs
    catalog, commit_point, housekeeping = storage.catalog, services.commit_point, services.housekeeping
    secret = services.admin_token.encode()

    texts = add(TextIndex(catalog, settings, services.admin_token))

    ingest = add(Ingest(storage, commit_point, partial(late_runs.scrubbed, settings, redactor, secret)))
    tagging = add(Tagging(storage, redactor, housekeeping.load))
    add(Browsing(storage, add(RunQueries(catalog, texts, tagging)), tagging))
    add(Overviews(catalog, services[RunQueries]))
    add(Exports(storage, tagging))
    add(ExportedWork(catalog, redactor))
    commit_point.observers.append((tally := add(Tally())).note_change)
    add(Judging(storage, redactor, tagging, tally.note_verdict))

    recall = add(Recall(settings, services.admin_token, vectors := add(Vectors(catalog, settings))))
    preparation = add(Preparation(catalog, recall, vectors, housekeeping.load))
    search = add(ExampleSearch(catalog, vectors, preparation, recall, redactor))
    add(ReviewQueue(catalog, recall))
    add(SessionSearch(catalog, search, redactor, secret))

    workspaces = Workspaces(storage, settings, redactor, ingest, tagging, FEATURES)
    add(Merges(storage, settings, commit_point, redactor, workspaces.follow_merge))
    add(Retention(storage, commit_point, housekeeping, preparation, FEATURES))

    erasure = add(Erasure(storage, housekeeping.removal, texts))
    add(
        Forgetting(
            catalog, add(Rewrites(storage, settings, commit_point, erasure, secret, FEATURES)), erasure
        )
    )

    add(Staging(catalog, services.destinations, commit_point, redactor, settings))
    add(Closing(catalog, ingest, redactor, settings, jobs))

    add(Feed(catalog, storage.packs))
    add(WebhookDelivery(catalog, storage.packs, settings.allow_networks, jobs))

    syncs = Syncs(
        storage,
        settings,
        commit_point,
        services.ref_changes,
        add(LfsUploads(storage, settings, commit_point)),
    )
    add(
        SyncSchedule(
            catalog, add(Upstreams(catalog, settings.allow_networks, services.admin_token)), syncs, jobs
        )
    )
    return services


async def work_in_background(services: Services) -> None:
    of_features = [job for feature in FEATURES for job in feature.jobs(services)]
    try:
        await services.jobs.run([*services.housekeeping.jobs(), *of_features])
    finally:
        for part in (services[Overviews], services[TextIndex], services[Recall], services[Vectors]):
            await part.close()
