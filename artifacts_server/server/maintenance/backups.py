"""Backups, which have the layout of `.state`: the catalog, the packs, the LFS files and the admin token."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from artifacts_server.common import defaults
from artifacts_server.errors import CannotStart
from artifacts_server.server.features.text_search import feature as text_search
from artifacts_server.server.kernel.catalog import namespaces
from artifacts_server.server.kernel.catalog.database import KERNEL_TABLES
from artifacts_server.server.kernel.settings import Settings
from artifacts_server.server.kernel.storage import cluster_mark, durable, work_folder
from artifacts_server.server.kernel.storage.sqlite.state_copy import State
from artifacts_server.server.kernel.storage.stored_data import StoredData
from artifacts_server.server.wiring import FEATURES

# The text index is made again from the runs, and the others are about one place of storage.
_LEFT_BEHIND = {*text_search.FEATURE.tables, "instance", "erasures"}
_TABLES = [*KERNEL_TABLES, *(table for feature in FEATURES for table in feature.tables)]
COPIED_TABLES = [table for table in _TABLES if table not in _LEFT_BEHIND]
"""The tables that move between one machine, a cluster and a cluster's backup."""


@contextmanager
def open_source(settings: Settings) -> Iterator[StoredData]:
    """Opens the cluster that the settings name, unless the data folder holds one machine's own data."""
    state = State(defaults.state_folder(settings.data.resolve()))
    if not settings.names_a_cluster or (state.catalog_file.exists() and not cluster_mark.is_on(state.folder)):
        yield state
        return
    from artifacts_server.server.kernel.storage.cluster.cluster_data import ClusterData

    with (
        tempfile.TemporaryDirectory(prefix="artifacts-") as scratch,
        closing(ClusterData(settings, Path(scratch), COPIED_TABLES)) as cluster,
    ):
        yield cluster


def back_up(settings: Settings, folder: Path) -> dict[str, int]:
    with open_source(settings) as source:
        instance, target = source.instance(), State(folder)
        if folder.resolve().is_relative_to(settings.data.resolve()):
            raise CannotStart("a backup must be outside the data folder")
        is_empty = {path.name for path in folder.glob("*")} <= {"lock", "lost+found"}
        # Only a server makes a `tmp`, and its data must not be replaced.
        if not is_empty and (target.packs.instance() != instance or (folder / "tmp").exists()):
            raise CannotStart(f"{folder} is neither empty nor an earlier backup of this server")
        return _copy(source, target)


def restore(folder: Path, data: Path) -> dict[str, int]:
    source, target = State(folder), State(defaults.state_folder(data))
    require_unused(target, source.instance())
    if faults := source.catalog_faults():
        raise CannotStart(f"the backup's catalog is damaged: {faults[0]}")
    return _copy(source, target)


def require_unused(target: State, instance: str | None) -> None:
    """Refuses a data folder in use. Its bare repos may be newer than the backup, and would be overwritten."""
    data = target.folder.parent
    if (
        target.catalog_file.exists()
        or target.packs.instance() not in (None, instance)
        or any(data.glob("[!.]*"))
    ):
        raise CannotStart(f"{data} is in use: restore into a new or empty data folder")


def _copy(source: StoredData, target: State) -> dict[str, int]:
    durable.make_folder(target.folder, mode=0o700)
    with _locked(target.folder):
        copied, lfs_copied = target.fill_from(source)
        if token := source.admin_token():
            durable.write_private(target.folder / defaults.ADMIN_TOKEN_NAME, f"{token}\n")
        with target.reading() as tx:
            counts = {"repos": namespaces.count_all_repos(tx), "packs copied": copied}
        return counts | ({"LFS files copied": lfs_copied} if lfs_copied else {})


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    descriptor = work_folder.take_lock(folder, f"{folder} is being used by another process")
    try:
        yield
    finally:
        os.close(descriptor)
