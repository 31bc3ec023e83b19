"""Merging a repo's many packs into few."""

from collections.abc import Sequence

from artifacts_server.core.auth import access
from artifacts_server.core.backend import Backend
from artifacts_server.core.write import commit_point
from artifacts_server.git.packs import PackFiles
from artifacts_server.storage.catalog import packs, repos
from artifacts_server.storage.catalog.packs import Pack
from artifacts_server.storage.catalog.transaction import Transaction


def files_to_merge(small_bytes: int, files: Sequence[Pack]) -> list[Pack]:
    """Leave each pack at least twice the size of all smaller ones, so big packs are seldom rewritten."""
    ascending = sorted(files, key=lambda pack: pack.size)
    count, smaller = 0, small_bytes
    for position, pack in enumerate(ascending, 1):
        if pack.size < 2 * smaller:
            count = position
        smaller += pack.size
    return ascending[:count]


async def compact(backend: Backend, repo_id: str) -> None:
    """Every object is kept, so a push checked against the old packs is still sound after."""
    repo, listed = await backend.catalog.read(
        lambda tx: (repos.by_id(tx, repo_id), packs.of_repo(tx, repo_id))
    )
    if not repo or repo.new_packs < backend.settings.compact_after_packs:
        return
    async with backend.bare.open(repo) as folder, backend.folder.workspace() as workspace:
        derived = folder.derived
        small_bytes = sum(pack.size for pack in listed if not pack.file)
        files = files_to_merge(small_bytes, [pack for pack in listed if pack.file])
        merged_ids = [*derived.small_packs, *(pack.id for pack in files)]
        names = [*derived.names, *(pack.file for pack in files)]
        merged = None
        if names:
            checksum = await backend.git.run(
                folder.path,
                *(
                    "pack-objects",
                    "--stdin-packs",
                    "--delta-base-offset",
                    "--quiet",
                    str(workspace / "merged"),
                ),
                stdin="".join(f"pack-{name}.pack\n" for name in names).encode(),
                config={"pack.threads": "1"},
            )
            merged = PackFiles(workspace / f"merged-{checksum.decode().strip()}.pack")

        def replace(tx: Transaction) -> None:
            latest = commit_point.replace_packs(tx, access.latest(tx, repo), merged_ids, new_packs)
            commit_point.publish(tx, backend, latest._replace(new_packs=latest.new_packs - repo.new_packs))

        async with commit_point.durable(backend, merged) as new_packs:
            await backend.catalog.write(replace)
