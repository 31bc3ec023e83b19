"""The mark on a data folder that a cluster has taken over. What else it holds is stale, or only a cache."""

from pathlib import Path

from artifacts_server.errors import CannotStart
from artifacts_server.storage import durable

_NAME = "in-cluster"


def put(state: Path) -> None:
    durable.write_private(state / _NAME, "This folder's data lives in a cluster.\n")


def refuse(state: Path) -> None:
    if (mark := state / _NAME).exists():
        raise CannotStart(
            f"the data of {state.parent} already lives in a cluster: serve it with ARTIFACTS_DATABASE_URL "
            "and ARTIFACTS_BUCKET_URL set, and back up those (docs/operations.md). To use the folder as one "
            f"machine, without what the cluster has stored, delete {mark}"
        )
