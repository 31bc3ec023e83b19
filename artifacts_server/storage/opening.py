"""The parts of a server's storage, opened as its settings say."""

from contextlib import ExitStack, closing
from typing import NamedTuple

from artifacts_server.settings import Settings
from artifacts_server.storage.bare.bare_repos import BareRepos
from artifacts_server.storage.catalog.database import Catalog
from artifacts_server.storage.health import Health
from artifacts_server.storage.pack_store import PackStore
from artifacts_server.storage.sqlite.data_folder import DataFolder
from artifacts_server.storage.sqlite.database import SqliteCatalog
from artifacts_server.storage.work_folder import WorkFolder


class Storage(NamedTuple):
    folder: WorkFolder
    catalog: Catalog
    packs: PackStore
    bare: BareRepos
    health: Health


def open_storage(settings: Settings, opened: ExitStack) -> Storage:
    if settings.database_url or settings.bucket_url:
        return _open_node(settings, opened)
    folder = opened.enter_context(closing(DataFolder(settings.data)))
    catalog = opened.enter_context(closing(SqliteCatalog(folder.catalog_file)))
    bare = opened.enter_context(closing(BareRepos(folder.path, folder.temporary, catalog, folder.packs)))
    return Storage(folder, catalog, folder.packs, bare, Health({}))


def _open_node(settings: Settings, opened: ExitStack) -> Storage:
    from artifacts_server.storage.cluster import joining
    from artifacts_server.storage.cluster.cached_repos import CachedRepos
    from artifacts_server.storage.cluster.node_folder import NodeFolder
    from artifacts_server.storage.cluster.postgres import PostgresCatalog

    folder = opened.enter_context(closing(NodeFolder(settings.data)))
    cluster = joining.join(settings, folder.temporary / "packs")
    folder.enter(cluster)
    catalog = opened.enter_context(closing(PostgresCatalog(cluster.database_url)))
    bare = opened.enter_context(closing(CachedRepos(folder, catalog, cluster.bucket, settings.cache_bytes)))
    health = Health({"database": catalog.probe, "bucket": cluster.bucket.probe})
    return Storage(folder, catalog, cluster.bucket, bare, health)
