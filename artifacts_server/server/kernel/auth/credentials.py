"""Turning a presented token into a grant, and confirming that grant inside a transaction."""

import hashlib
import hmac
import re
import secrets
from collections.abc import Awaitable, Callable, Hashable, Iterable
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar

import jwt
from cachetools import LRUCache

from artifacts_server.common.clock import now_ms
from artifacts_server.errors import CredentialInvalid
from artifacts_server.server.kernel import names
from artifacts_server.server.kernel.auth.grants import ADMIN, Grant
from artifacts_server.server.kernel.catalog import keys, tokens
from artifacts_server.server.kernel.catalog.database import Catalog
from artifacts_server.server.kernel.catalog.keys import SigningKey
from artifacts_server.server.kernel.catalog.tokens import Token
from artifacts_server.server.kernel.catalog.transaction import RIGHTS, Transaction
from artifacts_server.wire.tokens import TOKEN_PREFIX, without_expiry

T = TypeVar("T")
P = ParamSpec("P")

CAPACITY = 10_000
ALGORITHM = "HS256"
_JWT = re.compile(r"[\w-]+\.[\w-]+\.[\w-]*", re.ASCII)
_REFUSED = "Invalid or expired token"


class AuthCache(Generic[T]):
    """A cache of reads that depend on rights.

    A write that notifies `RIGHTS` empties it, by the time that `Catalog.refresh_rights` returns.
    """

    def __init__(self, catalog: Catalog, capacity: int = CAPACITY) -> None:
        self._catalog, self._capacity = catalog, capacity
        self._forget()
        catalog.listen(RIGHTS, self._forget)

    def _forget(self) -> None:
        self._answers: LRUCache[Hashable, T] = LRUCache(self._capacity)

    async def get(
        self, key: Hashable, work: Callable[[Transaction], T], keep: Callable[[T], bool] = bool
    ) -> T:
        # The answer goes into the cache as it was before the read, so it cannot outlast a revocation.
        answers = self._answers
        if (answer := answers.get(key)) is None:
            answer = await self._catalog.read_briefly(work)
            if keep(answer):
                answers[key] = answer
        return answer

    def known(self, key: Hashable) -> T | None:
        return self._answers.get(key)

    def cache_setter(self) -> Callable[[Hashable, T], None]:
        """Returns a function that caches an answer.

        Take it before the read, so that no answer outlasts a revocation that comes between.
        """
        return self._answers.__setitem__


def _rotate(tx: Transaction) -> SigningKey:
    key = SigningKey(names.new_id(), secrets.token_bytes(32), now_ms())
    keys.make_current(tx, key)
    return key


def sign(token: Token, key: SigningKey, nonce: str) -> str:
    claims = {
        "jti": token.id,
        "ns": token.namespace,
        "repo": token.pattern,
        "scope": token.scope,
        "examples": token.examples,
        "exp": token.expires_at // 1000,
        # The nonce is never stored, so that not even the catalog with its keys can reproduce the token.
        "nonce": nonce,
    }
    return TOKEN_PREFIX + jwt.encode(claims, key.secret, ALGORITHM, headers={"kid": key.id})


def digest(secret: str) -> bytes:
    return hashlib.sha256(secret.encode("utf-8", "surrogateescape")).digest()


class Authenticator:
    def __init__(self, catalog: Catalog, admin_token: str) -> None:
        self._catalog = catalog
        self._admin_digest = digest(without_expiry(admin_token))
        self._grants: AuthCache[Grant] = AuthCache(catalog)

    async def authenticate(self, presented: str) -> Grant:
        await self._catalog.refresh_rights()
        secret = without_expiry(presented)
        fingerprint = digest(secret)
        if hmac.compare_digest(fingerprint, self._admin_digest):
            return ADMIN
        grant = await self._grants.get(fingerprint, lambda tx: _verify(tx, secret))
        if now_ms() >= (grant.expires_at or 0):
            raise CredentialInvalid(_REFUSED)
        return grant


class SigningKeys:
    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._current: AuthCache[SigningKey | None] = AuthCache(catalog)

    async def current(self) -> SigningKey:
        """Returns the current key, and makes one if there is none.

        It may be retired before what it signs is stored, but a retired key still verifies.
        """
        return await self._current.get(None, keys.current) or await self._catalog.write(
            lambda tx: keys.current(tx) or _rotate(tx)
        )

    async def rotate(self, grant: Grant) -> SigningKey:
        grant.require_admin_token()
        return await self._catalog.write(_rotate)

    async def newest_first(self, grant: Grant) -> list[SigningKey]:
        grant.require_admin_token()
        return await self._catalog.read(keys.newest_first)


def claims_of(tx: Transaction, encoded: str, secret: Callable[[SigningKey], bytes]) -> dict[str, Any] | None:
    """Decodes a JWT. Returns None unless one of our keys signed it and it has not expired."""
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
    return Grant.from_token(token)


class Confirmation:
    """Grants as they are in one transaction. Every write on a caller's word must ask for its own.

    Since the request began, its token may have been revoked, or have ended with its repo or namespace, whose
    name somebody else now has. Expiry does not count here, so that a long upload can finish.
    """

    def __init__(self, tx: Transaction, grants: Iterable[Grant]) -> None:
        found = tokens.unrevoked(tx, {grant.token_id for grant in grants if grant.namespace})
        self._covered = {token_id: (pattern, repo_id) for token_id, pattern, repo_id in found}

    def confirm(self, grant: Grant) -> Grant:
        """Returns the grant with what it covers now, and refuses one whose token has been revoked."""
        if grant.namespace is None:
            return grant
        if not (covered := self._covered.get(grant.token_id)):
            raise CredentialInvalid(_REFUSED)
        if covered == (grant.pattern, grant.repo_id):
            return grant
        return grant._replace(pattern=covered[0], repo_id=covered[1])


def confirmed(tx: Transaction, grant: Grant) -> Grant:
    return Confirmation(tx, [grant]).confirm(grant)


def reading(
    work: Callable[Concatenate[Transaction, P], T],
) -> Callable[Concatenate[Catalog, P], Awaitable[T]]:
    """Turns a function of a transaction into an async function of the catalog, which runs it as a read."""

    def read(catalog: Catalog, /, *args: P.args, **kwargs: P.kwargs) -> Awaitable[T]:
        return catalog.read(lambda tx: work(tx, *args, **kwargs))

    return read


def writing(
    work: Callable[Concatenate[Transaction, Grant, P], T], *, is_frequent: bool = False
) -> Callable[Concatenate[Catalog, Grant, P], Awaitable[T]]:
    """Turns `work` into an async write of the catalog, which confirms the grant before passing it on."""

    def write(catalog: Catalog, grant: Grant, /, *args: P.args, **kwargs: P.kwargs) -> Awaitable[T]:
        run = catalog.write_frequent if is_frequent else catalog.write
        return run(lambda tx: work(tx, confirmed(tx, grant), *args, **kwargs))

    return write
