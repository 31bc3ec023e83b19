"""Moving one machine's data into a cluster."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import closing

from artifacts_server.common import defaults
from artifacts_server.settings import Settings
from artifacts_server.storage import cluster_mark
from artifacts_server.storage.cluster import joining
from artifacts_server.storage.cluster.moving_in import move_in
from artifacts_server.storage.sqlite.data_folder import DataFolder
from artifacts_server.storage.sqlite.state_copy import State


def migrate(settings: Settings, track: Callable[[Sequence[str]], Iterable[str]]) -> dict[str, int]:
    source = State(defaults.state_folder(settings.data))
    source.instance()
    # Opened as a server would, so that none is writing to it, and its catalog has this release's tables.
    with closing(DataFolder(settings.data)) as folder:
        token = folder.own_admin_token() if defaults.admin_token_file(folder.path).exists() else None
        moved = move_in(source, joining.join(settings, folder.temporary / "packs"), token, track)
        cluster_mark.put(folder.state)
        return moved
