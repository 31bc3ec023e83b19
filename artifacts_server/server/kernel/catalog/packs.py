"""Packs are immutable and may belong to several repos. A small one keeps its bytes in its row."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from artifacts_server.server.kernel.catalog.transaction import Transaction, batches, marks
from artifacts_server.server.kernel.git.packs import SmallPack, count_objects


class StoredPack(NamedTuple):
    """A pack that is already durable in the pack store."""

    file: str
    size: int
    objects: int


class Pack(NamedTuple):
    id: int
    size: int
    file: str | None


NewPack = SmallPack | StoredPack

_OF_REPO = "FROM repo_packs CROSS JOIN packs ON packs.id = pack_id WHERE repo_id = ?"


def size_of(pack: NewPack) -> int:
    return pack.size if isinstance(pack, StoredPack) else len(pack.data)


def add(tx: Transaction, new: Sequence[tuple[str, NewPack]]) -> None:
    """Adds packs, each of which is paired with the id of its repo."""
    rows = [
        (*pack, None, None)
        if isinstance(pack, StoredPack)
        else (None, len(pack.data), count_objects(pack.data), *pack)
        for _, pack in new
    ]
    ids = tx.insert_numbered("id", "packs (file, size, objects, data, listing)", rows)
    tx.insert_all("repo_packs", [(repo_id, pack_id) for (repo_id, _), pack_id in zip(new, ids, strict=True)])


def share(tx: Transaction, source_id: str, fork_id: str) -> None:
    tx.run("INSERT INTO repo_packs SELECT ?, pack_id FROM repo_packs WHERE repo_id = ?", fork_id, source_id)


def object_count(tx: Transaction, repo_id: str) -> int:
    return int(tx.value(f"SELECT sum(objects) {_OF_REPO}", repo_id) or 0)


def of_repo(tx: Transaction, repo_id: str, limit: int = 1 << 62) -> list[Pack]:
    rows = tx.rows(f"SELECT id, size, file {_OF_REPO} ORDER BY pack_id LIMIT ?", repo_id, limit)
    return [Pack(*row) for row in rows]


def bytes_in_rows(tx: Transaction, repo_id: str) -> int:
    return int(tx.value(f"SELECT sum(size) {_OF_REPO} AND file IS NULL", repo_id) or 0)


def any_shared(tx: Transaction, repo_id: str) -> bool:
    others = (
        "SELECT 1 FROM repo_packs AS other WHERE other.pack_id = own.pack_id AND other.repo_id != own.repo_id"
    )
    return bool(
        tx.row(f"SELECT 1 FROM repo_packs AS own WHERE repo_id = ? AND EXISTS ({others}) LIMIT 1", repo_id)
    )


def listings(tx: Transaction, repo_id: str, before: int, limit: int) -> list[tuple[int, str | None, bytes]]:
    """Lists a repo's packs, newest first: each one's id, and its file or else its listing."""
    sql = f"SELECT id, file, listing {_OF_REPO} AND pack_id < ? ORDER BY pack_id DESC LIMIT ?"
    return tx.rows(sql, repo_id, before, limit)


def small(tx: Transaction, pack_id: int) -> SmallPack:
    return SmallPack(*tx.row("SELECT data, listing FROM packs WHERE id = ?", pack_id))


def newest_if_small(tx: Transaction, repo_ids: Iterable[str]) -> dict[str, SmallPack]:
    newest = "SELECT pack_id FROM repo_packs WHERE repo_id = column1 ORDER BY pack_id DESC LIMIT 1"
    sql = f"SELECT column1, data, listing FROM given, packs WHERE id = ({newest}) AND data IS NOT NULL"
    return {repo_id: SmallPack(*pack) for repo_id, *pack in tx.rows_given([*zip(repo_ids)], sql)}


def all_if_small(tx: Transaction, repo_id: str) -> list[SmallPack] | None:
    rows = tx.rows(f"SELECT data, listing {_OF_REPO}", repo_id)
    return [SmallPack(*row) for row in rows] if all(data for data, _ in rows) else None


def sizes_among(tx: Transaction, repo_id: str, pack_ids: Sequence[int]) -> list[int]:
    """Lists the sizes of those of these packs that the repo holds."""
    sql = (
        "SELECT pack_id, size FROM given CROSS JOIN repo_packs ON repo_id = column1 AND pack_id = column2 "
        "CROSS JOIN packs ON packs.id = pack_id WHERE TRUE"
    )
    return [size for _, size in tx.rows_given([(repo_id, pack_id) for pack_id in pack_ids], sql)]


def unlink(tx: Transaction, repo_id: str, pack_ids: Sequence[int], now: int) -> None:
    """Takes packs from a repo, and lets go of those that no repo holds any more.

    A small pack goes at once, since its readers have their own snapshot. A file is only released:
    `remove_released` gives its readers a grace period.
    """
    for some in batches(pack_ids):
        tx.run(f"DELETE FROM repo_packs WHERE repo_id = ? AND pack_id IN ({marks(some)})", repo_id, *some)
        unreferenced = (
            f"id IN ({marks(some)}) AND NOT EXISTS (SELECT 1 FROM repo_packs WHERE pack_id = packs.id)"
        )
        tx.run(f"DELETE FROM packs WHERE file IS NULL AND {unreferenced}", *some)
        tx.run(f"UPDATE packs SET released_at = ? WHERE {unreferenced}", now, *some)


def remove_released(tx: Transaction, before: int) -> list[str]:
    """Removes the rows of packs that were released by `before`, and returns their files."""
    released = tx.rows("SELECT file FROM packs WHERE released_at <= ?", before)
    tx.run("DELETE FROM packs WHERE released_at <= ?", before)
    return [file for (file,) in released]


def files(tx: Transaction) -> set[str]:
    return {file for (file,) in tx.rows("SELECT file FROM packs WHERE file IS NOT NULL")}


def unknown(tx: Transaction, names: Sequence[str]) -> set[str]:
    """Picks the files that no row lists."""
    return set(names) - {
        file for (file,) in tx.rows(f"SELECT file FROM packs WHERE file IN ({marks(names)})", *names)
    }


def out_of_use(tx: Transaction, names: Sequence[str]) -> set[str]:
    """Picks the files that are released, or that no row lists."""
    sql = f"SELECT file FROM packs WHERE file IN ({marks(names)}) AND released_at IS NULL"
    return set(names) - {file for (file,) in tx.rows(sql, *names)}
