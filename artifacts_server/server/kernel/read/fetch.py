"""Clones and fetches. Refs and small clones come from the catalog; git negotiates and packs the rest."""

import hashlib
import os
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterable, Sequence
from contextlib import aclosing, asynccontextmanager
from typing import TypeVar

from artifacts_server.common.concurrency import in_thread
from artifacts_server.errors import InvalidInput
from artifacts_server.server.kernel import recording
from artifacts_server.server.kernel.auth import access
from artifacts_server.server.kernel.auth.access import Address
from artifacts_server.server.kernel.auth.grants import Grant
from artifacts_server.server.kernel.catalog import events, packs, refs, shallow
from artifacts_server.server.kernel.catalog.database import Catalog
from artifacts_server.server.kernel.catalog.repos import Repo
from artifacts_server.server.kernel.catalog.transaction import Transaction
from artifacts_server.server.kernel.git import advertisement
from artifacts_server.server.kernel.git.advertisement import RefListing, Service
from artifacts_server.server.kernel.git.objects import EMPTY_TREE, Kind, read_commit, read_tree
from artifacts_server.server.kernel.git.packs import PackedObject, SmallPack
from artifacts_server.server.kernel.git.pktline import FLUSH
from artifacts_server.server.kernel.git.program import GitFailed
from artifacts_server.server.kernel.git.refs import DEFAULT_HEAD, Ref
from artifacts_server.server.kernel.git.requests import CloneRequest
from artifacts_server.server.kernel.storage.opening import Storage
from artifacts_server.server.kernel.storage.reply_cache import Blocks, Kept
from artifacts_server.wire.events import EventType

T = TypeVar("T")

# Above this, git is the faster, and its deltas start to matter.
SMALL_CLONE_BYTES = 256 << 10
MAX_INFLATED_BYTES = 2 << 20
FEW_REFS = 500
_PACK_START = b"PACK\0\0\0\2"
_SEARCHED_BYTES = 64 << 10


def small_clone_pack(tx: Transaction, repo: Repo, listed: Sequence[Ref], wants: set[str]) -> bytes | None:
    """Packs exactly what `wants` reach, each object once, or returns None if git must do it.

    The stored packs cannot be sent as they are, since they may repeat objects and hold others.
    """
    if any(ref.peeled for ref in listed) or not wants <= {ref.target for ref in listed}:
        return None
    small = packs.all_if_small(tx, repo.id)
    if small is None or shallow.roots(tx, repo.id):
        return None
    stored = {each.id: each for pack in small for each in pack.objects()}
    reached: dict[str, PackedObject] = {}
    waiting, room = list(wants), MAX_INFLATED_BYTES
    while waiting:
        if (oid := waiting.pop()) in reached:
            continue
        packed = reached[oid] = PackedObject.from_object(EMPTY_TREE) if oid == EMPTY_TREE.id else stored[oid]
        kind, size = packed.describe()
        if kind == Kind.BLOB:
            continue
        if (room := room - size) < 0:
            return None
        if kind == Kind.TREE:
            entries = read_tree(packed.unpack().body).values()
            waiting += [entry.id for entry in entries if entry.is_blob or entry.is_folder]
        else:
            commit = read_commit(packed.unpack().body)
            waiting += [*commit.parents, commit.tree]
    return SmallPack.from_objects(reached.values()).data


async def advertise(catalog: Catalog, address: Address, service: Service, version: int) -> bytes:
    return await _read(catalog, lambda tx, most: _advertisement(tx, address, service, version, most))


class _ManyRefs(Exception):
    pass


async def _read(catalog: Catalog, work: Callable[[Transaction, int], T]) -> T:
    """Runs `work` as a brief read, or as an ordinary one if it meets many refs.

    `work` is told how many refs it may list, since many would hold up the thread that all brief reads share.
    """
    try:
        return await catalog.read_briefly(lambda tx: work(tx, FEW_REFS))
    except _ManyRefs:
        return await catalog.read(lambda tx: work(tx, 1 << 60))


def _refs(tx: Transaction, repo: Repo, prefixes: Iterable[bytes], most: int) -> list[Ref]:
    found: set[Ref] = set()
    for prefix in prefixes:
        found.update(refs.page(tx, repo.id, prefix, b"", most + 1))
        if len(found) > most:
            raise _ManyRefs
    return sorted(found)


