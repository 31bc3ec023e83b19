"""An issuer's public keys: given, or fetched by OIDC discovery and fetched again when they rotate."""

import asyncio
import json
import ssl
import time
from collections.abc import Mapping
from contextlib import suppress
from ipaddress import ip_address
from typing import Any, NamedTuple

import httpx
import jwt
from cachetools import LRUCache
from jwt.algorithms import OKPAlgorithm, get_default_algorithms

from artifacts_server.common.concurrency import KeyedLocks, in_thread
from artifacts_server.errors import InvalidInput, Refusal, Unavailable
from artifacts_server.server.kernel.outbound import addresses
from artifacts_server.server.kernel.outbound.remote_url import RemoteUrl

ALGORITHMS = {
    "RSA": ("RS256", "RS384", "RS512", "PS256", "PS384", "PS512"),
    "EC": ("ES256", "ES384", "ES512"),
    "OKP": ("EdDSA", "Ed25519", "Ed448"),
}
# RFC 9864 names EdDSA by its curve, which PyJWT may not know yet.
for _name in {*ALGORITHMS["OKP"]} - {*get_default_algorithms()}:
    jwt.register_algorithm(_name, OKPAlgorithm())
# SPIFFE has its own word for a key that signs tokens.
_SIGNING_USES = ("sig", "jwt-svid")
MAX_KEYS = 100
MAX_DOCUMENT_BYTES = 1 << 20
FEWEST_RSA_BITS = 2048
FRESH_SECONDS = 300
# Keys serve for this long while their issuer cannot be reached.
STALE_SECONDS = 3600
# Anybody can send an unknown key id, and that must not flood the issuer.
FETCH_PAUSE_SECONDS = 1
REMEMBERED_ISSUERS = 1000


class Key(NamedTuple):
    id: object
    algorithms: tuple[str, ...]
    public: Any

    def fits(self, key_id: object) -> bool:
        return key_id is None or self.id is None or self.id == key_id


def is_for_signatures(key: Mapping[str, Any]) -> bool:
    is_for_encryption = str(key.get("alg")).startswith(("RSA", "ECDH")) or key.get("crv") in (
        "X25519",
        "X448",
    )
    return key.get("use", "sig") in _SIGNING_USES and not is_for_encryption


def usable_keys(key_set: Any) -> list[Key]:
    """Picks the keys of a JWK set that are public, asymmetric and for signatures."""
    listed, found = key_set.get("keys") if isinstance(key_set, dict) else None, []
    for each in listed[:MAX_KEYS] if isinstance(listed, list) else ():
        with suppress(jwt.PyJWTError, AttributeError, LookupError, TypeError, ValueError):
            known = ALGORITHMS[each["kty"]]
            allowed = tuple(name for name in known if each.get("alg", name) == name)
            if allowed and is_for_signatures(each) and "d" not in each:
                is_edwards = each["kty"] == "OKP"
                allowed, public = (
                    known if is_edwards else allowed,
                    jwt.PyJWK(each, "EdDSA" if is_edwards else None).key,
                )
                if each["kty"] != "RSA" or public.key_size >= FEWEST_RSA_BITS:
                    found.append(Key(each.get("kid"), allowed, public))
    return found


def checked_url(text: str, pointer: str = "/issuer") -> httpx.URL:
    """Requires HTTPS or loopback, since over plain HTTP anyone on the way could put in their own keys."""
    with suppress(InvalidInput, ValueError):
        url = addresses.parse_url(text, ["https", "http"])
        if not url.userinfo and (
            url.scheme == "https" or url.host == "localhost" or ip_address(url.host).is_loopback
        ):
            return url
    raise InvalidInput("Invalid issuer: keys are fetched only over HTTPS, or from loopback", pointer=pointer)


class _Fetched(NamedTuple):
    keys: list[Key] = []  # noqa: RUF012
    at: float = -STALE_SECONDS
    tried_at: float = -STALE_SECONDS
    failure: str | None = None


class Discovery:
    """A cache of issuers' keys, which it fetches by OIDC discovery."""

    def __init__(self, allowed: addresses.Networks) -> None:
        self._allowed, self._locks = allowed, KeyedLocks()
        self._known: LRUCache[str, _Fetched] = LRUCache(REMEMBERED_ISSUERS)
        self._tls: ssl.SSLContext | None = None

    async def keys(self, issuer: str, key_id: object) -> list[Key]:
        asked_at, known = time.monotonic(), self._known.get(issuer, _Fetched())
        has_key = any(key_id in (None, key.id) for key in known.keys)
        is_being_renewed = issuer in self._locks and asked_at < known.at + STALE_SECONDS
        if not has_key or (asked_at > known.at + FRESH_SECONDS and not is_being_renewed):
            async with self._locks.hold(issuer):
                if (known := self._known.get(issuer, _Fetched())).tried_at < asked_at:
                    await asyncio.sleep(known.tried_at + FETCH_PAUSE_SECONDS - time.monotonic())
                    known = self._known[issuer] = await self._renewed(issuer, known)
        if known.failure and not (has_key and asked_at < known.at + STALE_SECONDS):
            raise Unavailable(f"the issuer's keys cannot be fetched: {known.failure}")
        return known.keys

    async def _renewed(self, issuer: str, known: _Fetched) -> _Fetched:
        now = time.monotonic()
        try:
            described = await self._document(f"{issuer.rstrip('/')}/.well-known/openid-configuration")
            if described.get("issuer") != issuer or not isinstance(described.get("jwks_uri"), str):
                raise Unavailable("its discovery document names another issuer, or no jwks_uri")
            return _Fetched(
                await in_thread(usable_keys, await self._document(described["jwks_uri"])), now, now
            )
        except Refusal as refusal:
            return known._replace(tried_at=now, failure=str(refusal))

    async def _document(self, url: str) -> dict[str, Any]:
        self._tls = self._tls or await in_thread(ssl.create_default_context)
        async with RemoteUrl(str(checked_url(url)), self._allowed, self._tls) as remote:
            body = await remote.get(MAX_DOCUMENT_BYTES)
        with suppress(ValueError, RecursionError):
            if isinstance(document := json.loads(body), dict):
                return document
        raise Unavailable("its reply is not a JSON object")
