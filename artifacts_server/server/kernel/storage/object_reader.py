"""Reading a repo's objects straight from the catalog and the pack store, with no bare repo."""

from collections.abc import Callable, Iterable, Mapping
from typing import Self, TypeVar

from artifacts_server.server.kernel.catalog import packs
from artifacts_server.server.kernel.catalog.transaction import Transaction
from artifacts_server.server.kernel.git.objects import (
    EMPTY_TREE,
    Commit,
    GitObject,
    Kind,
    ObjectInfo,
    TreeEntry,
    read_commit,
    read_tree,
)
from artifacts_server.server.kernel.git.pack_reader import PackReader
from artifacts_server.server.kernel.git.packs import PackedObject, PackFiles, read_listing
from artifacts_server.server.kernel.storage.pack_store import PackStore

T = TypeVar("T")
MOST_SCANS = 32
"""After so many searches through listings, a reader is on a long walk, and parses them all."""


class ObjectReader:
    """A reader that looks through packs newest first, and only as far as needed: most reads are recent."""

    def __init__(self, tx: Transaction, store: PackStore, repo_id: str) -> None:
        self._tx = tx
        self._store = store
        self._repo_id = repo_id
        self._small: dict[str, tuple[int, slice]] = {}
        self._unparsed: dict[int, bytes] = {}
        """Listings by their packs' ids. Looking through one for an object is far quicker than parsing it."""
        self._scans = 0
        self._files: list[PackReader] = []
        self._names: list[str] = []
        self._oldest_seen = 1 << 62
        self._page_size = 1
        self._loaded = (0, b"")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        for file in self._files:
            file.close()

    def find(self, oid: str) -> GitObject | None:
        found = self._search(oid, PackedObject.unpack, PackReader.read)
        # Git knows the empty tree without storing it.
        return found or (EMPTY_TREE if oid == EMPTY_TREE.id else None)

    def describe(self, oid: str) -> ObjectInfo | None:
        """Finds an object's kind and size, without reading the object itself."""
        found = self._search(oid, PackedObject.describe, PackReader.describe)
        return found or (ObjectInfo(Kind.TREE, 0) if oid == EMPTY_TREE.id else None)

    def ids_starting(self, prefix: str) -> set[str]:
        while self._load_older_listings():
            pass
        self._parse([*self._unparsed])
        in_files = {oid for file in self._files for oid in file.ids(prefix)}
        return in_files | {oid for oid in self._small if oid.startswith(prefix)}

    def _search(
        self, oid: str, in_small: Callable[[PackedObject], T], in_file: Callable[[PackReader, str], T | None]
    ) -> T | None:
        while True:
            if oid not in self._small and self._unparsed:
                self._scans += 1
                raw = bytes.fromhex(oid)
                self._parse(
                    [
                        each
                        for each, listing in self._unparsed.items()
                        if self._scans > MOST_SCANS or raw in listing
                    ]
                )
            if oid in self._small:
                return in_small(self._read_small(oid))
            for file in self._files:
                if found := in_file(file, oid):
                    return found
            if not self._load_older_listings():
                return None

    def read(self, oid: str) -> GitObject:
        """Reads an object that a ref or another object names, and that must therefore exist."""
        found = self.find(oid)
        if not found:
            raise LookupError(f"repo {self._repo_id} has lost object {oid}")
        return found

    def commit(self, oid: str) -> Commit:
        return read_commit(self.read(oid).body)

    def tree(self, oid: str) -> dict[bytes, TreeEntry]:
        return read_tree(self.read(oid).body)

    def _read_small(self, oid: str) -> PackedObject:
        pack_id, span = self._small[oid]
        if self._loaded[0] != pack_id:
            self._loaded = (pack_id, packs.small(self._tx, pack_id).data)
        return PackedObject(oid, self._loaded[1][span])

    def _parse(self, pack_ids: Iterable[int]) -> None:
        for pack_id in pack_ids:
            self._small.update(
                (oid, (pack_id, span)) for oid, span in read_listing(self._unparsed.pop(pack_id))
            )

    def _load_older_listings(self) -> bool:
        """Loads the listings of the next older packs, and says whether there were any."""
        page = packs.listings(self._tx, self._repo_id, self._oldest_seen, self._page_size)
        self._names += [file for _, file, _ in page if file]
        # All are asked for, so that a cache keeps the earlier ones while it fetches the later.
        if len(self._names) > len(self._files):
            self._files += map(PackReader, self._store.open_all(self._names)[len(self._files) :])
        for pack_id, file, listing in page:
            if not file:
                self._unparsed[pack_id] = listing
            self._oldest_seen = pack_id
        self._page_size *= 4 if self._page_size < 1024 else 1
        return bool(page)


class DraftReader(ObjectReader):
    """A reader that also sees the objects of a write that has yet to land."""

    def __init__(
        self,
        tx: Transaction,
        store: PackStore,
        repo_id: str,
        made: Mapping[str, PackedObject],
        fetched: PackFiles | None,
    ) -> None:
        super().__init__(tx, store, repo_id)
        self._made, self._fetched = made, PackReader(fetched) if fetched else None

    def close(self) -> None:
        super().close()
        if self._fetched:
            self._fetched.close()

    def _search(
        self, oid: str, in_small: Callable[[PackedObject], T], in_file: Callable[[PackReader, str], T | None]
    ) -> T | None:
        if oid in self._made:
            return in_small(self._made[oid])
        return (in_file(self._fetched, oid) if self._fetched else None) or super()._search(
            oid, in_small, in_file
        )
