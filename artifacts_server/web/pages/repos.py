"""What heads a repo's pages."""

from contextlib import suppress
from typing import Any

from artifacts_server.core.repos import upstreams
from artifacts_server.errors import Forbidden, NotFound
from artifacts_server.storage.catalog.repos import Repo
from artifacts_server.web.pages.visit import Visit


async def heading(visit: Visit, repo: Repo) -> dict[str, Any]:
    upstream = (await upstreams.shown(visit.catalog, [repo])).get(repo.id)
    return {"repo": repo, "upstream": upstream, "parent": await parent_of(visit, repo)}


async def parent_of(visit: Visit, fork: Repo) -> Repo | None:
    """None also if the token does not cover it, or if its name has gone to another repo."""
    namespace, _, name = (fork.source or "").removeprefix("artifacts:").partition("/")
    if fork.family and namespace.lower() == fork.namespace.lower():
        with suppress(NotFound, Forbidden):
            found = await visit.address_of(name).read(visit.catalog)
            return found if found.id != fork.id and fork.family in (found.id, found.family) else None
    return None
