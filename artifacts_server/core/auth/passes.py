"""A pass stands in for a token for one purpose, such as a link or a browser's cookie, and ends with it."""

import hmac
from typing import Any, NamedTuple

import jwt

from artifacts_server.common.clock import now_ms
from artifacts_server.core.auth import credentials
from artifacts_server.core.auth.grants import ADMIN, Grant
from artifacts_server.core.backend import Backend
from artifacts_server.storage.catalog import keys, tokens
from artifacts_server.storage.catalog.keys import SigningKey
from artifacts_server.storage.catalog.transaction import Transaction


class Pass(NamedTuple):
    text: str
    expires_at: int


def _secret(backend: Backend, key: SigningKey, purpose: str) -> bytes:
    """Never the key itself, so that no pass is a token, and the catalog alone cannot make one."""
    return hmac.digest(
        key.secret, credentials.digest(backend.admin_token) + credentials.digest(purpose), "sha256"
    )


async def issue(backend: Backend, grant: Grant, purpose: str, seconds: int, **claims: str) -> Pass:
    key = await backend.catalog.read(keys.current) or await backend.catalog.write(credentials.current_key)
    wanted = now_ms() // 1000 + seconds + 1
    expiry = min(wanted, (grant.expires_at or wanted * 1000) // 1000)
    signed = {**claims, "by": grant.token_id, "exp": expiry}
    text = jwt.encode(signed, _secret(backend, key, purpose), credentials.ALGORITHM, headers={"kid": key.id})
    return Pass(text, expiry * 1000)


def honour(tx: Transaction, backend: Backend, text: str, purpose: str) -> tuple[Grant, dict[str, Any]] | None:
    if not (claims := credentials.claims_of(tx, text, lambda key: _secret(backend, key, purpose))):
        return None
    if claims["by"] == ADMIN.token_id:
        return ADMIN, claims
    token = tokens.get(tx, claims["by"])
    return (Grant.of(token), claims) if token and token.state(now_ms()) == "active" else None
