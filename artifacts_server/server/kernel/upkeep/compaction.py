"""Merging a repo's many packs into few."""

from collections.abc import Sequence
from contextlib import suppress

from artifacts_server.common.concurrency import KeyedLocks, logged_failure
from artifacts_server.errors import Conflict
from artifacts_server.server.kernel.auth import access
from artifacts_server.server.kernel.catalog import packs, repos
from artifacts_server.server.kernel.catalog.packs import Pack
from artifacts_server.server.kernel.catalog.repos import Repo
from artifacts_server.server.kernel.catalog.transaction import Transaction
from artifacts_server.server.kernel.git.packs import PackFiles
from artifacts_server.server.kernel.jobs import TICK_SECONDS, Load
from artifacts_server.server.kernel.storage.opening import Storage
from artifacts_server.server.kernel.write.commit_point import CommitPoint, replace_packs

# A busy server still compacts a repo that has this many times the usual number of packs.
URGENT_FACTOR = 20


def files_to_merge(small_bytes: int, files: Sequence[Pack]) -> list[Pack]:
    """Picks files so that each pack left is at least twice all smaller ones, and is seldom rewritten."""
    ascending = sorted(files, key=lambda pack: pack.size)
    count, smaller = 0, small_bytes
    for position, pack in enumerate(ascending, 1):
        if pack.size < 2 * smaller:
            count = position
        smaller += pack.size
    return ascending[:count]


class Compaction:
    def __init__(self, storage: Storage, commit_point: CommitPoint, load: Load, after_packs: int) -> None:
        self._storage, self._commit_point, self._load = storage, commit_point, load
        self._after_packs = after_packs
        self.due: dict[str, int] = {}
        """The count of new packs of each repo that is due, by repo id."""
        self._asked = KeyedLocks()
        commit_point.listeners.append(self._note_change)

    def _note_change(self, repo: Repo) -> None:
        if repo.new_packs >= self._after_packs:
            self.due[repo.id] = repo.new_packs

    async def find_due(self) -> None:
        catalog = self._storage.catalog
        if not catalog.is_shared:  # A cluster may have millions. Each is noticed again at its next write.
            self.due |= await catalog.read(lambda tx: repos.with_new_packs(tx, self._after_packs))

    async def compact_due(self) -> float | None:
        catalog = self._storage.catalog
        for repo_id, new_packs in list(self.due.items()):
            if not self._load.is_busy or new_packs >= self._after_packs * URGENT_FACTOR:
                with logged_failure("compaction"):
                    async with (
                        self._asked.hold(repo_id),
                        catalog.try_lock(f"compacting {repo_id}") as is_ours,
                    ):
                        if is_ours:
                            await self._compact(repo_id, self._after_packs)
                if self.due.get(repo_id) == new_packs:  # Otherwise it has had more since.
                    del self.due[repo_id]
        return TICK_SECONDS if self.due else None

    async def now(self, repo_id: str) -> None:
        async with self._asked.hold(repo_id):
            with suppress(Conflict):  # Another node has done it meanwhile.
                await self._compact(repo_id, 1)

    async def _compact(self, repo_id: str, after_packs: int) -> None:
        """Merges a repo's packs. It keeps every object, so a push checked against the old ones is sound."""
        storage = self._storage
        repo, held = await storage.catalog.read(
            lambda tx: (repos.by_id(tx, repo_id), packs.of_repo(tx, repo_id))
        )
        if not repo or repo.new_packs < after_packs:
            return
        async with storage.bare.open(repo) as folder, storage.folder.workspace() as workspace:
            if not folder.stored.issuperset(pack.file for pack in held if pack.file):
                raise Conflict("the repo's packs have changed meanwhile")
            derived = folder.derived
            small_bytes = sum(pack.size for pack in held if not pack.file)
            files = files_to_merge(small_bytes, [pack for pack in held if pack.file])
            merged_ids = [*derived.small_packs, *(pack.id for pack in files)]
            names = [*derived.names, *(pack.file for pack in files)]
            merged = None
            if names:
                checksum = await storage.git.run(
                    folder.path,
                    "pack-objects",
                    "--stdin-packs",
                    "--delta-base-offset",
                    "--quiet",
                    str(workspace / "merged"),
                    stdin="".join(f"pack-{name}.pack\n" for name in names).encode(),
                    config={"pack.threads": "1"},
                )
                merged = PackFiles(workspace / f"merged-{checksum.decode().strip()}.pack")

            def replace(tx: Transaction) -> None:
                if (latest := access.latest(tx, repo)).generation != repo.generation:
                    raise Conflict("the repo's packs have changed meanwhile")
                after = replace_packs(tx, latest, merged_ids, new_packs)
                self._commit_point.publish(
                    tx, latest, after._replace(new_packs=after.new_packs - repo.new_packs)
                )

            async with self._commit_point.stored(merged) as new_packs:
                await storage.catalog.write_frequent(replace)
