"""One repo at one commit, fetched as it is needed, with a run's changes on top."""

from collections import Counter
from collections.abc import AsyncIterator, Iterable, Sequence
from datetime import UTC, datetime

from artifacts_server.client import AsyncClient
from artifacts_server.codemode.connectors import ToolError
from artifacts_server.codemode.drive import nodes
from artifacts_server.codemode.drive.nodes import Node
from artifacts_server.wire.content import MAX_BLOBS, PathEntry, Snapshot

Names = tuple[str, ...]
MAX_WALKED = 100_000
BATCH_BYTES = 4 << 20
READ_AHEAD_FILE_BYTES = 128 << 10
CACHED_BYTES = 64 << 20

_MODES = {
    "tree": nodes.FOLDER,
    "blob": nodes.FILE,
    "exec": nodes.EXECUTABLE,
    "symlink": nodes.LINK,
    "gitlink": nodes.SUBMODULE,
}


class Mount:
    def __init__(self, client: AsyncClient, namespace: str, snapshot: Snapshot) -> None:
        self._client = client
        self.snapshot = snapshot
        self.name = snapshot.repo
        self.repo = f"{namespace}/{snapshot.repo}"
        self.base = Node(nodes.FOLDER, snapshot.tree_hash, source="") if snapshot.hash else nodes.folder({})
        self.root = self.base
        self._listings: dict[str, dict[str, Node]] = {}
        self._dates: dict[str, datetime | None] = {"": snapshot.modified}
        self._blobs: dict[str | None, bytes] = {}
        self._cached_bytes = 0
        self._misses: Counter[str] = Counter()

    def path(self, names: Sequence[str]) -> str:
        return "/".join(["", self.name, *names])

    async def children(self, folder: Node, *, deep: bool = False) -> dict[str, Node]:
        """Lists a folder. `deep` says that the folders inside will be wanted too."""
        if folder.children is not None:
            return folder.children
        assert folder.source is not None
        if folder.source not in self._listings:
            await self._list(folder.source, deep=deep, dated=False)
        return self._listings[folder.source]

    async def _list(self, source: str, *, deep: bool, dated: bool) -> None:
        entries: list[PathEntry] = []
        cursor = None
        while True:
            page = await self._client.list_tree(
                self.repo, source, ref=self.snapshot.hash, recursive=deep, modified=dated, cursor=cursor
            )
            if deep and (page.truncated or page.incomplete):
                return await self._list(source, deep=False, dated=dated)
            entries += page.entries
            if not (cursor := page.cursor):
                break
        found: dict[str, dict[str, Node]] = {source: {}}
        for entry in entries:
            node = Node(_MODES[entry.type], entry.hash, entry.size or 0, entry.path)
            found.setdefault(entry.path.rpartition("/")[0], {})[entry.name] = node
            if dated:
                self._dates[entry.path] = entry.modified
        self._listings = found | self._listings
        return None

    async def modified(self, names: Names, node: Node, *, deep: bool) -> datetime:
        """Finds when a path last changed. What this run has changed or moved is dated now."""
        if (path := "/".join(names)) != node.source:
            return datetime.now(UTC)
        if path not in self._dates:
            await self._list(path.rpartition("/")[0], deep=deep, dated=True)
        return self._dates[path] or self.snapshot.modified

    async def find(self, names: Names) -> Node | None:
        node = self.root
        for name in names:
            if not node.is_folder or not (child := (await self.children(node)).get(name)):
                return None
            node = child
        return node

    async def walk(self, names: Names, folder: Node, *, deep: bool) -> AsyncIterator[tuple[Names, Node]]:
        """Yields a folder's entries by name, each folder before what it holds."""
        waiting, count = [(names, folder)], 0
        while waiting:
            here, node = waiting.pop()
            if here != names:
                if (count := count + 1) > MAX_WALKED:
                    cause = (
                        f"{self.path(names)} holds more than the limit of {MAX_WALKED:,} entries for one call"
                    )
                    raise ToolError("TOO_LARGE", cause)
                yield here, node
            if node.is_folder and (deep or here == names):
                inside = nodes.shown(await self.children(node, deep=deep))
                waiting += [((*here, name), child) for name, child in reversed(inside.items())]

    async def changed(self, root: Node, names: Names, node: Node | None) -> Node:
        """Returns a copy of `root` with `node` at that path, or with nothing there."""

        async def within(folder: Node | None, depth: int) -> Node:
            if folder and not folder.is_folder:
                raise ToolError("NOT_A_FOLDER", f"{self.path(names[:depth])} is a file")
            children = dict(await self.children(folder)) if folder else {}
            name = names[depth]
            if new := (node if depth == len(names) - 1 else await within(children.get(name), depth + 1)):
                children[name] = new
            else:
                children.pop(name, None)
            return nodes.folder(children)

        return await within(root, 0)

    async def read(self, node: Node, offset: int = 0, length: int | None = None) -> bytes:
        if node.data is None and node.size > BATCH_BYTES:
            assert node.id
            if offset >= node.size or length == 0:
                return b""
            return await self._client.read_blob(self.repo, node.id, offset=offset, length=length)
        if node.data is None and node.id not in self._blobs:
            await self._fetch([node, *self._likely_next(node)])
        data = self._blobs[node.id] if node.data is None else node.data
        return data[offset:][:length]

    def _likely_next(self, node: Node) -> list[Node]:
        """Picks files to read ahead: a program that reads a folder's second file usually reads them all."""
        folder = (node.source or "").rpartition("/")[0]
        self._misses[folder] += 1
        if self._misses[folder] < 2:
            return []
        small = [
            each for each in self._listings.get(folder, {}).values() if each.size <= READ_AHEAD_FILE_BYTES
        ]
        return sorted(small, key=lambda each: (each.source or "") < (node.source or ""))

    async def read_each(self, files: Sequence[Node]) -> AsyncIterator[bytes]:
        for position, node in enumerate(files):
            if node.data is None and node.size <= BATCH_BYTES and node.id not in self._blobs:
                await self._fetch(files[position : position + MAX_BLOBS])
            yield await self.read(node)

    async def _fetch(self, wanted: Iterable[Node]) -> None:
        """Caches the first wanted blob, and as many more as fit in a request."""
        if self._cached_bytes > CACHED_BYTES:
            self._blobs, self._cached_bytes = {}, 0
        batch: dict[str, int] = {}
        room = BATCH_BYTES
        for node in wanted:
            is_stored = node.data is None and node.mode not in (nodes.FOLDER, nodes.SUBMODULE)
            if node.id and is_stored and node.id not in self._blobs and node.size <= room:
                batch[node.id], room = node.size, room - node.size
                if len(batch) == MAX_BLOBS:
                    break
        self._blobs.update(await self._client.read_blobs(self.repo, batch))
        self._cached_bytes += sum(batch.values())
