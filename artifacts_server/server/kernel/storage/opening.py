"""The parts of a server's storage, opened as its settings say."""

from collections.abc import AsyncIterator, Callable, Hashable, Sequence
from contextlib import ExitStack, asynccontextmanager, closing
from pathlib import Path
from typing import NamedTuple

from artifacts_server.common import defaults
from artifacts_server.server.kernel.catalog.database import Catalog
from artifacts_server.server.kernel.git.program import Git
from artifacts_server.server.kernel.settings import Settings
from artifacts_server.server.kernel.storage.bare.bare_repos import BareRepos
from artifacts_server.server.kernel.storage.health import Health
from artifacts_server.server.kernel.storage.pack_store import PackStore
from artifacts_server.server.kernel.storage.reply_cache import ReplyCache
from artifacts_server.server.kernel.storage.spool import Spool
from artifacts_server.server.kernel.storage.sqlite.database import SqliteCatalog
from artifacts_server.server.kernel.storage.work_folder import WorkFolder


class Storage(NamedTuple):
    folder: WorkFolder
    catalog: Catalog
    packs: PackStore
    bare: BareRepos
    health: Health
    git: Git
    """For work in a bare repo."""
    replies: ReplyCache
    spool: Spool

    @asynccontextmanager
    async def writers_held(self, key: Hashable) -> AsyncIterator[None]:
        """A repo's lock, for work that runs git. The slot comes first, so that none is awaited under it."""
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
    # Not for the index process: the library of migrations loads numpy.
    from artifacts_server.server.kernel.storage.sqlite.data_folder import DataFolder

    folder = opened.enter_context(closing(DataFolder(settings.data)))
    for prepare in preparations:
        prepare(folder.state)
    catalog = opened.enter_context(closing(SqliteCatalog(folder.state, folder.reserve.size // 2)))
    bare = opened.enter_context(closing(BareRepos(folder.path, folder.temporary, catalog, folder.packs)))
    return folder, catalog, folder.packs, bare, Health({})


def _open_node(settings: Settings, opened: ExitStack) -> _Parts:
    from artifacts_server.server.kernel.storage.cluster import joining
    from artifacts_server.server.kernel.storage.cluster.cached_repos import CachedRepos
    from artifacts_server.server.kernel.storage.cluster.node_folder import NodeFolder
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
