"""The kernel's parts, each built with the few others that it needs. Routes find them here."""

from collections.abc import Sequence
from contextlib import ExitStack, closing
from typing import TypeVar, cast

from artifacts_server.common.fairness import Slots
from artifacts_server.common.threads import Threads
from artifacts_server.server.kernel.auth.access import Destinations
from artifacts_server.server.kernel.auth.credentials import Authenticator, SigningKeys
from artifacts_server.server.kernel.auth.exchange import Exchange
from artifacts_server.server.kernel.auth.passes import Links, Passes, Sessions
from artifacts_server.server.kernel.auth.token_forms import TokenForms
from artifacts_server.server.kernel.hooks import CommitReaders, Hooks, defined
from artifacts_server.server.kernel.jobs import Jobs
from artifacts_server.server.kernel.redaction.redactor import Redactor
from artifacts_server.server.kernel.repos.forks import Forks
from artifacts_server.server.kernel.repos.imports import Copies, Imports
from artifacts_server.server.kernel.repos.lifecycle import Lifecycle
from artifacts_server.server.kernel.repos.shallow_forks import ShallowForks
from artifacts_server.server.kernel.settings import Settings
from artifacts_server.server.kernel.storage.opening import open_storage
from artifacts_server.server.kernel.upkeep.housekeeping import Housekeeping
from artifacts_server.server.kernel.write.commit_point import CommitPoint
from artifacts_server.server.kernel.write.commits import Commits
from artifacts_server.server.kernel.write.push import Pushes, SmallPushes
from artifacts_server.server.kernel.write.ref_changes import RefChanges

T = TypeVar("T")

BODY_BYTES = 48 << 20
REPLY_BYTES = 96 << 20
WAITING_REPLIES = 256
FEWEST_SHARED_REQUESTS = 64


class Services:
    def __init__(self, settings: Settings, features: Sequence[Hooks], opened: ExitStack) -> None:
        """Builds the parts. Closing `opened` closes whatever they open."""
        self.settings, self.features = settings, features
        self._parts: dict[type, object] = {}
        self.storage = storage = open_storage(settings, opened, defined(each.opening for each in features))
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
        self.admin_token, self.jobs = admin_token, Jobs(catalog)

        readers = CommitReaders(features, self.redactor.text)
        self.commit_point = commit_point = CommitPoint(
            storage, self.destinations, features, readers, settings.max_repo_bytes
        )
        self.ref_changes = RefChanges(storage, commit_point)
        self.pushes = Pushes(
            storage, settings, SmallPushes(storage, settings, commit_point), self.ref_changes
        )
        self.commits = Commits(storage, settings, commit_point)
        self.lifecycle = Lifecycle(catalog, commit_point, self.keys)
        self.housekeeping = Housekeeping(storage, settings, commit_point)
        self.forks = Forks(storage, commit_point, self.keys, self.housekeeping.compaction.now)
        self.shallow_forks = ShallowForks(storage, settings, commit_point)
        self.copies = Copies(storage, settings, commit_point)
        self.imports = Imports(storage, settings, commit_point, self.copies, self.keys)

        self.parsing = opened.enter_context(closing(Threads(2, "large requests", catalog.pacing)))
        """The threads that parse large bodies.

        A namespace uses one: more are no faster, and each keeps memory.
        """
        self.requests = Slots(max(settings.max_requests, FEWEST_SHARED_REQUESTS), 0, "requests")
        self.body_bytes = Slots(BODY_BYTES, settings.max_requests, "large requests")
        self.reply_bytes = Slots(REPLY_BYTES, WAITING_REPLIES, "replies that clients have yet to read")
        self.large_fetches = Slots(running=8, waiting=0, what="very long fetch requests")

    def add(self, part: T) -> T:
        """Keeps a feature's part, which its routes and jobs then find by its class."""
        self._parts[type(part)] = part
        return part

    def __getitem__(self, kind: type[T]) -> T:
        return cast(T, self._parts[kind])
