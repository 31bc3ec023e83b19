"""Cloning a small repo straight from the catalog, with no git process and no bare repo."""

from collections.abc import Sequence

from artifacts_server.server.kernel.catalog import packs, shallow
from artifacts_server.server.kernel.catalog.repos import Repo
from artifacts_server.server.kernel.catalog.transaction import Transaction
from artifacts_server.server.kernel.git.objects import EMPTY_TREE, Kind, read_commit, read_tree
from artifacts_server.server.kernel.git.packs import PackedObject, SmallPack
from artifacts_server.server.kernel.git.refs import Ref

# Above this, git is the faster, and its deltas start to matter.
MAX_REPO_BYTES = 256 << 10
MAX_INFLATED_BYTES = 2 << 20


def pack_for(tx: Transaction, repo: Repo, listed: Sequence[Ref], wants: set[str]) -> bytes | None:
    """Exactly what `wants` reach, each object once: stored packs may repeat some, and hold others."""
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
        packed = reached[oid] = PackedObject.of(EMPTY_TREE) if oid == EMPTY_TREE.id else stored[oid]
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
    return SmallPack.of(reached.values()).data
