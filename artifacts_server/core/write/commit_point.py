"""The steps of a change to a repo's refs or packs. Every such change ends in `publish`."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager

from artifacts_server.common.clock import now_ms
from artifacts_server.common.concurrency import in_thread
from artifacts_server.core.auth.grants import Grant
from artifacts_server.core.backend import Backend
from artifacts_server.core.events import recording
from artifacts_server.errors import UNTIL_MENDED_SECONDS, Conflict, Refusal, TooLarge, Unavailable
from artifacts_server.git.objects import ZERO_ID
from artifacts_server.git.packs import SMALL_PACK_BYTES, PackedObject, PackFiles, SmallPack
from artifacts_server.git.refs import BRANCHES, RefUpdate, name_to_text
from artifacts_server.storage.catalog import packs, refs, repos
from artifacts_server.storage.catalog.packs import NewPack, StoredPack
from artifacts_server.storage.catalog.repos import Repo
from artifacts_server.storage.catalog.transaction import Transaction

# Git opens every pack file, while small packs share a few, so a file brings compaction nearer.
FILE_PACK_WEIGHT = 10
STALE = "stale ref: it has changed, fetch first"


@asynccontextmanager
async def pack_if_large(backend: Backend, objects: Sequence[PackedObject]) -> AsyncIterator[PackFiles | None]:
    """Files for objects that are too big to go into the transaction itself."""
    if sum(len(each.data) for each in objects) <= SMALL_PACK_BYTES:
        yield None
        return
    async with backend.folder.workspace() as workspace:
        files = PackFiles(workspace / "large.pack")
        await in_thread(files.write, objects)
        yield files


@asynccontextmanager
async def durable(backend: Backend, pack: SmallPack | PackFiles | None) -> AsyncIterator[list[NewPack]]:
    """What a transaction inside this block may list. A large pack reaches the disk first."""
    if not isinstance(pack, PackFiles):
        yield [pack] if pack else []
        return
    stored = await in_thread(backend.packs.put, pack)
    try:
        yield [stored]
    except Refusal as refusal:
        # After a failed COMMIT the outcome is unknown, so that pack is left to the orphan sweep.
        if not isinstance(refusal, Unavailable):
            await discard(backend, [stored])
        raise


async def discard(backend: Backend, unlisted: Sequence[NewPack]) -> None:
    for pack in unlisted:
        if isinstance(pack, StoredPack):
            await in_thread(backend.packs.discard, pack.file)


def swap_refs(tx: Transaction, repo: Repo, updates: Sequence[RefUpdate]) -> dict[bytes, str]:
    """Apply each update whose ref is where the writer saw it. Returns why the others were not."""
    rejected = {}
    for update in sorted(updates, key=lambda update: not update.deletes):
        if update.creates and not update.deletes and (other := refs.clashing(tx, repo.id, update.name)):
            rejected[update.name] = f"cannot exist beside {name_to_text(other)}"
        elif not refs.swap(tx, repo.id, update):
            rejected[update.name] = STALE
    return rejected


def record(
    tx: Transaction,
    backend: Backend,
    actor: Grant,
    repo: Repo,
    swapped: Sequence[RefUpdate],
    new_packs: Sequence[NewPack],
) -> Repo:
    """Finish the change that `swap_refs` began: tell of it, list its packs and raise the repo's version."""
    for update in swapped:
        if update.old != update.new:
            recording.record(
                tx, actor, repo, "pushed", ref=name_to_text(update.name), before=update.old, after=update.new
            )
    return take_in(tx, backend, repo._replace(head=head_after(tx, repo, swapped)), new_packs)


def take_in(tx: Transaction, backend: Backend, repo: Repo, new_packs: Sequence[NewPack]) -> Repo:
    size = repo.size + sum(map(packs.size_of, new_packs))
    if new_packs and size > backend.settings.max_repo_bytes:
        full = TooLarge.over("with this write, the repo", backend.settings.max_repo_bytes, "MAX_REPO_BYTES")
        full.retry_after = UNTIL_MENDED_SECONDS
        raise full
    for pack in new_packs:
        packs.add(tx, repo.id, pack)
    now = now_ms()
    weight = sum(FILE_PACK_WEIGHT if isinstance(pack, StoredPack) else 1 for pack in new_packs)
    changed = repo._replace(
        updated_at=now,
        last_push_at=now,
        size=size,
        new_packs=repo.new_packs + weight,
    )
    return publish(tx, backend, changed)


def replace_packs(tx: Transaction, repo: Repo, old_ids: Sequence[int], new_packs: Sequence[NewPack]) -> Repo:
    """The repo with its new size, still to be published."""
    if packs.unlink(tx, repo.id, old_ids, now_ms()) != len(old_ids):
        raise Conflict("the repo's packs have changed meanwhile")
    for pack in new_packs:
        packs.add(tx, repo.id, pack)
    return repo._replace(size=sum(pack.size for pack in packs.of_repo(tx, repo.id)))


def publish(tx: Transaction, backend: Backend, changed: Repo) -> Repo:
    repo = changed._replace(version=changed.version + 1)
    repos.save_contents(tx, repo)

    def schedule_upkeep() -> None:
        backend.bare.note_change(repo.id)
        if repo.new_packs >= backend.settings.compact_after_packs:
            backend.fragmented[repo.id] = repo.new_packs

    tx.after_commit(schedule_upkeep)
    return repo


def head_after(tx: Transaction, repo: Repo, swapped: Sequence[RefUpdate]) -> bytes:
    """When a repo's first branches do not include its default, a clone would check nothing out."""
    created = [u.name for u in swapped if u.creates and not u.deletes and u.name.startswith(BRANCHES)]
    created = [name for name in created if name != BRANCHES + b"HEAD"]
    if not created or repo.head in created or refs.target(tx, repo.id, repo.head) != ZERO_ID:
        return repo.head
    if len(refs.under(tx, repo.id, BRANCHES, limit=len(created) + 1)) > len(created):
        return repo.head
    return next((name for name in (BRANCHES + b"main", BRANCHES + b"master") if name in created), created[0])
