"""Passes, each of which stands in for a token for one purpose: a signed link, or a browser's sign-in."""

import hmac
import secrets
from typing import Any, Literal, NamedTuple

import jwt

from artifacts_server.common.clock import now_ms
from artifacts_server.errors import Forbidden, NotFound
from artifacts_server.server.kernel.auth import credentials
from artifacts_server.server.kernel.auth.access import Address
from artifacts_server.server.kernel.auth.credentials import SigningKeys
from artifacts_server.server.kernel.auth.grants import ADMIN, Grant, about_ref
from artifacts_server.server.kernel.catalog import repos, sessions, tokens
from artifacts_server.server.kernel.catalog.database import Catalog
from artifacts_server.server.kernel.catalog.keys import SigningKey
from artifacts_server.server.kernel.catalog.repos import Repo
from artifacts_server.server.kernel.catalog.tokens import Token
from artifacts_server.server.kernel.catalog.transaction import Transaction
from artifacts_server.wire.tokens import MAX_LINK_TTL, CreateLink

Ending = Literal["signed_out", "revoked", "expired"]
_SIGN_IN_PURPOSE = "session"


class Pass(NamedTuple):
    text: str
    expires_at: int


class Passes:
    def __init__(self, signing_keys: SigningKeys, admin_token: str) -> None:
        self._keys = signing_keys
        self._admin_digest = credentials.digest(admin_token)

    def _secret(self, key: SigningKey, purpose: str) -> bytes:
        """Derives the secret that signs passes for one purpose.

        It is never the key itself, so that no pass is a token, and the catalog alone cannot make one.
        """
        return hmac.digest(key.secret, self._admin_digest + credentials.digest(purpose), "sha256")

    async def issue(self, grant: Grant, purpose: str, seconds: int, **claims: str) -> Pass:
        key = await self._keys.current()
        wanted = now_ms() // 1000 + seconds + 1
        expiry = min(wanted, (grant.expires_at or wanted * 1000) // 1000)
        signed = {**claims, "by": grant.token_id, "exp": expiry}
        text = jwt.encode(signed, self._secret(key, purpose), credentials.ALGORITHM, headers={"kid": key.id})
        return Pass(text, expiry * 1000)

    def verify(self, tx: Transaction, text: str, purpose: str) -> tuple[Grant, dict[str, Any]] | None:
        """Verifies a pass, and returns its grant and claims. Returns None if it or its token is invalid."""
        if not (claims := credentials.claims_of(tx, text, lambda key: self._secret(key, purpose))):
            return None
        if claims["by"] == ADMIN.token_id:
            return ADMIN, claims
        token = tokens.get(tx, claims["by"])
        return (Grant.from_token(token), claims) if token and token.state(now_ms()) == "active" else None

    def holder(self, tx: Transaction, text: str, purpose: str) -> Token | None:
        """Finds the token that a pass stands in for, even if that token has been revoked."""
        claims = credentials.claims_of(tx, text, lambda key: self._secret(key, purpose))
        return tokens.get(tx, claims["by"]) if claims else None


class Opened(NamedTuple):
    """The caller and the repo that a signed link stands for."""

    address: Address
    repo: Repo


class Links:
    """Signs and verifies links, each of which allows one method on one path."""

    def __init__(self, catalog: Catalog, passes: Passes) -> None:
        self._catalog, self._passes = catalog, passes

    async def sign(self, address: Address, request: CreateLink) -> Pass:
        def authorise(tx: Transaction) -> Repo:
            if request.method != "PUT":
                return address.get(tx)
            address.destination(tx)
            repo = address.get(tx)
            if barred := address.grant.ref_denial(repo, repo.head):
                raise about_ref(repo.head, barred)
            return repo

        repo, purpose = await self._catalog.read(authorise), f"{request.method} {request.path}"
        return await self._passes.issue(address.grant, purpose, request.ttl, repo=repo.id)

    async def verify(self, signature: str, method: str, path: str) -> Opened:
        def read(tx: Transaction) -> Opened:
            if not (honoured := self._passes.verify(tx, signature, f"{method} {path}")):
                raise Forbidden(f"This link has expired, or is not for a {method} of this path")
            grant, claims = honoured
            if not (repo := repos.by_id(tx, claims["repo"])):
                raise NotFound("Repository not found")
            address = Address(grant, repo.namespace, repo.name)
            return Opened(address, address.get(tx))

        return await self._catalog.read(read)


class Sessions:
    """Begins, verifies and ends browsers' sign-ins."""

    def __init__(self, catalog: Catalog, passes: Passes) -> None:
        self._catalog, self._passes = catalog, passes
        self._cookie_name = ""

    async def cookie_name(self) -> str:
        """Names the cookie after this instance, since a browser sends a host's cookies to all its ports.

        The nodes of a cluster share one name.
        """
        if not self._cookie_name:
            instance = await self._catalog.read(sessions.instance_id)
            self._cookie_name = f"artifacts_session_{credentials.digest(instance).hex()[:8]}"
        return self._cookie_name

    async def begin(self, grant: Grant) -> Pass:
        # Without the nonce, signing in again within the second would give the cookie that has just ended.
        return await self._passes.issue(
            grant, _SIGN_IN_PURPOSE, MAX_LINK_TTL, nonce=secrets.token_urlsafe(12)
        )

    async def grant_of(self, cookie: str) -> Grant | None:
        def read(tx: Transaction) -> Grant | None:
            honoured = self._passes.verify(tx, cookie, _SIGN_IN_PURPOSE)
            return honoured[0] if honoured and not sessions.has_ended(tx, _digest(cookie)) else None

        return await self._catalog.read(read)

    async def why_ended(self, cookie: str) -> Ending:
        def read(tx: Transaction) -> Ending:
            if sessions.has_ended(tx, _digest(cookie)):
                return "signed_out"
            token = self._passes.holder(tx, cookie, _SIGN_IN_PURPOSE)
            return "revoked" if token and token.revoked_at else "expired"

        return await self._catalog.read(read)

    async def end(self, cookie: str) -> None:
        expiry = now_ms() + (MAX_LINK_TTL + 1) * 1000
        await self._catalog.write(lambda tx: sessions.end(tx, _digest(cookie), expiry))


def _digest(cookie: str) -> bytes:
    """Hashes a cookie's signed part alone, since base64 has several spellings of one signature."""
    return credentials.digest(cookie.rpartition(".")[0])
