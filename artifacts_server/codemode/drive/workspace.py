"""What one run sees of the drive: its mounts as of one moment, and the changes that it has not landed."""

import json
import re
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

from pydantic import TypeAdapter

from artifacts_server.client import ApiError, AsyncClient
from artifacts_server.codemode.connectors import ToolError
from artifacts_server.codemode.drive import changes, nodes
from artifacts_server.codemode.drive.mount import Mount, Names
from artifacts_server.codemode.drive.nodes import Node
from artifacts_server.wire import name_rules
from artifacts_server.wire.content import Snapshot
from artifacts_server.wire.repos import Repo

# As base64, this stays within the commit that a server takes by default.
MAX_UNSAVED_BYTES = 20 << 20
MAX_MOUNTS = 5000

_SURROGATE = re.compile(r"[\ud800-\udfff]")
_Saved = dict[str, tuple[Snapshot, Node]]
_SAVED = TypeAdapter(_Saved)


class Place(NamedTuple):
    """A path in a mount, with the node that is there, if any."""

    mount: Mount
    names: Names
    node: Node | None

    @property
    def path(self) -> str:
        return self.mount.path(self.names)

    def existing(self) -> Node:
        if not self.node:
            raise ToolError("NOT_FOUND", f"{self.path} does not exist")
        return self.node

    def file(self) -> Node:
        if (node := self.existing()).mode in (nodes.FOLDER, nodes.SUBMODULE):
            raise ToolError("IS_A_FOLDER", f"{self.path} is not a file")
        return node

    def require_writable(self) -> None:
        if not self.mount.snapshot.writable:
            cause = "the repo is read-only, or the token may only read it"
            raise ToolError("PERMISSION_DENIED", f"/{self.mount.name} cannot be written: {cause}")

    def require_valid(self) -> None:
        if problem := name_rules.path_problem("/".join(self.names).encode()):
            raise ToolError("INVALID_PATH", f"{self.path[:300]}: {problem}")


def split(path: str) -> Names:
    """Splits a path into its names, and resolves "." and ".."."""
    if _SURROGATE.search(path):
        raise ToolError("INVALID_PATH", "the path holds half of a surrogate pair")
    names: list[str] = []
    for name in path.split("/"):
        if name == "..":
            del names[-1:]
        elif name not in ("", "."):
            names.append(name)
    return tuple(names)


class Workspace:
    def __init__(
        self,
        client: AsyncClient,
        namespace: str,
        no_code: Sequence[str] = (),
        saved: Any = None,
        unlisted: str = "",
    ) -> None:
        self.client, self.namespace = client, namespace
        self._no_code, self._unlisted = no_code, unlisted
        self.garbled: str | None = None
        """A file that was read as text although it is not UTF-8."""
        self._mounts: dict[str, Mount] = {}
        self._repos: list[Repo] | None = None
        for key, (snapshot, root) in _SAVED.validate_json(json.dumps(saved or {})).items():
            self._mounts[key] = Mount(client, namespace, snapshot)
            self._mounts[key].root = root

    def saved(self) -> Any:
        """Returns the workspace's state as JSON, for a run that pauses."""
        state = {key: (mount.snapshot, mount.root) for key, mount in self._mounts.items()}
        return _SAVED.dump_python(state, mode="json", exclude_defaults=True)

    def allows_code(self, name: str) -> bool:
        return not any(fnmatchcase(name.lower(), pattern.strip("/").lower()) for pattern in self._no_code)

    async def repos(self) -> list[Repo]:
        if self._repos is None:
            found: list[Repo] = []
            cursor = None
            while True:
                page = await self.client.list_repos(
                    self.namespace, sort="name", direction="asc", limit=200, cursor=cursor
                )
                found += page.items
                if len(found) > MAX_MOUNTS:
                    raise ToolError("TOO_LARGE", f"there are more than {MAX_MOUNTS:,} mounts: name one")
                if not (cursor := page.cursor):
                    break
            self._repos = [repo for repo in found if repo.name.lower() != self._unlisted]
        return self._repos

    async def mount(self, name: str) -> Mount:
        if not self.allows_code(name):
            raise ToolError("PERMISSION_DENIED", f"the operator has turned code off for /{name}")
        if name.lower() not in self._mounts:
            at = next((each.snapshot.at for each in self._mounts.values()), None)
            try:
                snapshot = await self.client.read_snapshot(f"{self.namespace}/{name}", at)
            except ApiError as refusal:
                if refusal.status in (400, 404):
                    raise ToolError("NOT_FOUND", f"there is no mount /{name[:200]}: see mounts()") from None
                raise
            self._mounts[name.lower()] = Mount(self.client, self.namespace, snapshot)
        return self._mounts[name.lower()]

    async def place(self, path: str) -> Place:
        if not (names := split(path)):
            raise ToolError("INVALID_PATH", "give a path inside a mount, as /<repo>/path")
        mount = await self.mount(names[0])
        return Place(mount, names[1:], await mount.find(names[1:]))

    async def places(self, path: str) -> list[Place]:
        """Resolves a path. "/" gives the root of each mount that is open to code."""
        if split(path):
            return [await self.place(path)]
        return [await self.place(repo.name) for repo in await self.repos() if self.allows_code(repo.name)]

    async def change(self, *changed: tuple[Place, Node | None]) -> None:
        """Puts each node in its place, or removes what is there: all or none."""
        roots: dict[Mount, Node] = {}
        for place, node in changed:
            place.require_writable()
            if not place.names:
                raise ToolError("PERMISSION_DENIED", f"{place.path} is a mount: change what is inside it")
            if node and not place.node:
                place.require_valid()
            root = roots.get(place.mount, place.mount.root)
            roots[place.mount] = await place.mount.changed(root, place.names, node)
        self.take(roots)

    def take(self, roots: Mapping[Mount, Node]) -> None:
        """Gives the mounts their new roots, unless the unsaved changes would be too large."""
        if sum(roots.get(each, each.root).weight for each in self._mounts.values()) > MAX_UNSAVED_BYTES:
            raise ToolError(
                "TOO_LARGE", f"a run may write {MAX_UNSAVED_BYTES >> 20} MiB: for more, see uploadUrl"
            )
        for mount, root in roots.items():
            mount.root = root

    async def changes(self) -> dict[Mount, list[changes.Change]]:
        found = {mount: await changes.between(mount, mount) for mount in self._mounts.values()}
        return {mount: listed for mount, listed in found.items() if listed}
