"""Builds the server's parts, each with the few others that it needs. Routes find them here."""

import asyncio
from contextlib import ExitStack, closing
from functools import partial

from artifacts_server.common.concurrency import keep_running
from artifacts_server.common.fairness import Slots
from artifacts_server.common.lockstep import Lockstep
from artifacts_server.common.threads import Threads
from artifacts_server.server.features.events.delivery import WebhookDelivery
from artifacts_server.server.features.events.feed import Feed
from artifacts_server.server.features.examples.methods import Methods
from artifacts_server.server.features.examples.preparation import Preparation
from artifacts_server.server.features.examples.recall.search import ExampleSearch
from artifacts_server.server.features.examples.recall.vectors import Vectors
from artifacts_server.server.features.forgetting import late_runs
from artifacts_server.server.features.forgetting.erasure import Erasure
from artifacts_server.server.features.forgetting.forgetting import Forgetting
from artifacts_server.server.features.forgetting.rewrite import Rewrites
from artifacts_server.server.features.judgements.judging import Judging
from artifacts_server.server.features.lfs.lfs_uploads import LfsUploads
from artifacts_server.server.features.merges.merges import Merges
from artifacts_server.server.features.merges.workspaces import Workspaces
from artifacts_server.server.features.retention.retention import Retention
from artifacts_server.server.features.runs import run_facts
from artifacts_server.server.features.runs.browsing import Browsing
from artifacts_server.server.features.runs.export import Exports
from artifacts_server.server.features.runs.exported_work import ExportedWork
from artifacts_server.server.features.runs.ingest import Ingest
from artifacts_server.server.features.runs.queries import RunQueries
from artifacts_server.server.features.runs.run_files import OWN_FILES
from artifacts_server.server.features.runs.tagging import Tagging
from artifacts_server.server.features.text_search.text_index import TextIndex
from artifacts_server.server.features.traces.closing import Closing
from artifacts_server.server.features.traces.staging import Staging
from artifacts_server.server.features.upstreams.linking import Upstreams
from artifacts_server.server.features.upstreams.sync import Syncs
from artifacts_server.server.features.upstreams.sync_schedule import SyncSchedule
from artifacts_server.server.kernel.auth.access import Destinations
from artifacts_server.server.kernel.auth.credentials import Authenticator, SigningKeys
from artifacts_server.server.kernel.auth.exchange import Exchange
from artifacts_server.server.kernel.auth.links import Links
from artifacts_server.server.kernel.auth.passes import Passes
from artifacts_server.server.kernel.auth.sessions import Sessions
from artifacts_server.server.kernel.auth.token_forms import TokenForms
from artifacts_server.server.kernel.redaction.redactor import Redactor
from artifacts_server.server.kernel.repos.copies import Copies
from artifacts_server.server.kernel.repos.forks import Forks
from artifacts_server.server.kernel.repos.imports import Imports
from artifacts_server.server.kernel.repos.lifecycle import Lifecycle
from artifacts_server.server.kernel.repos.shallow_forks import ShallowForks
from artifacts_server.server.kernel.settings import Settings
from artifacts_server.server.kernel.storage.opening import open_storage
from artifacts_server.server.kernel.upkeep.housekeeping import Housekeeping
from artifacts_server.server.kernel.write.commit_point import CommitPoint
from artifacts_server.server.kernel.write.commits import Commits
from artifacts_server.server.kernel.write.push import Pushes
from artifacts_server.server.kernel.write.ref_changes import RefChanges
from artifacts_server.server.kernel.write.small_push import SmallPushes

BODY_BYTES = 48 << 20
REPLY_BYTES = 96 << 20
WAITING_REPLIES = 256
FEWEST_SHARED_REQUESTS = 64