def _advertisement(tx: Transaction, address: Address, service: Service, version: int, most: int) -> bytes:
    repo = address.get(tx) if service == "git-upload-pack" else address.destination(tx).repo
    if not repo:
        return advertisement.advertise(service, version, DEFAULT_HEAD, [])
    if service == "git-upload-pack" and version == 2:
        return advertisement.capabilities_v2()
    return advertisement.advertise(
        service, version, repo.head, _refs(tx, repo, [b""], most), shallow.roots(tx, repo.id)
    )


async def answer_from_catalog(
    catalog: Catalog, address: Address, authorised: Repo | None, version: int, request: bytes
) -> tuple[Repo, bytes | None]:
    """Returns the repo, and the answer unless git must give it. The same read authorises, if need be."""

    def read(tx: Transaction, most: int) -> tuple[Repo, bytes | None]:
        repo = access.latest(tx, authorised) if authorised else address.get(tx)
        return repo, _answer(tx, repo, version, request, most)

    repo, answer = await _read(catalog, read)
    _note_transfer(catalog, address.grant, repo, request, answer or b"")
    return repo, answer


def _answer(tx: Transaction, repo: Repo, version: int, request: bytes, most: int) -> bytes | None:
    if request == FLUSH:
        return b""
    if version == 2 and (listing := RefListing.parse(request)):
        return listing.answer(repo.head, _refs(tx, repo, listing.ranges(repo.head), most))
    clone = CloneRequest.parse(version, request) if repo.size <= SMALL_CLONE_BYTES else None
    pack = clone and small_clone_pack(tx, repo, _refs(tx, repo, [b""], most), clone.wants)
    return clone.answer(pack) if clone and pack else None


@asynccontextmanager
async def answer_from_git(
    storage: Storage, actor: Grant, repo: Repo, version: int, request: bytes
) -> AsyncIterator[Kept | Blocks]:
    """Gives git's kept reply to the same clone, or else blocks that run git once they are read."""
    reply = storage.spool.ahead(_upload_pack(storage, repo, version, request))
    if b"have " not in request:
        key = (repo.id, (repo.version, version, await in_thread(lambda: hashlib.sha256(request).digest())))
        async with storage.replies.open(key) as kept:
            if kept:
                _note_transfer(storage.catalog, actor, repo, request, await in_thread(_pack_start, kept))
                yield kept
                return
        reply = storage.replies.keeping(key, reply)
    yield _noting_transfer(storage, actor, repo, request, reply)


def _pack_start(kept: Kept) -> bytes:
    """Returns the signature of a pack if the kept reply holds one, and otherwise nothing."""
    for offset in range(0, kept.size, _SEARCHED_BYTES):
        if _PACK_START in os.pread(kept.file.fileno(), _SEARCHED_BYTES + len(_PACK_START), offset):
            return _PACK_START
    return b""


async def _noting_transfer(
    storage: Storage, actor: Grant, repo: Repo, request: bytes, reply: Blocks
) -> Blocks:
    unnoted: bytes | None = b""
    async with aclosing(reply):
        async for block in reply:
            if unnoted is not None:
                unnoted = unnoted[-len(_PACK_START) :] + block
                unnoted = None if _note_transfer(storage.catalog, actor, repo, request, unnoted) else unnoted
            yield block


def _note_transfer(catalog: Catalog, actor: Grant, repo: Repo, request: bytes, reply: bytes) -> bool:
    """Records an event if a round of negotiation ends in a pack, and says whether it does."""
    if _PACK_START not in reply:
        return False
    kind: EventType = "fetched" if b"have " in request else "cloned"
    catalog.write_unawaited(lambda tx: events.add_unless_deleted(tx, recording.about(actor, repo, kind)))
    return True


async def _upload_pack(
    storage: Storage, repo: Repo, version: int, request: bytes
) -> AsyncGenerator[bytes, None]:
    answered = False
    async with storage.bare.open(repo) as folder:
        arguments = ("upload-pack", "--stateless-rpc", ".")
        output = storage.git.stream(
            folder.path, *arguments, stdin=request, env={"GIT_PROTOCOL": f"version={version}"}
        )
        try:
            async with aclosing(output):
                async for block in output:
                    answered = True
                    yield block
        except GitFailed as failure:
            # Once it has begun to answer, git reports its errors to the client itself.
            if not answered:
                raise InvalidInput(f"git refused the request: {failure}") from None
