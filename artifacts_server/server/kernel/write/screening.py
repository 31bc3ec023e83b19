"""Keeping purged texts from coming back. Every change that brings objects is looked through here."""

from collections.abc import Iterator
from contextlib import closing
from typing import NamedTuple

from artifacts_server.common.concurrency import in_thread
from artifacts_server.common.finding import Finder
from artifacts_server.errors import Conflict
from artifacts_server.server.kernel.auth.access import Destination
from artifacts_server.server.kernel.auth.credentials import AuthCache
from artifacts_server.server.kernel.catalog import namespaces, purged_texts, repos
from artifacts_server.server.kernel.catalog.database import Catalog
from artifacts_server.server.kernel.catalog.packs import NewPack
from artifacts_server.server.kernel.catalog.transaction import NotReady, Transaction
from artifacts_server.server.kernel.change import Change
from artifacts_server.server.kernel.git import text_search
from artifacts_server.server.kernel.git.objects import GitObject
from artifacts_server.server.kernel.git.pack_reader import PackReader
from artifacts_server.server.kernel.git.packs import SmallPack
from artifacts_server.server.kernel.storage.pack_store import PackStore

# Each finder has a table of 64 KiB.
CACHED_BANS = 512


class Bans(NamedTuple):
    """The purged texts that a repo must not get."""

    purged_at: int = 0
    """The namespace's `purged_at` as of these bans. The commit point refuses a change with an older one."""
    finder: Finder | None = None


class UndoesPurge(Conflict):
    """A write would bring back what a purge has removed."""

    def __init__(self, cause: str, advice: str = "") -> None:
        super().__init__(f"{cause}. {advice}" if advice else cause)
        self.cause = cause


class HoldsPurgedText(UndoesPurge):
    def __init__(self, what: str, change: Change) -> None:
        advice = "Purge it from the source too" if change.merges else "Take it out, or make a new clone"
        super().__init__(f"{what} holds a text that a purge has removed from this repo for good", advice)


class Screening:
    def __init__(self, catalog: Catalog, store: PackStore) -> None:
        self._catalog, self._store = catalog, store
        self._known: AuthCache[Bans] = AuthCache(catalog, CACHED_BANS)

    async def bans(self, destination: Destination, *, is_fresh: bool = False) -> Bans:
        _, namespace, name = destination.address

        def of_namespace(tx: Transaction) -> Bans:
            found = namespaces.get(tx, namespace)
            return Bans(found.purged_at if found else 0)

        def of_repo(tx: Transaction) -> Bans:
            repo = destination.repo
            repo = repos.by_id(tx, repo.id) if repo else repos.by_name(tx, namespace, name)
            finder = purged_texts.finder_for(tx, namespace, repo.name if repo else name, repo and repo.id)
            return of_namespace(tx)._replace(finder=finder)

        if is_fresh:
            return await self._catalog.read(of_repo)
        # Most namespaces have never had a purge, and then a new repo needs no read of its own.
        if not (bans := await self._known.get(namespace.lower(), of_namespace)).purged_at:
            return bans
        return await self._known.get(destination.key, of_repo)

    async def screened(self, change: Change, *, is_fresh: bool = False) -> Change:
        """Refuses a change that holds a purged text, or returns it with a note of the bans that it passed."""
        if not (change.packs or change.lfs):
            return change
        purged_at, finder = await self.bans(change.destination, is_fresh=is_fresh)
        if finder:
            await in_thread(self._require_clean, change, finder)
        return change._replace(purged_at=purged_at) if purged_at else change

    def _require_clean(self, change: Change, finder: Finder) -> None:
        if any(finder.is_in(update.name) for update in change.updates if not update.deletes):
            raise HoldsPurgedText("a ref's name", change)
        for pack in change.packs:
            for found in self._objects(pack):
                if text_search.holds(finder, found):
                    raise HoldsPurgedText(f"the {found.kind.name.lower()} {found.id[:12]}", change)
        for each in change.lfs:
            if finder.is_in_blocks(self._store.lfs.blocks(each)):
                raise HoldsPurgedText(f"the LFS object {each.oid[:12]}", change)

    def _objects(self, pack: NewPack) -> Iterator[GitObject]:
        if isinstance(pack, SmallPack):
            yield from (each.unpack() for each in pack.objects())
            return
        try:
            [files] = self._store.open_all([pack.file])
        except NotReady as first:
            first.prepare()
            [files] = self._store.open_all([pack.file])
        with closing(PackReader(files)) as reader:
            yield from filter(None, map(reader.read, reader.ids()))
