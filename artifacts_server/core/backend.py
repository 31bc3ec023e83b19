"""Everything that a request needs from storage."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from typing import TYPE_CHECKING

from artifacts_server.common.concurrency import Slots
from artifacts_server.core.auth.cache import AuthCache
from artifacts_server.core.auth.grants import Grant
from artifacts_server.git.program import Git
from artifacts_server.settings import Settings
from artifacts_server.storage.opening import open_storage
from artifacts_server.storage.reply_cache import ReplyCache

if TYPE_CHECKING:
    from artifacts_server.core.auth.access import Destination


class Backend:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.git = Git(settings.git_processes)
        with ExitStack() as opening:
            self.folder, self.catalog, self.packs, self.bare, self.health = open_storage(settings, opening)
            if settings.admin_token:
                self.admin_token = settings.admin_token.get_secret_value()
                self.folder.replace_admin_token(self.admin_token)
            else:
                self.admin_token = self.folder.own_admin_token()
            self._opened = opening.pop_all()
        self.grants: AuthCache[Grant] = AuthCache(self.catalog)
        self.destinations: AuthCache[Destination] = AuthCache(self.catalog)
        self.replies = ReplyCache(self.folder.temporary, settings.clone_cache_bytes)
        self.parsing = ThreadPoolExecutor(1, "digest")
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
        self.parsing.shutdown()
        self.replies.close()
        self._opened.close()
