"""Setting and showing a repo's upstream, and keeping its credentials."""

import hmac
import json
from base64 import urlsafe_b64encode
from collections.abc import Sequence
from contextlib import suppress

import httpx
from cryptography.fernet import Fernet, InvalidToken

from artifacts_server.common.clock import now_ms
from artifacts_server.errors import NotFound, RemoteWantsCredentials, Unavailable
from artifacts_server.server.features.upstreams import upstreams
from artifacts_server.server.features.upstreams.upstreams import Upstream
from artifacts_server.server.kernel import names, recording
from artifacts_server.server.kernel.auth.access import Address
from artifacts_server.server.kernel.auth.credentials import reading
from artifacts_server.server.kernel.catalog import events, tokens
from artifacts_server.server.kernel.catalog.database import Catalog
from artifacts_server.server.kernel.catalog.repos import Repo
from artifacts_server.server.kernel.catalog.transaction import Transaction
from artifacts_server.server.kernel.git import ref_patterns
from artifacts_server.server.kernel.git.remote import Remote
from artifacts_server.server.kernel.outbound import addresses
from artifacts_server.server.kernel.repos import remotes
from artifacts_server.wire import upstreams as wire
from artifacts_server.wire.base import from_epoch_ms
from artifacts_server.wire.tokens import without_expiry

SCHEMES = ("https", "http")


class Upstreams:
    def __init__(self, catalog: Catalog, allowed: addresses.Networks, admin_token: str) -> None:
        self._catalog, self._allowed = catalog, allowed
        # The key is not in the catalog, so that a copy of the catalog cannot open the credentials.
        key = hmac.digest(without_expiry(admin_token).encode(), b"upstream credentials", "sha256")
        self._seal = Fernet(urlsafe_b64encode(key))

    async def set(self, address: Address, request: wire.SetUpstream) -> wire.Upstream:
        repo = await self._catalog.read(lambda tx: managed(tx, address))
        remote = remotes.checked(request.url, request.username, request.password, SCHEMES)
        refs = ref_patterns.checked(request.refs, "/refs")
        with suppress(Unavailable):  # Its name may resolve later. Each connection is checked anyway.
            await addresses.resolve(
                httpx.URL(remote.url).raw_host.decode(), self._allowed, only_listed=remote.is_plain
            )
        login = [remote.username, remote.password]
        sealed = self._seal.encrypt(json.dumps(login).encode()).decode() if any(login) else None

        def save(tx: Transaction) -> Upstream:
            latest = address.confirm(tx, repo, "admin")
            makers = " ".join(tokens.ancestry(tx, address.grant.token_id))
            new = Upstream(
                repo_id=repo.id,
                id=names.new_id(),
                namespace=repo.namespace,
                url=remote.url,
                sealed_credentials=sealed,
                refs=refs,
                direction=request.direction,
                every=request.every,
                makers=makers,
                next_at=now_ms() if request.every else None,
            )
            upstreams.save(tx, new)
            events.add(tx, [recording.with_state(address.grant, latest, "updated", previousName=latest.name)])
            return new

        return to_wire(await self._catalog.write(save))

    async def get(self, address: Address) -> wire.Upstream:
        return to_wire(await self._catalog.read(lambda tx: of_repo(tx, address.get(tx, "admin"))))

    async def delete(self, address: Address) -> None:
        def remove(tx: Transaction) -> None:
            repo = address.confirm(tx, managed(tx, address), "admin")
            upstreams.remove(tx, of_repo(tx, repo).repo_id)
            events.add(tx, [recording.with_state(address.grant, repo, "updated", previousName=repo.name)])

        await self._catalog.write(remove)

    def remote_of(self, upstream: Upstream) -> Remote:
        """Returns the upstream's remote, with its credentials unsealed."""
        try:
            sealed = upstream.sealed_credentials
            username, password = json.loads(self._seal.decrypt(sealed)) if sealed else ("", "")
        except InvalidToken:
            raise RemoteWantsCredentials(
                "the upstream's credentials were sealed under another admin token: set the upstream again"
            ) from None
        return remotes.checked(upstream.url, username, password, SCHEMES)


def managed(tx: Transaction, address: Address) -> Repo:
    """Finds the repo, and requires the right to manage its upstream."""
    repo = address.get(tx, "admin")
    address.grant.require_all_refs("manage an upstream")
    return repo


def of_repo(tx: Transaction, repo: Repo) -> Upstream:
    if not (found := upstreams.get(tx, repo.id)):
        raise NotFound(f"Upstream not found: {repo.name} has none")
    return found


@reading
def shown(tx: Transaction, repos: Sequence[Repo]) -> dict[str, wire.Upstream]:
    """Reads the repos' upstreams as the API shows them, by repo id."""
    return {
        repo_id: to_wire(each)
        for repo_id, each in upstreams.of_repos(tx, [repo.id for repo in repos]).items()
    }


def last_sync(upstream: Upstream) -> wire.LastSync | None:
    return wire.LastSync.model_validate_json(upstream.last_sync) if upstream.last_sync else None


def to_wire(upstream: Upstream) -> wire.Upstream:
    return wire.Upstream(
        url=upstream.url,
        has_credentials=bool(upstream.sealed_credentials),
        refs=ref_patterns.listed(upstream.refs),
        direction=upstream.direction,
        every=upstream.every,
        next_sync_at=from_epoch_ms(upstream.next_at) if upstream.next_at else None,
        last_sync=last_sync(upstream),
    )
