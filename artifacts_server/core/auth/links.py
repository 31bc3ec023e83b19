"""Signed links, each for one method on one path of one repo."""

from typing import NamedTuple

from artifacts_server.core.auth import passes
from artifacts_server.core.auth.access import Address
from artifacts_server.core.backend import Backend
from artifacts_server.core.write import file_edits
from artifacts_server.errors import Forbidden, NotFound
from artifacts_server.storage.catalog import repos
from artifacts_server.storage.catalog.repos import Repo
from artifacts_server.storage.catalog.transaction import Transaction
from artifacts_server.wire.links import CreateLink


class Opened(NamedTuple):
    address: Address
    repo: Repo


async def sign(backend: Backend, address: Address, request: CreateLink) -> passes.Pass:
    file_edits.new_path(request.path)

    def authorise(tx: Transaction) -> Repo:
        if request.method == "PUT":
            address.destination(tx)
        return address.get(tx)

    repo, purpose = await backend.catalog.read(authorise), f"{request.method} {request.path}"
    return await passes.issue(backend, address.grant, purpose, request.ttl, repo=repo.id)


def verify(tx: Transaction, backend: Backend, signature: str, method: str, path: str) -> Opened:
    if not (honoured := passes.honour(tx, backend, signature, f"{method} {path}")):
        raise Forbidden(f"This link has expired, or is not for a {method} of this path")
    grant, claims = honoured
    if not (repo := repos.by_id(tx, claims["repo"])):
        raise NotFound("Repository not found")
    address = Address(grant, repo.namespace, repo.name)
    return Opened(address, address.get(tx))
