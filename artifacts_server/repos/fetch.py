"""Clones and fetches. Refs come from the catalog; git negotiates and builds the pack."""

from collections.abc import AsyncGenerator
from contextlib import aclosing

from artifacts_server.errors import InvalidInput
from artifacts_server.git import advertisement
from artifacts_server.git.advertisement import RefListing, Service
from artifacts_server.git.program import GitFailed
from artifacts_server.repos.access import Address
from artifacts_server.repos.backend import Backend
from artifacts_server.repos.lifecycle import DEFAULT_HEAD
from artifacts_server.storage.catalog import refs
from artifacts_server.storage.catalog.database import Transaction
from artifacts_server.storage.catalog.repos import Repo


def advertise(tx: Transaction, address: Address, service: Service, version: int) -> bytes:
    repo = address.get(tx) if service == "git-upload-pack" else address.destination(tx).repo
    if not repo:
        return advertisement.advertise(service, version, DEFAULT_HEAD, [])
    if service == "git-upload-pack" and version == 2:
        return advertisement.capabilities_v2()
    return advertisement.advertise(service, version, repo.head, refs.under(tx, repo.id))


async def upload_pack(
    backend: Backend, repo: Repo, version: int, request: bytes
) -> AsyncGenerator[bytes, None]:
    if version == 2 and (listing := RefListing.parse(request)):
        yield await backend.catalog.read(lambda tx: listing.answer(repo.head, refs.under(tx, repo.id)))
        return
    answered = False
    async with backend.bare.open(repo) as folder:
        arguments = ("upload-pack", "--stateless-rpc", ".")
        output = backend.git.stream(
            folder.path, *arguments, stdin=request, env={"GIT_PROTOCOL": f"version={version}"}
        )
        try:
            async with aclosing(output):
                async for block in output:
                    answered = True
                    yield block
        except GitFailed as failure:
            # Once it has begun to answer, git reports its errors to the client itself.
            if not answered:
                raise InvalidInput(f"git refused the request: {failure}") from None
