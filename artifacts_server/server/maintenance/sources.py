"""Which data a backup or a check is about."""

import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from artifacts_server.common import defaults
from artifacts_server.server.kernel.settings import Settings
from artifacts_server.server.kernel.storage import cluster_mark
from artifacts_server.server.kernel.storage.sqlite.state_copy import State
from artifacts_server.server.kernel.storage.stored_data import StoredData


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
        closing(ClusterData(settings, Path(scratch))) as cluster,
    ):
        yield cluster
