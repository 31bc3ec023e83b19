"""Signed links, each for one method on one path. A link ends with the token that made it."""

import hmac
from typing import NamedTuple

import jwt

from artifacts_server.clock import now_ms
from artifacts_server.errors import Forbidden, NotFound
from artifacts_server.repos import credentials, file_edits
from artifacts_server.repos.access import Address
from artifacts_server.repos.backend import Backend
from artifacts_server.repos.grants import ADMIN, Grant
from artifacts_server.storage.catalog import keys, repos, tokens
from artifacts_server.storage.catalog.keys import SigningKey
from artifacts_server.storage.catalog.repos import Repo
from artifacts_server.storage.catalog.transaction import Transaction
from artifacts_server.wire.links import CreateLink


class Signed(NamedTuple):
    signature: str
    expires_at: int


class Opened(NamedTuple):
    address: Address
    repo: Repo


def _secret(backend: Backend, key: SigningKey, method: str, path: str) -> bytes:
    """Never the key itself, so that no link is a token, and the catalog alone cannot make one."""
    about = b"%s %s %s" % (credentials.digest(backend.admin_token), method.encode(), credentials.digest(path))
    return hmac.digest(key.secret, about, "sha256")


async def sign(backend: Backend, address: Address, request: CreateLink) -> Signed:
    file_edits.new_path(request.path)

    def authorise(tx: Transaction) -> tuple[Repo, SigningKey | None]:
        if request.method == "PUT":
            address.destination(tx)
        return address.get(tx), keys.current(tx)

    repo, key = await backend.catalog.read(authorise)
    key = key or await backend.catalog.write(credentials.current_key)
    wanted = now_ms() // 1000 + request.ttl + 1
    expiry = min(wanted, (address.grant.expires_at or wanted * 1000) // 1000)
    claims = {"by": address.grant.token_id, "repo": repo.id, "exp": expiry}
    secret = _secret(backend, key, request.method, request.path)
    return Signed(jwt.encode(claims, secret, credentials.ALGORITHM, headers={"kid": key.id}), expiry * 1000)


def verify(tx: Transaction, backend: Backend, signature: str, method: str, path: str) -> Opened:
    refusal = Forbidden(f"This link has expired, or is not for a {method} of this path")
    claims = credentials.claims_of(tx, signature, lambda key: _secret(backend, key, method, path))
    if not claims:
        raise refusal
    grant = ADMIN
    if claims["by"] != ADMIN.token_id:
        token = tokens.get(tx, claims["by"])
        if not token or token.state(now_ms()) != "active":
            raise refusal
        grant = Grant.of(token)
    if not (repo := repos.by_id(tx, claims["repo"])):
        raise NotFound("Repository not found")
    address = Address(grant, repo.namespace, repo.name)
    return Opened(address, address.get(tx))
