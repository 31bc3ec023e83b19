"""The mark on a data folder that a cluster has taken over. What else it holds is stale, or only a cache."""

from pathlib import Path

from artifacts_server.errors import CannotStart
from artifacts_server.server.kernel.storage import durable

_NAME = "in-cluster"


def put(state: Path) -> None:
    durable.write_private(state / _NAME, "This folder's data lives in a cluster.\n")


def is_on(state: Path) -> bool:
    return (state / _NAME).exists()


def refuse(state: Path) -> None:
    """Raises `CannotStart` if the folder has the mark."""
    if is_on(state):
        raise CannotStart(
            f"the data of {state.parent} already lives in a cluster: set ARTIFACTS_DATABASE_URL and "
            "ARTIFACTS_BUCKET_URL to serve, check or back up that. To use the folder as one machine, "
            f"without what the cluster has stored, delete {state / _NAME}"
        )
