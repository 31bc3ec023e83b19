"""A browser's sign-in: a pass that also ends when its holder signs out, in every copy."""

import secrets

from artifacts_server.common.clock import now_ms
from artifacts_server.core.auth import credentials, passes
from artifacts_server.core.auth.grants import Grant
from artifacts_server.core.backend import Backend
from artifacts_server.storage.catalog import sessions
from artifacts_server.storage.catalog.transaction import Transaction
from artifacts_server.wire.links import MAX_TTL

_PURPOSE = "session"


async def begin(backend: Backend, grant: Grant) -> passes.Pass:
    # Without the nonce, signing in again within the second would give the cookie that has just ended.
    return await passes.issue(backend, grant, _PURPOSE, MAX_TTL, nonce=secrets.token_urlsafe(12))


def grant_of(tx: Transaction, backend: Backend, cookie: str) -> Grant | None:
    honoured = passes.honour(tx, backend, cookie, _PURPOSE)
    return honoured[0] if honoured and not sessions.has_ended(tx, _digest(cookie)) else None


def end(tx: Transaction, cookie: str) -> None:
    sessions.end(tx, _digest(cookie), now_ms() + (MAX_TTL + 1) * 1000)


def _digest(cookie: str) -> bytes:
    """Of the signed part alone, since base64 has several spellings of one signature."""
    return credentials.digest(cookie.rpartition(".")[0])
