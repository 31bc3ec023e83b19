"""Turning a workspace's changes into commits, all repos or none, and taking such commits back."""

from collections.abc import Mapping, Sequence
from typing import Any

from typing_extensions import TypedDict

from artifacts_server.client import ApiError, AsyncClient
from artifacts_server.codemode.drive import changes
from artifacts_server.codemode.drive.mount import Mount

LOOKED_BACK = 1000


class Landed(TypedDict):
    repo: str
    sha: str


async def land(
    client: AsyncClient,
    changed: Mapping[Mount, Sequence[changes.Change]],
    subject: str | None,
    trailer: str = "",
) -> list[Landed]:
    """Commits the changes of every mount, or of none."""
    if not changed:
        return []
    planned = [
        {
            "repo": mount.name,
            "branch": mount.snapshot.branch,
            "message": f"{subject or _subject(listed)}\n\n{trailer}".strip(),
            "changes": listed,
        }
        for mount, listed in changed.items()
    ]
    made = await client.create_commits(next(iter(changed)).repo.partition("/")[0], planned)
    return [Landed(repo=mount.name, sha=commit.hash) for mount, commit in zip(changed, made, strict=True)]


def _subject(listed: Sequence[Mapping[str, Any]]) -> str:
    paths = {change["path"] for change in listed}
    return f"Change {len(paths):,} paths" if len(paths) > 1 else f"Change {' '.join(paths.pop().split())}"


async def find(client: AsyncClient, namespace: str, repos: Sequence[str], trailer: str) -> list[Landed]:
    """Finds each repo's newest commit that ends in `trailer`, for when the reply to `land` was lost."""
    found = []
    for repo in repos:
        log = await client.read_log(f"{namespace}/{repo}", limit=LOOKED_BACK)
        found += [Landed(repo=repo, sha=each.hash) for each in log if each.message.endswith(f"\n{trailer}")][
            :1
        ]
    return found


async def revert(
    client: AsyncClient, namespace: str, commits: Sequence[Landed], subject: str, trailer: str
) -> list[Landed]:
    """Commits the inverse of `commits`. Later changes to other paths stay; one to the same path conflicts."""
    pairs = []
    for landed in commits:
        repo = f"{namespace}/{landed['repo']}"
        now, ends = await client.read_snapshot(repo), await client.read_log(repo, landed["sha"], limit=2)
        if not ends:
            await client.read_commit(repo, landed["sha"])  # It has been purged, which this refusal tells.
        trees: list[dict[str, str | None]] = [
            {"hash": each.hash, "tree_hash": each.tree_hash} for each in ends
        ]
        trees.append({"hash": None, "tree_hash": None})
        after, before = (Mount(client, namespace, now.model_copy(update=each)) for each in trees[:2])
        pairs.append((after, before))

    async def land_inverse(by_file: bool) -> list[Landed]:
        inverse = {after: await changes.between(after, before, by_file=by_file) for after, before in pairs}
        return await land(client, inverse, subject, trailer)

    try:
        return await land_inverse(by_file=False)
    except ApiError as refusal:
        if refusal.status != 409:
            raise
        # A folder of the run's may only have gained a file.
        return await land_inverse(by_file=True)
