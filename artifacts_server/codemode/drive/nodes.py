"""Files and folders as immutable values: copying one costs nothing, and a failed call leaves no trace."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, replace

from pydantic import ConfigDict, with_config

FOLDER, FILE, EXECUTABLE, LINK, SUBMODULE = "40000", "100644", "100755", "120000", "160000"
KEEP = ".gitkeep"
"""Git has no empty folders. An empty file of this name keeps one, and the drive does not show it."""
# This is about what one change takes in a request, apart from its bytes.
_CHANGE_BYTES = 150


@with_config(ConfigDict(ser_json_bytes="base64", val_json_bytes="base64"))
@dataclass(frozen=True, slots=True)
class Node:
    mode: str
    id: str | None = None
    """Its git object id. A folder that has been changed has none."""
    size: int = 0
    source: str | None = None
    """Its path in the snapshot, while it is as the snapshot has it."""
    data: bytes | None = None
    """The contents of a file that the repo may not store yet."""
    children: "dict[str, Node] | None" = None
    """The entries of a folder that has been changed."""
    weight: int = 0
    """About how many bytes it takes to send all that is unsaved in it."""

    @property
    def is_folder(self) -> bool:
        return self.mode == FOLDER


def blob_id(data: bytes) -> str:
    return hashlib.sha1(b"blob %d\0%s" % (len(data), data)).hexdigest()


def file(data: bytes, mode: str = FILE) -> Node:
    return Node(mode, blob_id(data), len(data), data=data, weight=len(data) + _CHANGE_BYTES)


def folder(children: Mapping[str, Node]) -> Node:
    weight = _CHANGE_BYTES + sum([child.weight for child in children.values()])
    return Node(FOLDER, children=dict(children), weight=weight)


def kept_folder() -> Node:
    """Makes an empty folder that git will keep."""
    return folder({KEEP: file(b"")})


def with_mode(node: Node, mode: str) -> Node:
    return node if node.mode == mode else replace(node, mode=mode, source=None)


def shown(children: Mapping[str, Node]) -> dict[str, Node]:
    """Sorts a folder's entries by name, and leaves out an empty `.gitkeep`."""
    return {
        name: child
        for name, child in sorted(children.items())
        if name != KEEP or child.size or child.is_folder
    }
