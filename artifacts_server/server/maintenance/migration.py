"""Moving one machine's data, or a backup, into a new cluster."""

import tempfile
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing
from pathlib import Path

from artifacts_server.common import defaults
from artifacts_server.server.kernel.settings import Settings
from artifacts_server.server.kernel.storage import cluster_mark, durable
from artifacts_server.server.kernel.storage.cluster import joining
from artifacts_server.server.kernel.storage.cluster.moving_in import move_in, require_empty
from artifacts_server.server.kernel.storage.sqlite.data_folder import DataFolder
from artifacts_server.server.kernel.storage.sqlite.state_copy import State
from artifacts_server.server.maintenance import backups

Track = Callable[[Sequence[str]], Iterable[str]]
# A restore into a cluster leaves this file, so that a script which goes on to migrate finds its work done.
_RESTORED = "restored-into-cluster"


def migrate(settings: Settings, track: Track) -> dict[str, int]:
    source = State(defaults.state_folder(settings.data))
    if (source.folder / _RESTORED).exists():
        return {"repos": 0, "packs copied": 0}
    source.instance()
    # Opened as a server would, so that none is writing to it, and its catalog has this release's tables.
    with closing(DataFolder(settings.data)) as folder:
        moved = move_in(
            source,
            joining.join(settings, folder.temporary / "packs"),
            backups.COPIED_TABLES,
            source.admin_token(),
            track,
        )
        cluster_mark.put(folder.state)
        return moved


def restore(settings: Settings, backup: Path, track: Track) -> dict[str, int]:
    """Restores a backup into a cluster, through a copy that is verified and brought up to this format."""
    state = defaults.state_folder(settings.data)
    backups.require_unused(State(state), None)
    durable.make_folder(state, mode=0o700)
    with tempfile.TemporaryDirectory(prefix="restoring-", dir=state) as scratch:
        require_empty(joining.join(settings, Path(scratch, "cache")), State(backup).instance())
        backups.restore(backup, data := Path(scratch, "data"))
        moved = migrate(settings.model_copy(update={"data": data}), track)
    cluster_mark.put(state)
    (state / _RESTORED).touch()
    return moved
