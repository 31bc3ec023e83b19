"""The one place where refs are swapped. A change's refs, packs, runs and events commit together."""

from collections.abc import AsyncIterator, Callable, Iterable, Mapping, Sequence
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

from artifacts_server.common.batcher import Batcher
from artifacts_server.common.clock import now_ms
from artifacts_server.common.concurrency import in_thread, uninterrupted
from artifacts_server.errors import Conflict, Outage, Refusal, Unavailable
from artifacts_server.server.kernel.auth.access import Destinations
from artifacts_server.server.kernel.auth.grants import Grant
from artifacts_server.server.kernel.catalog import lfs, namespaces, packs, repos
from artifacts_server.server.kernel.catalog.lfs import LfsObject
from artifacts_server.server.kernel.catalog.packs import NewPack, StoredPack
from artifacts_server.server.kernel.catalog.repos import Repo
from artifacts_server.server.kernel.catalog.transaction import Transaction
from artifacts_server.server.kernel.change import Change, LostRace, TakesTheLock, Unscreened, Write
from artifacts_server.server.kernel.git.packs import PackedObject, PackFiles, SmallPack, fits_small_pack
from artifacts_server.server.kernel.hooks import CommitReaders, Hooks
from artifacts_server.server.kernel.storage.opening import Storage
from artifacts_server.server.kernel.storage.work_folder import FULL
from artifacts_server.server.kernel.write.batch import Batch
from artifacts_server.server.kernel.write.quotas import Quotas, Rates
from artifacts_server.server.kernel.write.screening import Screening

# A batch has room for this many ordinary writes. A large one counts for more, so that no batch takes long.
BATCH_WRITES = 256
BYTES_PER_WRITE = 16 << 10
ENTRIES_PER_WRITE = 2
# A write that has lost this many races to other nodes takes the catalog's lock.
ATTEMPTS = 6


class CommitPoint:
    """Gathers the writes that arrive together into batches, and lands each batch in one transaction."""

    def __init__(
        self,
        storage: Storage,
        destinations: Destinations,
        features: Sequence[Hooks],
        readers: CommitReaders,
        max_repo_bytes: int,
    ) -> None:
        self._storage, self._destinations, self._max_repo_bytes = storage, destinations, max_repo_bytes
        self.features, self.readers = features, readers
        self._waiting = Batcher(self._commit, BATCH_WRITES, _batch_weight)
        self._rates = Rates()
        self.screening = Screening(storage.catalog, storage.packs)
        self.listeners: list[Callable[[Repo], None]] = []
        """The callbacks that are told of a repo whose version has risen, once that is durable."""
        self.observers: list[Callable[[str, Change], None]] = []
        """The callbacks that are given each submitted change that has landed, after its namespace."""

    async def submit(self, *write: Change) -> list[Repo]:
        """Lands one write, and returns the changed repos once they are durable.

        A caller with the repo's lock cannot leave before then, or its write might land under the next holder.
        """
        if self._storage.folder.reserve.borrowers and any(each.packs or each.lfs for each in write):
            raise Unavailable(FULL)
        is_fresh = False
        while True:
            landing = self._keep_trying(
                [await self.screening.screened(each, is_fresh=is_fresh) for each in write]
            )
            try:
                landed = await (landing if write[0].yields else uninterrupted(landing))
                break
            except Unscreened:
                is_fresh = True
        for observer in self.observers:
            for repo, change in zip(landed, write, strict=True):
                observer(repo.namespace, change)
        return landed

    async def _keep_trying(self, write: Write) -> list[Repo]:
        for _ in range(ATTEMPTS):
            try:
                return await self._waiting.submit(write)
            except TakesTheLock:
                break
            except LostRace:
                pass
        [outcome] = await self._storage.catalog.write(lambda tx: self.land(tx, [write]))
        if isinstance(outcome, Refusal):
            raise outcome
        return outcome

    async def _commit(self, writes: list[Write]) -> Sequence[list[Repo] | Exception]:
        learn = self._destinations.cache_setter()
        try:
            batch, outcomes = await self._storage.catalog.write_frequent(
                lambda tx: self._land(tx, writes), count=len(writes)
            )
        except Exception as failure:
            if len(writes) == 1 or isinstance(failure, Outage):
                return [failure] * len(writes)
            # The database refused the batch. Alone, only the write at fault fails.
            return [outcome for write in writes for outcome in await self._commit([write])]
        for number, (write, outcome) in enumerate(zip(writes, outcomes, strict=True)):
            if batch.has_lost(write):
                outcomes[number] = LostRace()
            elif not isinstance(outcome, Refusal):
                for change, repo in zip(write, outcome, strict=True):
                    if not change.destination.repo:
                        learn(change.destination.key, repo)
        return outcomes

    def land(self, tx: Transaction, writes: Sequence[Write]) -> list[list[Repo] | Refusal]:
        """Lands writes in `tx`, and gives each its repos or its refusal.

        The number of statements does not grow with the number of writes.
        """
        assert not tx.is_optimistic, "only `submit` knows what to do with a part that is lost"
        return self._land(tx, writes)[1]

    def _land(self, tx: Transaction, writes: Sequence[Write]) -> tuple[Batch, list[list[Repo] | Refusal]]:
        changes = [change for write in writes for change in write]
        batch = Batch(tx, self._storage.catalog, self._rates, self.features, changes, self._max_repo_bytes)
        outcomes: list[list[Repo] | Refusal] = []
        for write in writes:
            try:
                outcomes.append(batch.add(write))
            except Refusal as refusal:
                outcomes.append(refusal)
        batch.save()
        tx.after_commit(lambda: self._notify_listeners(*batch.changed.values()))
        return batch, outcomes

    async def admit(self, grant: Grant, namespace: str, **wanted: Any) -> None:
        """Applies `Quotas.admit` to a write that moves no ref, or before long work on one that will."""
        creators = [grant] if wanted.get("new_repos") else []
        quotas = await self._storage.catalog.read_briefly(
            lambda tx: Quotas(tx, self._rates, [namespace], creators)
        )
        quotas.admit(grant, namespace, **wanted)

    def land_one(self, tx: Transaction, change: Change) -> Repo:
        """Lands one change, for a rare write that has more to do in the same transaction."""
        [outcome] = self.land(tx, [[change]])
        if isinstance(outcome, Refusal):
            raise outcome
        return outcome[0]

    def publish(self, tx: Transaction, before: Repo, changed: Repo) -> Repo:
        """Saves a change that git can see though it moves no ref, and raises the repo's version."""
        repo = changed._replace(version=changed.version + 1)
        repos.save_contents(tx, [(before, repo)])
        tx.after_commit(lambda: self._notify_listeners(repo))
        return repo

    def _notify_listeners(self, *changed: Repo) -> None:
        for listener in self.listeners:
            for repo in changed:
                listener(repo)

    async def store(self, objects: Sequence[PackedObject]) -> NewPack:
        """Packs objects for a change to list. If no change lists the pack, the caller must discard it."""
        if fits_small_pack(objects):
            return SmallPack.from_objects(objects)
        async with self._storage.folder.workspace() as workspace:
            files = PackFiles(workspace / "large.pack")
            await in_thread(files.write, objects)
            return await in_thread(self._storage.packs.put, files)

    @asynccontextmanager
    async def stored(
        self, pack: Sequence[PackedObject] | SmallPack | PackFiles | None
    ) -> AsyncIterator[list[NewPack]]:
        """Stores a pack for a change inside the block to list, and discards it if that change is refused."""
        if pack is None or isinstance(pack, SmallPack):
            yield [pack] if pack else []
            return
        new = await (
            in_thread(self._storage.packs.put, pack) if isinstance(pack, PackFiles) else self.store(pack)
        )
        try:
            yield [new]
        except Exception as failure:
            await self.discard(new, failure)
            raise

    @asynccontextmanager
    async def stored_lfs(self, files: Mapping[str, Path]) -> AsyncIterator[list[LfsObject]]:
        """Stores LFS files whose oids have been checked, and discards them if the change is refused."""
        new: list[LfsObject] = []
        try:
            for oid, file in files.items():
                new.append(await in_thread(self._storage.packs.lfs.put, oid, file))
            yield new
        except Exception as failure:
            for each in new:
                await self.discard(each, failure)
            raise

    async def discard(self, new: NewPack | LfsObject, failure: Exception) -> None:
        """Deletes the file of a refused change.

        After a failed COMMIT the outcome is unknown, so that file is left to the orphan sweep.
        """
        if isinstance(new, SmallPack) or not isinstance(failure, Refusal) or isinstance(failure, Unavailable):
            return
        store = self._storage.packs
        await in_thread(store.discard if isinstance(new, StoredPack) else store.lfs.discard, new.file)


