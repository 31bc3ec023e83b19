"""One sync with an upstream. Both sides' commits are compared in a scratch repo, and nothing is forced."""

import re
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import aclosing, asynccontextmanager
from pathlib import Path
from typing import NamedTuple

from artifacts_server.common.concurrency import in_thread
from artifacts_server.errors import Unavailable
from artifacts_server.server.features.lfs.lfs_uploads import LfsUploads
from artifacts_server.server.features.runs.sql import expired_runs
from artifacts_server.server.kernel.auth import access
from artifacts_server.server.kernel.auth.access import Address, Destination
from artifacts_server.server.kernel.catalog import lfs, refs, shallow
from artifacts_server.server.kernel.catalog.repos import Repo
from artifacts_server.server.kernel.catalog.transaction import Transaction, batches
from artifacts_server.server.kernel.change import Change
from artifacts_server.server.kernel.git import lfs_pointers, ref_patterns, repo_copy
from artifacts_server.server.kernel.git.graph import Graph
from artifacts_server.server.kernel.git.objects import ZERO_ID
from artifacts_server.server.kernel.git.quarantine import Quarantine
from artifacts_server.server.kernel.git.refs import TAGS, RefUpdate, name_problem, name_to_text
from artifacts_server.server.kernel.git.remote import Connection, Remote
from artifacts_server.server.kernel.outbound.lfs_remote import BATCH_OBJECTS, LfsRemote, NoLfs
from artifacts_server.server.kernel.read import inspection
from artifacts_server.server.kernel.read.content import Blob
from artifacts_server.server.kernel.repos import remotes
from artifacts_server.server.kernel.settings import Settings
from artifacts_server.server.kernel.storage.bare import bare_folder
from artifacts_server.server.kernel.storage.opening import Storage
from artifacts_server.server.kernel.write.commit_point import CommitPoint
from artifacts_server.server.kernel.write.ref_changes import RefChanges, RefRequest
from artifacts_server.server.kernel.write.screening import UndoesPurge
from artifacts_server.wire.upstreams import RefStatus, Sync, SyncDirection, SyncedRef

# These are git's words for a ref that somebody moved after it was compared.
_OVERTAKEN = re.compile("fetch first|non-fast-forward|already exists|stale")


class Order(NamedTuple):
    """What one sync is to do."""

    address: Address
    repo: Repo
    remote: Remote
    direction: SyncDirection
    patterns: str
    looks_back: bool
    """Whether a pull also looks for LFS objects that older commits lack."""
    fetches_diverged: bool


class _SyncState(NamedTuple):
    """A sync under way: its connection, its scratch repo and both sides' refs."""

    order: Order
    repo: Repo
    path: Path
    scratch: Path
    """A repo that sees the local objects, and takes the upstream's."""
    connection: Connection
    local: dict[bytes, str]
    remote: dict[bytes, str]


class _RefOutcome(NamedTuple):
    status: RefStatus
    reason: str | None = None


