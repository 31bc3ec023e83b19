"""A pass stands in for a token for one purpose, such as a link or a browser's cookie, and ends with it."""

import hmac
from typing import Any, NamedTuple

import jwt

from artifacts_server.common.clock import now_ms
from artifacts_server.server.kernel.auth import credentials
from artifacts_server.server.kernel.auth.credentials import SigningKeys
from artifacts_server.server.kernel.auth.grants import ADMIN, Grant
from artifacts_server.server.kernel.catalog import tokens
from artifacts_server.server.kernel.catalog.keys import SigningKey
from artifacts_server.server.kernel.catalog.tokens import Token
from artifacts_server.server.kernel.catalog.transaction import Transaction


class Pass(NamedTuple):
    text: str
    expires_at: int


class Passes:
    def __init__(self, signing_keys: SigningKeys, admin_token: str) -> None:
        self._keys = signing_keys
        self._admin_digest = credentials.digest(admin_token)

    def _secret(self, key: SigningKey, purpose: str) -> bytes:
        """Never the key itself, so that no pass is a token, and the catalog alone cannot make one."""
        return hmac.digest(key.secret, self._admin_digest + credentials.digest(purpose), "sha256")

    async def issue(self, grant: Grant, purpose: str, seconds: int, **claims: str) -> Pass:
        key = await self._keys.current()
        wanted = now_ms() // 1000 + seconds + 1
        expiry = min(wanted, (grant.expires_at or wanted * 1000) // 1000)
        signed = {**claims, "by": grant.token_id, "exp": expiry}
        text = jwt.encode(signed, self._secret(key, purpose), credentials.ALGORITHM, headers={"kid": key.id})
        return Pass(text, expiry * 1000)

    def honour(self, tx: Transaction, text: str, purpose: str) -> tuple[Grant, dict[str, Any]] | None:
        if not (claims := credentials.claims_of(tx, text, lambda key: self._secret(key, purpose))):
            return None
        if claims["by"] == ADMIN.token_id:
            return ADMIN, claims
        token = tokens.get(tx, claims["by"])
        return (Grant.of(token), claims) if token and token.state(now_ms()) == "active" else None

    def holder(self, tx: Transaction, text: str, purpose: str) -> Token | None:
        """The token that a pass stands in for, even if that token has been revoked."""
        claims = credentials.claims_of(tx, text, lambda key: self._secret(key, purpose))
        return tokens.get(tx, claims["by"]) if claims else None
