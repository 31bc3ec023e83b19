"""Which data a backup or a check is about."""

import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from artifacts_server.common import defaults
from artifacts_server.server.features.text_search import feature as text_search
from artifacts_server.server.kernel.catalog.tables import KERNEL_TABLES
from artifacts_server.server.kernel.settings import Settings
from artifacts_server.server.kernel.storage import cluster_mark
from artifacts_server.server.kernel.storage.sqlite.state_copy import State
from artifacts_server.server.kernel.storage.stored_data import StoredData
from artifacts_server.server.wiring import FEATURES

# The text index is made again from the runs, and the others are about one place of storage.
_LEFT_BEHIND = {*text_search.FEATURE.tables, "instance", "erasures"}
_TABLES = [*KERNEL_TABLES, *(table for feature in FEATURES for table in feature.tables)]
COPIED_TABLES = [table for table in _TABLES if table not in _LEFT_BEHIND]
"""Those that move between one machine, a cluster and a cluster's backup."""


@contextmanager
def opened(settings: Settings) -> Iterator[StoredData]:
    """The cluster that the settings name, unless the data folder holds one machine's own data."""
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
