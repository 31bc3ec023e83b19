"""The LFS objects of each repo. A file is immutable, and lasts for as long as any repo lists it."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from artifacts_server.server.kernel.catalog.transaction import Transaction, batches, marks

_EVER = 1 << 62


class LfsObject(NamedTuple):
    oid: str
    size: int
    file: str


def among(tx: Transaction, keys: Iterable[tuple[str, str]]) -> dict[tuple[str, str], LfsObject]:
    """Finds LFS objects by repo id and oid."""
    rows = tx.rows_given(
        [*keys],
        "SELECT repo_id, oid, size, file FROM given "
        "CROSS JOIN lfs_objects ON repo_id = column1 AND oid = column2 WHERE TRUE",
    )
    return {row[:2]: LfsObject(*row[1:]) for row in rows}


def held(tx: Transaction, repo_id: str, oids: Iterable[str]) -> dict[str, LfsObject]:
    """Finds which of these objects a repo has, by oid."""
    return {each.oid: each for each in among(tx, {(repo_id, oid) for oid in oids}).values()}


def of_repo(tx: Transaction, repo_id: str, wanted_before: int = _EVER, limit: int = _EVER) -> list[LfsObject]:
    sql = "SELECT oid, size, file FROM lfs_objects WHERE repo_id = ? AND wanted_at < ? LIMIT ?"
    return [LfsObject(*row) for row in tx.rows(sql, repo_id, wanted_before, limit)]


def size_of_repo(tx: Transaction, repo_id: str) -> int:
    return int(tx.value("SELECT sum(size) FROM lfs_objects WHERE repo_id = ?", repo_id) or 0)


def add(tx: Transaction, new: Mapping[tuple[str, str], LfsObject], now: int) -> None:
    """Adds objects to repos. One that its repo has already keeps its file, and is noted as wanted again."""
    tx.insert_all(
        "lfs_objects",
        [(repo_id, *each, now) for (repo_id, _), each in new.items()],
        "ON CONFLICT (repo_id, oid) DO UPDATE SET wanted_at = excluded.wanted_at",
    )


def share(tx: Transaction, source_id: str, fork_id: str) -> None:
    sql = "INSERT INTO lfs_objects SELECT ?, oid, size, file, wanted_at FROM lfs_objects WHERE repo_id = ?"
    tx.run(sql, fork_id, source_id)


def unlink(tx: Transaction, repo_id: str, oids: Iterable[str], now: int) -> None:
    """Takes objects from a repo. A file that no repo lists is released, to go after a grace period."""
    for some in batches([*held(tx, repo_id, oids).values()]):
        sql = f"DELETE FROM lfs_objects WHERE repo_id = ? AND oid IN ({marks(some)})"
        tx.run(sql, repo_id, *(each.oid for each in some))
        unlisted = _unlisted(tx, [each.file for each in some])
        tx.insert_all("released_lfs_files", [(file, now) for file in unlisted])


def remove_released(tx: Transaction, before: int) -> list[str]:
    released = tx.rows("SELECT file FROM released_lfs_files WHERE released_at <= ?", before)
    tx.run("DELETE FROM released_lfs_files WHERE released_at <= ?", before)
    return [file for (file,) in released]


def files(tx: Transaction) -> set[str]:
    return {file for (file,) in tx.rows("SELECT DISTINCT file FROM lfs_objects")}


def unknown(tx: Transaction, names: Sequence[str]) -> set[str]:
    """Picks the files that no row lists, either as in use or as released."""
    released = tx.rows(f"SELECT file FROM released_lfs_files WHERE file IN ({marks(names)})", *names)
    return _unlisted(tx, names) - {file for (file,) in released}


def _unlisted(tx: Transaction, names: Sequence[str]) -> set[str]:
    sql = "SELECT column1 FROM given WHERE NOT EXISTS (SELECT 1 FROM lfs_objects WHERE file = column1)"
    return {file for (file,) in tx.rows_given([*zip(names)], sql)}
