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
from artifacts_server.server.kernel.write.screening import HoldsPurgedText
from artifacts_server.wire.upstreams import RefStatus, Sync, SyncDirection, SyncedRef

# Git's words for a ref that somebody moved after it was compared.
_OVERTAKEN = re.compile("fetch first|non-fast-forward|already exists|stale")


class Order(NamedTuple):
    address: Address
    repo: Repo
    remote: Remote
    direction: SyncDirection
    patterns: str
    looks_back: bool
    """Whether a pull also looks for LFS objects that older commits lack."""
    fetches_diverged: bool


class _Session(NamedTuple):
    order: Order
    repo: Repo
    path: Path
    scratch: Path
    """It sees the repo's objects, and takes the upstream's."""
    connection: Connection
    local: dict[bytes, str]
    remote: dict[bytes, str]


class _Verdict(NamedTuple):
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
        self._storage, self._settings, self._ref_changes, self._uploads = (
            storage,
            settings,
            ref_changes,
            uploads,
        )
        self._commit_point = commit_point

    async def run(self, order: Order) -> Sync:
        is_pull = order.direction == "pull"
        async with self._session(order) as session:
            verdicts = await self._compare(session)
            sending, receiving = (
                (session.remote, session.local) if is_pull else (session.local, session.remote)
            )
            moves = {name: sending[name] for name, verdict in verdicts.items() if verdict.status == "updated"}
            diverged = [sending[name] for name, each in verdicts.items() if each.status == "diverged"]
            tips = [*moves.values(), *(diverged if is_pull and order.fetches_diverged else ())]
            copied = missing = 0
            try:
                # The files go first, so that nobody sees a pointer without its file.
                copied, missing = await (self._pull_lfs if is_pull else self._push_lfs)(
                    session, tips, verdicts
                )
                refused = await (
                    self._pull(session, moves, tips)
                    if is_pull
                    else session.connection.push(session.scratch, moves)
                )
            except HoldsPurgedText as refusal:
                if not moves:
                    raise
                refused = dict.fromkeys(moves, f"{refusal.cause}. Remove it from the upstream's history")
        for name, reason in refused.items():
            verdicts[name] = _Verdict("diverged" if _OVERTAKEN.search(reason) else "refused", reason)
        receiving |= {name: oid for name, oid in moves.items() if name not in refused}
        listed = [
            SyncedRef(
                ref=name_to_text(name),
                status=status,
                local=session.local.get(name),
                upstream=session.remote.get(name),
                reason=reason,
            )
            for name, (status, reason) in sorted(verdicts.items())
        ]
        return Sync(direction=order.direction, refs=listed, lfs_objects=copied, lfs_objects_missing=missing)

    @asynccontextmanager
    async def _session(self, order: Order) -> AsyncIterator[_Session]:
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
            yield _Session(
                order, repo, folder.path, scratch, connection, local, await connection.refs(scratch)
            )

    async def _compare(self, session: _Session) -> dict[bytes, _Verdict]:
        """What is to happen to each ref that the sending side has."""
        local, remote, is_pull = session.local, session.remote, session.order.direction == "pull"
        sending, receiving = (remote, local) if is_pull else (local, remote)
        names = [name for name in sending if ref_patterns.matches(session.order.patterns, name)]
        verdicts = {name: _Verdict("refused", problem) for name in names if (problem := name_problem(name))}
        verdicts |= {name: _Verdict("unchanged") for name in names if sending[name] == receiving.get(name)}
        graph, differing = (
            Graph(self._storage.git, session.scratch),
            [name for name in names if name not in verdicts],
        )
        known = await graph.tips(remote[name] for name in differing if name in remote)
        if unknown := [name for name in differing if name in remote and remote[name] not in known]:
            remote |= (fetched := await session.connection.fetch(session.scratch, unknown))
            cut = _Verdict("refused", "the upstream's history of it is cut short")
            verdicts |= dict.fromkeys({*unknown} - fetched.keys(), cut)
        for name in differing:
            if name not in verdicts:
                verdicts[name] = await _verdict(graph, name, receiving.get(name), sending[name], is_pull)
        if diverged := [name for name, each in verdicts.items() if each.status == "diverged"]:
            expired = await self._storage.catalog.read(lambda tx: expired_runs.commits(tx, session.repo.id))
            behind = "the upstream is behind, and retention or a trim has removed the commits that it lacks"
            verdicts |= {
                name: _Verdict("unchanged", "this repo is ahead") if is_pull else _Verdict("refused", behind)
                for name in diverged
                if remote[name] in expired
            }
        return verdicts

    async def _pull(
        self, session: _Session, moves: Mapping[bytes, str], tips: Sequence[str]
    ) -> dict[bytes, str]:
        if not tips:
            return {}
        git, folder = self._storage.git, session.scratch.parent
        revisions = [*tips, *(f"^{oid}" for oid in {*session.local.values()})]
        packed = await repo_copy.pack_of(git, session.scratch, revisions, folder)
        pack = await Quarantine(git, session.path, folder, self._settings).admit_packed(packed)
        updates = [RefUpdate(name, session.local.get(name, ZERO_ID), oid) for name, oid in moves.items()]
        destination = Destination(session.order.address, session.repo)
        if not updates:
            async with self._commit_point.stored(pack) as packs:
                await self._commit_point.submit(
                    Change(destination, packs=packs, generation=session.repo.generation)
                )
            return {}
        refused = await self._ref_changes.apply(
            RefRequest(destination, updates, False, pack, folder, session.repo.generation)
        )
        return {name: str(refusal) for name, refusal in refused.items()}

    async def _pull_lfs(
        self, session: _Session, tips: Sequence[str], verdicts: Mapping[bytes, _Verdict]
    ) -> tuple[int, int]:
        """Counts the objects that were copied, and those that the upstream lacks."""
        revisions = [*tips]
        if session.order.looks_back:
            revisions += [
                session.remote[name] for name, each in verdicts.items() if each.status == "unchanged"
            ]
        elif revisions:
            revisions += [f"^{oid}" for oid in session.local.values()]
        if not (sizes := await self._pointers(session, revisions)):
            return 0, 0
        destination, copied = Destination(session.order.address, session.repo), 0
        lacking = await self._uploads.announce(destination, sizes)
        async with await self._lfs_remote(session) as remote:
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

    async def _push_lfs(self, session: _Session, tips: Sequence[str], _: object) -> tuple[int, int]:
        storage, copied = self._storage, 0
        if not tips:
            return 0, 0
        theirs = await Graph(storage.git, session.scratch).tips(session.remote.values())
        sizes = await self._pointers(session, [*tips, *(f"^{oid}" for oid in theirs)])
        held = await storage.catalog.read(lambda tx: lfs.held(tx, session.repo.id, sizes))
        if not held:
            return 0, len(sizes)
        async with await self._lfs_remote(session) as remote:
            for some in batches([*held.values()], BATCH_OBJECTS):
                offers = await remote.offers("upload", {each.oid: each.size for each in some})
                for oid, size, file in some:
                    if not (offer := offers.get(oid)) or offer.error:
                        told = session.order.remote.hidden(
                            offer.error.message if offer and offer.error else ""
                        )
                        raise Unavailable(f"the upstream refuses the LFS object {oid}: {told[:500]}")
                    if offer.actions and "upload" in offer.actions:
                        blocks = inspection.blob_bytes(
                            storage, Blob(session.repo, oid, size, None, file), 0, size
                        )
                        async with aclosing(blocks):
                            await remote.upload(oid, size, offer.actions, blocks)
                        copied += 1
        return copied, len(sizes) - len(held)

    async def _pointers(self, session: _Session, revisions: Sequence[str]) -> dict[str, int]:
        return await lfs_pointers.reached(
            self._storage.git, session.scratch, revisions, session.scratch.parent
        )

    async def _lfs_remote(self, session: _Session) -> LfsRemote:
        return await remotes.lfs_of(session.order.remote, self._settings)


async def _verdict(graph: Graph, name: bytes, old: str | None, new: str, is_pull: bool) -> _Verdict:
    if old == new:
        return _Verdict("unchanged")
    if old and name.startswith(TAGS):
        return _Verdict("diverged", "the tag is at another object on each side")
    if not old or await graph.is_ancestor(old, new):
        return _Verdict("updated")
    if await graph.is_ancestor(new, old):
        return _Verdict("unchanged", "this repo is ahead" if is_pull else "the upstream is ahead")
    return _Verdict("diverged", "each side has commits that the other lacks")
