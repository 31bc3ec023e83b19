"""The facts at the head of a repo's pages."""

from typing import Any

from artifacts_server.server.features.upstreams import linking
from artifacts_server.server.kernel.catalog import repos
from artifacts_server.server.kernel.catalog.repos import Repo
from artifacts_server.server.kernel.web.visit import Visit


async def heading(visit: Visit, repo: Repo) -> dict[str, Any]:
    upstream = (await linking.shown(visit.catalog, [repo])).get(repo.id)
    return {"repo": repo, "upstream": upstream, "parent": await parent_of(visit, repo)}


async def parent_of(visit: Visit, fork: Repo) -> Repo | None:
    """Finds the repo that a fork was made from, if it is in this namespace and the token covers it."""
    parent = (
        await visit.catalog.read(lambda tx: repos.by_id(tx, fork.parent_id or "")) if fork.family else None
    )
    is_here = parent and parent.namespace == fork.namespace
    return (
        parent
        if parent and is_here and visit.grant.covers(parent.namespace, parent.name, parent.id)
        else None
    )
