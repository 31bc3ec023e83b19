"""Signed links, each for one method on one path of one repo."""

from typing import NamedTuple

from artifacts_server.errors import Forbidden, NotFound
from artifacts_server.server.kernel.auth.access import Address
from artifacts_server.server.kernel.auth.grants import about_ref
from artifacts_server.server.kernel.auth.passes import Pass, Passes
from artifacts_server.server.kernel.catalog import repos
from artifacts_server.server.kernel.catalog.database import Catalog
from artifacts_server.server.kernel.catalog.repos import Repo
from artifacts_server.server.kernel.catalog.transaction import Transaction
from artifacts_server.wire.links import CreateLink


class Opened(NamedTuple):
    address: Address
    repo: Repo


class Links:
    def __init__(self, catalog: Catalog, passes: Passes) -> None:
        self._catalog, self._passes = catalog, passes

    async def sign(self, address: Address, request: CreateLink) -> Pass:
        def authorise(tx: Transaction) -> Repo:
            if request.method != "PUT":
                return address.get(tx)
            address.destination(tx)
            repo = address.get(tx)
            if barred := address.grant.barrier(repo, repo.head):
                raise about_ref(repo.head, barred)
            return repo

        repo, purpose = await self._catalog.read(authorise), f"{request.method} {request.path}"
        return await self._passes.issue(address.grant, purpose, request.ttl, repo=repo.id)

    async def verify(self, signature: str, method: str, path: str) -> Opened:
        def read(tx: Transaction) -> Opened:
            if not (honoured := self._passes.honour(tx, signature, f"{method} {path}")):
                raise Forbidden(f"This link has expired, or is not for a {method} of this path")
            grant, claims = honoured
            if not (repo := repos.by_id(tx, claims["repo"])):
                raise NotFound("Repository not found")
            address = Address(grant, repo.namespace, repo.name)
            return Opened(address, address.get(tx))

        return await self._catalog.read(read)
