"""Clones and fetches. Refs come from the catalog; git negotiates and builds the pack."""

from collections.abc import AsyncGenerator
from contextlib import aclosing

from artifacts_server.errors import InvalidInput
from artifacts_server.git import advertisement
from artifacts_server.git.advertisement import RefListing, Service
from artifacts_server.git.program import GitFailed
from artifacts_server.repos import access, events
from artifacts_server.repos.access import Address
from artifacts_server.repos.backend import Backend
from artifacts_server.repos.grants import Grant
from artifacts_server.repos.lifecycle import DEFAULT_HEAD
from artifacts_server.storage.catalog import refs, shallow
from artifacts_server.storage.catalog.database import Transaction
from artifacts_server.storage.catalog.repos import Repo
from artifacts_server.wire.events import EventType

_PACK_START = b"PACK\0\0\0\2"


def advertise(tx: Transaction, address: Address, service: Service, version: int) -> bytes:
    repo = address.get(tx) if service == "git-upload-pack" else address.destination(tx).repo
    if not repo:
        return advertisement.advertise(service, version, DEFAULT_HEAD, [])
    if service == "git-upload-pack" and version == 2:
        return advertisement.capabilities_v2()
    return advertisement.advertise(
        service, version, repo.head, refs.under(tx, repo.id), shallow.roots(tx, repo.id)
    )


async def upload_pack(
    backend: Backend, actor: Grant, repo: Repo, version: int, request: bytes
) -> AsyncGenerator[bytes, None]:
    if version == 2 and (listing := RefListing.parse(request)):
        yield await backend.catalog.read(lambda tx: listing.answer(repo.head, refs.under(tx, repo.id)))
        return
    # Only the round of negotiation that ends in a pack is an event.
    before_pack: bytes | None = b""
    async with aclosing(_from_git(backend, repo, version, request)) as reply:
        async for block in reply:
            if before_pack is not None:
                before_pack = before_pack[-len(_PACK_START) :] + block
                if _PACK_START in before_pack:
                    before_pack = None
                    _note_transfer(backend, actor, repo, "fetched" if b"have " in request else "cloned")
            yield block


def _note_transfer(backend: Backend, actor: Grant, repo: Repo, kind: EventType) -> None:
    backend.catalog.write_unawaited(lambda tx: events.record(tx, actor, access.latest(tx, repo), kind))


async def _from_git(
    backend: Backend, repo: Repo, version: int, request: bytes
) -> AsyncGenerator[bytes, None]:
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
