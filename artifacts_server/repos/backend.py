"""Everything that a request needs from one open data folder."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING

from artifacts_server.git.program import Git
from artifacts_server.repos.grants import Grant
from artifacts_server.settings import Settings
from artifacts_server.storage.bare_repos import BareRepos
from artifacts_server.storage.catalog.database import Catalog
from artifacts_server.storage.data_folder import DataFolder
from artifacts_server.storage.remembered import Remembered
from artifacts_server.storage.reply_cache import ReplyCache
from artifacts_server.tasks import KeyedLocks, Slots

if TYPE_CHECKING:
    from artifacts_server.repos.access import Destination


class Backend:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.git = Git(settings.git_processes)
        self.folder = DataFolder(settings.data)
        configured = settings.admin_token
        self.admin_token = configured.get_secret_value() if configured else self.folder.admin_token()
        self.packs = self.folder.packs
        self.catalog = Catalog(self.folder.catalog_file)
        self.bare = BareRepos(self.folder.path, self.folder.temporary, self.catalog, self.packs)
        self.grants: Remembered[Grant] = Remembered(self.catalog)
        self.destinations: Remembered[Destination] = Remembered(self.catalog)
        self.replies = ReplyCache(self.folder.temporary, settings.clone_cache_bytes)
        self.ref_locks = KeyedLocks()
        self.digesting = ThreadPoolExecutor(1, "digest")
        """Large bodies take turns on one thread: more are no faster, and each keeps its own memory."""
        self.deleting_packs = asyncio.Lock()
        self.imports = Slots(running=4, waiting=64, what="imports")
        self.long_polls = Slots(running=2000, waiting=0, what="readers of events")
        self.rewrites = Slots(running=1, waiting=16, what="purges and trims")
        self.large_fetches = Slots(running=4, waiting=0, what="very long fetch requests")
        self.stopping = False
        self.requests = 0
        self.busy = False
        """Whether requests have lately kept the process busy, so that optional work should wait."""
        self.fragmented: dict[str, int] = {}
        """The repos that are due for compaction, and their new packs."""
        self.names_vacated = True

    def note_vacated_name(self) -> None:
        self.names_vacated = True

    def end_long_polls(self) -> None:
        self.stopping = True
        self.catalog.wake_listeners()

    def close(self) -> None:
        self.digesting.shutdown()
        self.replies.close()
        self.bare.close()
        self.catalog.close()
        self.folder.close()