class Syncs:
    def __init__(
        self,
        storage: Storage,
        settings: Settings,
        commit_point: CommitPoint,
        ref_changes: RefChanges,
        uploads: LfsUploads,
    ) -> None:
        self._storage, self._settings, self._commit_point = storage, settings, commit_point
        self._ref_changes, self._uploads = ref_changes, uploads

    async def run(self, order: Order) -> Sync:
        is_pull = order.direction == "pull"
        async with self._connect(order) as state:
            outcomes = await self._compare(state)
            sending, receiving = (state.remote, state.local) if is_pull else (state.local, state.remote)
            moves = {name: sending[name] for name, outcome in outcomes.items() if outcome.status == "updated"}
            diverged = [sending[name] for name, each in outcomes.items() if each.status == "diverged"]
            tips = [*moves.values(), *(diverged if is_pull and order.fetches_diverged else ())]
            copied = missing = 0
            try:
                # The files go first, so that nobody sees a pointer without its file.
                copied, missing = await (self._pull_lfs if is_pull else self._push_lfs)(state, tips, outcomes)
                refused = await (
                    self._pull(state, moves, tips) if is_pull else state.connection.push(state.scratch, moves)
                )
            except UndoesPurge as refusal:
                if not moves:
                    raise
                refused = dict.fromkeys(moves, f"{refusal.cause}. Remove it from the upstream's history")
        for name, reason in refused.items():
            outcomes[name] = _RefOutcome("diverged" if _OVERTAKEN.search(reason) else "refused", reason)
        receiving |= {name: oid for name, oid in moves.items() if name not in refused}
        listed = [
            SyncedRef(
                ref=name_to_text(name),
                status=status,
                local=state.local.get(name),
                upstream=state.remote.get(name),
                reason=reason,
            )
            for name, (status, reason) in sorted(outcomes.items())
        ]
        return Sync(direction=order.direction, refs=listed, lfs_objects=copied, lfs_objects_missing=missing)

    @asynccontextmanager
    async def _connect(self, order: Order) -> AsyncIterator[_SyncState]:
        storage = self._storage

        def load(tx: Transaction) -> tuple[Repo, dict[bytes, str], list[str]]:
            repo = access.latest(tx, order.repo)
            if order.direction == "pull":
                Destination(order.address, repo).current(tx)
            return repo, {ref.name: ref.target for ref in refs.under(tx, repo.id)}, shallow.roots(tx, repo.id)

        repo, local, roots = await storage.catalog.read(load)
        async with (
            storage.folder.workspace() as workspace,
            storage.bare.open(repo) as folder,
            remotes.connected(storage.git, self._settings, order.remote, workspace, "the sync") as connection,
        ):
            await in_thread(
                bare_folder.create_borrowing, scratch := workspace / "scratch.git", folder.path, roots
            )
            yield _SyncState(
                order, repo, folder.path, scratch, connection, local, await connection.refs(scratch)
            )

    async def _compare(self, state: _SyncState) -> dict[bytes, _RefOutcome]:
        """Decides what is to happen to each ref that the sending side has."""
        local, remote, is_pull = state.local, state.remote, state.order.direction == "pull"
        sending, receiving = (remote, local) if is_pull else (local, remote)
        names = [name for name in sending if ref_patterns.matches(state.order.patterns, name)]
        outcomes = {
            name: _RefOutcome("refused", problem) for name in names if (problem := name_problem(name))
        }
        outcomes |= {name: _RefOutcome("unchanged") for name in names if sending[name] == receiving.get(name)}
        graph, differing = (
            Graph(self._storage.git, state.scratch),
            [name for name in names if name not in outcomes],
        )
        known = await graph.tips(remote[name] for name in differing if name in remote)
        if unknown := [name for name in differing if name in remote and remote[name] not in known]:
            remote |= (fetched := await state.connection.fetch(state.scratch, unknown))
            cut = _RefOutcome("refused", "the upstream's history of it is cut short")
            outcomes |= dict.fromkeys({*unknown} - fetched.keys(), cut)
        for name in differing:
            if name not in outcomes:
                outcomes[name] = await _compare_ref(graph, name, receiving.get(name), sending[name], is_pull)
        if diverged := [name for name, each in outcomes.items() if each.status == "diverged"]:
            expired = await self._storage.catalog.read(lambda tx: expired_runs.commits(tx, state.repo.id))
            behind = "the upstream is behind, and retention or a trim has removed the commits that it lacks"
            outcomes |= {
                name: _RefOutcome("unchanged", "this repo is ahead")
                if is_pull
                else _RefOutcome("refused", behind)
                for name in diverged
                if remote[name] in expired
            }
        return outcomes

    async def _pull(
        self, state: _SyncState, moves: Mapping[bytes, str], tips: Sequence[str]
    ) -> dict[bytes, str]:
        if not tips:
            return {}
        git, folder = self._storage.git, state.scratch.parent
        revisions = [*tips, *(f"^{oid}" for oid in {*state.local.values()})]
        packed = await repo_copy.pack_of(git, state.scratch, revisions, folder)
        pack = await Quarantine(git, state.path, folder, self._settings).admit_packed(packed)
        updates = [RefUpdate(name, state.local.get(name, ZERO_ID), oid) for name, oid in moves.items()]
        destination = Destination(state.order.address, state.repo)
        if not updates:
            async with self._commit_point.stored(pack) as packs:
                await self._commit_point.submit(
                    Change(destination, packs=packs, generation=state.repo.generation)
                )
            return {}
        refused = await self._ref_changes.apply(
            RefRequest(destination, updates, False, pack, folder, state.repo.generation)
        )
        return {name: str(refusal) for name, refusal in refused.items()}

    async def _pull_lfs(
        self, state: _SyncState, tips: Sequence[str], outcomes: Mapping[bytes, _RefOutcome]
    ) -> tuple[int, int]:
        """Downloads the missing LFS objects. Returns how many it copied, and how many the upstream lacks."""
        revisions = [*tips]
        if state.order.looks_back:
            revisions += [state.remote[name] for name, each in outcomes.items() if each.status == "unchanged"]
        elif revisions:
            revisions += [f"^{oid}" for oid in state.local.values()]
        if not (sizes := await self._pointers(state, revisions)):
            return 0, 0
        destination, copied = Destination(state.order.address, state.repo), 0
        lacking = await self._uploads.announce(destination, sizes)
        async with await self._lfs_remote(state) as remote:
            for some in batches([*lacking], BATCH_OBJECTS):
                try:
                    offers = await remote.offers("download", {oid: sizes[oid] for oid in some})
                except NoLfs:
                    break
                for oid in some:
                    if oid in offers and (action := (offers[oid].actions or {}).get("download")):
                        if refusal := lacking[oid]:
                            raise refusal
                        async with remote.download(action) as body:
                            await self._uploads.receive(destination, body, sizes[oid], oid)
                        copied += 1
        return copied, len(lacking) - copied

    async def _push_lfs(self, state: _SyncState, tips: Sequence[str], _: object) -> tuple[int, int]:
        """Uploads the missing LFS objects. Returns how many it copied, and how many the repo lacks."""
        storage, copied = self._storage, 0
        if not tips:
            return 0, 0
        theirs = await Graph(storage.git, state.scratch).tips(state.remote.values())
        sizes = await self._pointers(state, [*tips, *(f"^{oid}" for oid in theirs)])
        held = await storage.catalog.read(lambda tx: lfs.held(tx, state.repo.id, sizes))
        if not held:
            return 0, len(sizes)
        async with await self._lfs_remote(state) as remote:
            for some in batches([*held.values()], BATCH_OBJECTS):
                offers = await remote.offers("upload", {each.oid: each.size for each in some})
                for oid, size, file in some:
                    if not (offer := offers.get(oid)) or offer.error:
                        reason = state.order.remote.hidden(
                            offer.error.message if offer and offer.error else ""
                        )
                        raise Unavailable(f"the upstream refuses the LFS object {oid}: {reason[:500]}")
                    if offer.actions and "upload" in offer.actions:
                        blocks = inspection.blob_bytes(
                            storage, Blob(state.repo, oid, size, None, file), 0, size
                        )
                        async with aclosing(blocks):
                            await remote.upload(oid, size, offer.actions, blocks)
                        copied += 1
        return copied, len(sizes) - len(held)

    async def _pointers(self, state: _SyncState, revisions: Sequence[str]) -> dict[str, int]:
        return await lfs_pointers.reached(self._storage.git, state.scratch, revisions, state.scratch.parent)

    async def _lfs_remote(self, state: _SyncState) -> LfsRemote:
        return await remotes.lfs_of(state.order.remote, self._settings)


async def _compare_ref(graph: Graph, name: bytes, old: str | None, new: str, is_pull: bool) -> _RefOutcome:
    if old == new:
        return _RefOutcome("unchanged")
    if old and name.startswith(TAGS):
        return _RefOutcome("diverged", "the tag is at another object on each side")
    if not old or await graph.is_ancestor(old, new):
        return _RefOutcome("updated")
    if await graph.is_ancestor(new, old):
        return _RefOutcome("unchanged", "this repo is ahead" if is_pull else "the upstream is ahead")
    return _RefOutcome("diverged", "each side has commits that the other lacks")