def replace_packs(tx: Transaction, repo: Repo, old_ids: Sequence[int], new_packs: Sequence[NewPack]) -> Repo:
    """Swaps some of a repo's packs. Returns the repo with its new size, for the caller to publish."""
    # Two forks that let go of a shared pack at once would each see the other still holding it.
    tx.lock(repo.id, ("packs", repo.family or repo.id))
    if len(old_sizes := packs.sizes_among(tx, repo.id, old_ids)) != len(old_ids):
        raise Conflict("the repo's packs have changed meanwhile")
    packs.unlink(tx, repo.id, old_ids, now_ms())
    packs.add(tx, [(repo.id, pack) for pack in new_packs])
    growth = sum(map(packs.size_of, new_packs)) - sum(old_sizes)
    namespaces.count_use(tx, {}, {repo.namespace: growth}, now_ms())
    return repo._replace(size=repo.size + growth)


def replace_lfs(tx: Transaction, repo: Repo, old_oids: Iterable[str], new: Sequence[LfsObject] = ()) -> Repo:
    """Swaps some of a repo's LFS objects. Returns the repo with its new size, for the caller to publish."""
    lfs.unlink(tx, repo.id, old_oids, now := now_ms())
    lfs.add(tx, {(repo.id, each.oid): each for each in new}, now)
    size = lfs.size_of_repo(tx, repo.id)
    namespaces.count_use(tx, {}, {repo.namespace: size - repo.lfs_size}, now)
    return repo._replace(lfs_size=size)


def _batch_weight(write: Write) -> int:
    rows = in_rows = 0
    for change in write:
        rows += max(1, len(change.updates), len(change.entries) // ENTRIES_PER_WRITE, len(change.lfs))
        in_rows += sum([len(pack.data) for pack in change.packs if isinstance(pack, SmallPack)])
    return rows + in_rows // BYTES_PER_WRITE
