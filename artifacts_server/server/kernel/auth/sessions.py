"""A browser's sign-in: a pass that also ends when its holder signs out, in every copy."""

import secrets
from typing import Literal

from artifacts_server.common.clock import now_ms
from artifacts_server.server.kernel.auth import credentials
from artifacts_server.server.kernel.auth.grants import Grant
from artifacts_server.server.kernel.auth.passes import Pass, Passes
from artifacts_server.server.kernel.catalog import sessions
from artifacts_server.server.kernel.catalog.database import Catalog
from artifacts_server.server.kernel.catalog.transaction import Transaction
from artifacts_server.wire.links import MAX_TTL

Ending = Literal["signed_out", "revoked", "expired"]

_PURPOSE = "session"


class Sessions:
    def __init__(self, catalog: Catalog, passes: Passes) -> None:
        self._catalog, self._passes = catalog, passes
        self._cookie_name = ""

    async def cookie_name(self) -> str:
        """A browser sends a host's cookies to all of its ports. The nodes of a cluster share one name."""
        if not self._cookie_name:
            instance = await self._catalog.read(sessions.instance_id)
            self._cookie_name = f"artifacts_session_{credentials.digest(instance).hex()[:8]}"
        return self._cookie_name

    async def begin(self, grant: Grant) -> Pass:
        # Without the nonce, signing in again within the second would give the cookie that has just ended.
        return await self._passes.issue(grant, _PURPOSE, MAX_TTL, nonce=secrets.token_urlsafe(12))

    async def grant_of(self, cookie: str) -> Grant | None:
        def read(tx: Transaction) -> Grant | None:
            honoured = self._passes.honour(tx, cookie, _PURPOSE)
            return honoured[0] if honoured and not sessions.has_ended(tx, _digest(cookie)) else None

        return await self._catalog.read(read)

    async def why_ended(self, cookie: str) -> Ending:
        def read(tx: Transaction) -> Ending:
            if sessions.has_ended(tx, _digest(cookie)):
                return "signed_out"
            token = self._passes.holder(tx, cookie, _PURPOSE)
            return "revoked" if token and token.revoked_at else "expired"

        return await self._catalog.read(read)

    async def end(self, cookie: str) -> None:
        expiry = now_ms() + (MAX_TTL + 1) * 1000
        await self._catalog.write(lambda tx: sessions.end(tx, _digest(cookie), expiry))


def _digest(cookie: str) -> bytes:
    """Of the signed part alone, since base64 has several spellings of one signature."""
    return credentials.digest(cookie.rpartition(".")[0])
