"""Signing a token, and telling whether a presented one is good."""

import hashlib
import hmac
import re
import secrets
from collections.abc import Callable
from functools import cache
from typing import Any

import jwt

from artifacts_server.common.clock import now_ms
from artifacts_server.core import names
from artifacts_server.core.auth.grants import ADMIN, Grant
from artifacts_server.core.backend import Backend
from artifacts_server.errors import CredentialInvalid
from artifacts_server.storage.catalog import keys, tokens
from artifacts_server.storage.catalog.keys import SigningKey
from artifacts_server.storage.catalog.tokens import Token
from artifacts_server.storage.catalog.transaction import Transaction
from artifacts_server.wire.tokens import TOKEN_PREFIX, without_expiry

ALGORITHM = "HS256"

_JWT = re.compile(r"[\w-]+\.[\w-]+\.[\w-]*", re.ASCII)
_REFUSED = "Invalid or expired token"


def rotate_key(tx: Transaction) -> SigningKey:
    key = SigningKey(names.new_id(), secrets.token_bytes(32), now_ms())
    keys.make_current(tx, key)
    return key


def current_key(tx: Transaction) -> SigningKey:
    return keys.current(tx) or rotate_key(tx)


def sign(token: Token, key: SigningKey) -> str:
    claims = {
        "jti": token.id,
        "ns": token.namespace,
        "repo": token.pattern,
        "scope": token.scope,
        "examples": token.examples,
        "exp": token.expires_at // 1000,
        # Never stored, so that not even the catalog with its keys can reproduce the token.
        "nonce": secrets.token_urlsafe(16),
    }
    return TOKEN_PREFIX + jwt.encode(claims, key.secret, ALGORITHM, headers={"kid": key.id})


def digest(secret: str) -> bytes:
    return hashlib.sha256(secret.encode("utf-8", "surrogateescape")).digest()


async def authenticate(backend: Backend, presented: str) -> Grant:
    await backend.catalog.refresh_rights()
    secret = without_expiry(presented)
    fingerprint = digest(secret)
    if hmac.compare_digest(fingerprint, _admin_digest(backend.admin_token)):
        return ADMIN
    grant = await backend.grants.get(fingerprint, lambda tx: _verify(tx, secret))
    if now_ms() >= (grant.expires_at or 0):
        raise CredentialInvalid(_REFUSED)
    return grant


@cache
def _admin_digest(token: str) -> bytes:
    return digest(without_expiry(token))


def claims_of(tx: Transaction, encoded: str, secret: Callable[[SigningKey], bytes]) -> dict[str, Any] | None:
    """None unless it is a JWT that one of our keys signed, and that has not expired."""
    if not _JWT.fullmatch(encoded):
        return None
    try:
        key_id = jwt.get_unverified_header(encoded).get("kid", "")
        key = keys.get(tx, key_id) if names.is_id(key_id) else None
        return key and jwt.decode(encoded, secret(key), algorithms=[ALGORITHM], options={"require": ["exp"]})
    except (jwt.PyJWTError, RecursionError):
        return None


def _verify(tx: Transaction, secret: str) -> Grant:
    claims = claims_of(tx, secret.removeprefix(TOKEN_PREFIX), lambda key: key.secret)
    token = tokens.get(tx, claims.get("jti", "")) if claims else None
    if (
        not token
        or not hmac.compare_digest(token.digest, digest(secret))
        or token.state(now_ms()) != "active"
    ):
        raise CredentialInvalid(_REFUSED)
    return Grant.of(token)


def confirmed(tx: Transaction, grant: Grant) -> Grant:
    """The grant as it is in this transaction. Every write on a caller's word must ask for it.

    Since the request began, its token may have been revoked, or have ended with its repo or namespace, whose
    name somebody else now has. Expiry does not count here, so that a long upload can finish.
    """
    if grant.namespace is None:
        return grant
    token = tokens.get(tx, grant.token_id)
    if not token or token.revoked_at is not None:
        raise CredentialInvalid(_REFUSED)
    return Grant.of(token)
