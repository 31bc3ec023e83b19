"""The parts of a server's storage, opened as its settings say."""

import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Hashable, Mapping, Sequence
from contextlib import ExitStack, asynccontextmanager, closing
from functools import partial
from pathlib import Path
from typing import NamedTuple

from artifacts_server.common import defaults
from artifacts_server.errors import Outage
from artifacts_server.server.kernel.catalog.database import Catalog
from artifacts_server.server.kernel.git.program import Git
from artifacts_server.server.kernel.jobs import Job
from artifacts_server.server.kernel.settings import Settings
from artifacts_server.server.kernel.storage.bare.bare_repos import BareRepos
from artifacts_server.server.kernel.storage.pack_store import PackStore
from artifacts_server.server.kernel.storage.reply_cache import ReplyCache
from artifacts_server.server.kernel.storage.spool import Spool
from artifacts_server.server.kernel.storage.sqlite.database import SqliteCatalog
from artifacts_server.server.kernel.storage.work_folder import WorkFolder

log = logging.getLogger(__name__)

Probe = Callable[[], Awaitable[float]]
"""A check of a service. It raises `Outage`, or returns the seconds until it should be called again."""

RETRY_SECONDS = 0.25


class Health:
    """The outages of the services that storage depends on, as their probes find them."""

    def __init__(self, probes: Mapping[str, Probe]) -> None:
        self._probes = probes
        self._outages: dict[str, str] = {}

    @property
    def outage(self) -> str | None:
        return next(iter(self._outages.values()), None)

    def jobs(self) -> list[Job]:
        return [
            Job(f"probing the {service}", partial(self._probe, service), pause=0, woken_by=None)
            for service in self._probes
        ]

    async def _probe(self, service: str) -> float:
        try:
            pause = await self._probes[service]()
        except Outage as outage:
            if service not in self._outages:
                log.warning("%s: %s", outage, outage.__cause__ or "it does not answer in time")
            self._outages[service] = str(outage)
            return RETRY_SECONDS
        if self._outages.pop(service, None):
            log.warning("the %s is back", service)
        return pause


class Storage(NamedTuple):
    folder: WorkFolder
    catalog: Catalog
    packs: PackStore
    bare: BareRepos
    health: Health
    git: Git
    """The runner for git's work in a bare repo."""
    replies: ReplyCache
    spool: Spool

    @asynccontextmanager
    async def repo_locked(self, key: Hashable) -> AsyncIterator[None]:
        """Holds a repo's lock and a git slot. It takes the slot first, so none is awaited under the lock."""
        async with self.git.reserved(key), self.catalog.locks.hold(key):
            yield


_Parts = tuple[WorkFolder, Catalog, PackStore, BareRepos, Health]


def open_storage(
    settings: Settings, opened: ExitStack, preparations: Sequence[Callable[[Path], None]]
) -> Storage:
    git = Git(settings.git_processes)
    parts = (
        _open_node(settings, opened)
        if settings.names_a_cluster
        else _open_machine(settings, opened, preparations)
    )
    replies = opened.enter_context(closing(ReplyCache(parts[0].temporary, settings.clone_cache_bytes)))
    return Storage(*parts, git, replies, Spool(parts[0].temporary))


def _open_machine(
    settings: Settings, opened: ExitStack, preparations: Sequence[Callable[[Path], None]]
) -> _Parts:
    # This import is late so that the index process is spared it: the library of migrations loads numpy.
    from artifacts_server.server.kernel.storage.sqlite.data_folder import DataFolder

    folder = opened.enter_context(closing(DataFolder(settings.data)))
    for prepare in preparations:
        prepare(folder.state)
    catalog = opened.enter_context(closing(SqliteCatalog(folder.state, folder.reserve.size // 2)))
    bare = opened.enter_context(closing(BareRepos(folder.path, folder.temporary, catalog, folder.packs)))
    return folder, catalog, folder.packs, bare, Health({})


def _open_node(settings: Settings, opened: ExitStack) -> _Parts:
    from artifacts_server.server.kernel.storage.cluster import joining
    from artifacts_server.server.kernel.storage.cluster.node_folder import CachedRepos, NodeFolder
    from artifacts_server.server.kernel.storage.cluster.postgres import PostgresCatalog

    folder = opened.enter_context(closing(NodeFolder(settings.data)))
    cluster = joining.join(settings, pack_cache_folder(folder.state))
    folder.enter(cluster)
    catalog = opened.enter_context(closing(PostgresCatalog(cluster.database_url)))
    bare = opened.enter_context(closing(CachedRepos(folder, catalog, cluster.bucket, settings.cache_bytes)))
    health = Health({"database": catalog.probe, "bucket": cluster.bucket.probe})
    return folder, catalog, cluster.bucket, bare, health


def pack_cache_folder(state: Path) -> Path:
    return defaults.temporary_folder(state) / "packs"