class Services:
    def __init__(self, settings: Settings, opened: ExitStack) -> None:
        """What it opens is closed with `opened`."""
        self.settings = settings
        self.storage = storage = open_storage(settings, opened)
        catalog, admin_token = storage.catalog, storage.folder.admin_token(settings.admin_token)

        self.authenticator = Authenticator(catalog, admin_token)
        self.keys = SigningKeys(catalog)
        self.destinations = Destinations(catalog)
        passes = Passes(self.keys, admin_token)
        self.exchange = Exchange(catalog, self.keys, settings.allow_networks)
        self.links = Links(catalog, passes)
        self.sessions = Sessions(catalog, passes)
        self.token_forms = TokenForms(catalog, self.keys, passes)

        self.redactor = Redactor(settings, admin_token)
        # A token may be typed in place of a name, also where runs are stored unredacted.
        self.log_redactor = (
            self.redactor
            if settings.redact
            else Redactor(settings.model_copy(update={"redact": True}), admin_token)
        )
        find_runs = partial(run_facts.find_runs, redact=self.redactor.text)

        self.commit_point = commit_point = CommitPoint(storage, self.destinations, settings.max_repo_bytes)
        self.ingest = Ingest(
            storage, commit_point, partial(late_runs.scrubbed, settings, self.redactor, admin_token.encode())
        )
        self.ref_changes = RefChanges(storage, commit_point, find_runs)
        self.pushes = Pushes(
            storage, settings, SmallPushes(storage, settings, commit_point, find_runs), self.ref_changes
        )
        self.commits = Commits(storage, settings, commit_point, find_runs)
        self.lfs_uploads = LfsUploads(storage, settings, commit_point)
        self.lifecycle = Lifecycle(catalog, commit_point, self.keys)
        self.housekeeping = Housekeeping(storage, settings, commit_point)
        self.forks = Forks(storage, commit_point, self.keys, self.housekeeping.compaction.now)
        self.shallow_forks = ShallowForks(storage, settings, commit_point, find_runs)
        self.copies = Copies(storage, settings, commit_point, find_runs)
        self.imports = Imports(storage, settings, commit_point, self.copies, self.keys)
        self.upstreams = Upstreams(catalog, settings.allow_networks, admin_token)
        self.syncs = SyncSchedule(
            catalog,
            self.upstreams,
            Syncs(storage, settings, commit_point, self.ref_changes, self.lfs_uploads),
        )

        self.feed = Feed(catalog, storage.packs)
        self.texts = TextIndex(catalog, settings, admin_token)
        self.tagging = Tagging(storage, self.redactor, self.housekeeping.load)
        self.run_queries = RunQueries(catalog, self.texts, self.tagging)
        self.browsing = Browsing(storage, self.run_queries, self.tagging)
        self.exports = Exports(storage, self.tagging)
        self.judging = Judging(storage, self.redactor, self.tagging)
        self.exported_work = ExportedWork(catalog, self.redactor)
        workspaces = Workspaces(storage, settings, self.redactor, self.ingest, self.tagging)
        self.merges = Merges(storage, settings, commit_point, find_runs, OWN_FILES, workspaces.follow_merge)
        self.staging = Staging(catalog, self.destinations, commit_point, self.redactor, settings)
        self.closing = Closing(catalog, self.ingest, self.redactor, settings)
        self.vectors = Vectors(catalog, settings)
        self.methods = Methods(storage, self.redactor)
        self.preparation = Preparation(catalog, self.methods, self.vectors, self.housekeeping.load)
        self.examples = ExampleSearch(
            catalog, self.vectors, self.methods, self.preparation, self.redactor, settings
        )
        self.retention = Retention(storage, commit_point, self.housekeeping, self.preparation)
        self._erasure = Erasure(storage, self.housekeeping.removal, self.texts)
        self.rewrites = Rewrites(storage, settings, commit_point, self._erasure, admin_token.encode())
        self.forgetting = Forgetting(catalog, self.rewrites, self._erasure)
        self._delivery = WebhookDelivery(catalog, storage.packs, settings.allow_networks)

        self.lockstep = Lockstep()
        self.parsing = opened.enter_context(closing(Threads(2, "large requests", catalog.pacing)))
        """A namespace's large bodies take turns on one thread: more are no faster, and each keeps memory."""
        self.requests = Slots(max(settings.max_requests, FEWEST_SHARED_REQUESTS), 0, "requests")
        self.body_bytes = Slots(BODY_BYTES, settings.max_requests, "large requests")
        self.reply_bytes = Slots(REPLY_BYTES, WAITING_REPLIES, "replies that clients have yet to read")
        self.large_fetches = Slots(running=8, waiting=0, what="very long fetch requests")

    async def work_in_background(self) -> None:
        try:
            async with asyncio.TaskGroup() as jobs:
                for part in (
                    self.texts,
                    self.tagging,
                    self.closing,
                    self.vectors,
                    self.retention,
                    self.syncs,
                    self.preparation,
                    self._erasure,
                    self._delivery,
                ):
                    jobs.create_task(keep_running(part.run))
                for job in self.housekeeping.jobs():
                    jobs.create_task(keep_running(job))
        finally:
            await self.texts.close()
            await self.examples.close()
