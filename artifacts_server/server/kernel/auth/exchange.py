"""Exchanging a workload's OIDC token for a short-lived one of ours."""

from collections.abc import Sequence
from typing import Any

import jwt

from artifacts_server.common.clock import now_ms
from artifacts_server.errors import CredentialInvalid, Forbidden, Refusal
from artifacts_server.server.kernel.auth import claims, issuer_keys
from artifacts_server.server.kernel.auth import tokens as minting
from artifacts_server.server.kernel.auth.credentials import SigningKeys
from artifacts_server.server.kernel.auth.grants import ADMIN, Grant
from artifacts_server.server.kernel.auth.issuer_keys import Discovery, Key
from artifacts_server.server.kernel.auth.issuers import limit_of, terms_of
from artifacts_server.server.kernel.auth.tokens import Minted
from artifacts_server.server.kernel.catalog import issuers, repos, tokens
from artifacts_server.server.kernel.catalog.database import Catalog
from artifacts_server.server.kernel.catalog.issuers import Issuer
from artifacts_server.server.kernel.catalog.keys import SigningKey
from artifacts_server.server.kernel.catalog.transaction import Transaction
from artifacts_server.server.kernel.outbound.addresses import Networks
from artifacts_server.wire import name_rules
from artifacts_server.wire.tokens import MAX_LABEL, CreateIssuer, CreateToken, ExchangeToken

CLOCK_SKEW_SECONDS = 10


class Exchange:
    def __init__(self, catalog: Catalog, keys: SigningKeys, allowed: Networks) -> None:
        self._catalog, self._keys, self._discovery = catalog, keys, Discovery(allowed)

    async def exchange(self, namespace: str, request: ExchangeToken) -> Minted:
        """Mints a token under the oldest issuer that accepts the OIDC token and allows what is asked."""
        encoded = request.token.strip()
        try:
            stated = jwt.decode_complete(encoded, options={"verify_signature": False})
        except (jwt.PyJWTError, RecursionError, UnicodeError):
            raise _invalid("it is not a JWT") from None

        def candidates(tx: Transaction) -> list[tuple[Issuer, CreateIssuer]]:
            listed = ((each, terms_of(each)) for each in issuers.of_namespace(tx, namespace))
            return [(each, terms) for each, terms in listed if terms.issuer == stated["payload"].get("iss")]

        refusal: Refusal = _invalid("the namespace does not trust its issuer")
        for issuer, terms in await self._catalog.read(candidates):
            try:
                return await self._exchange_under(
                    issuer, terms, encoded, stated["header"].get("kid"), request
                )
            except (CredentialInvalid, Forbidden) as failure:
                refusal = refusal if isinstance(refusal, Forbidden) else failure
        raise refusal

    async def _exchange_under(
        self, issuer: Issuer, terms: CreateIssuer, encoded: str, key_id: object, request: ExchangeToken
    ) -> Minted:
        fetched = None if terms.keys else await self._discovery.keys(terms.issuer, key_id)
        proven = await self._catalog.threads.run(
            lambda: _verified(encoded, key_id, terms, fetched or issuer_keys.usable_keys(terms.keys))
        )
        picked, key = claims.picked_repo(terms, proven), await self._keys.current()
        label = "".join(filter(str.isprintable, str(proven.get("sub", ""))))[:MAX_LABEL]
        return await self._catalog.write_frequent(
            lambda tx: _mint(tx, issuer, terms, key, picked, label, request)
        )


def _invalid(cause: str) -> CredentialInvalid:
    return CredentialInvalid(f"Invalid OIDC token: {cause}")


def _verified(encoded: str, key_id: object, terms: CreateIssuer, keys: Sequence[Key]) -> dict[str, Any]:
    cause = "none of the issuer's keys has its key id"
    for key in (each for each in keys if each.fits(key_id)):
        try:
            return jwt.decode(
                encoded,
                key.public,
                key.algorithms,
                audience=terms.audience,
                issuer=terms.issuer,
                leeway=CLOCK_SKEW_SECONDS,
                options={"require": ["exp", "iss", "aud"]},
            )
        except (jwt.InvalidSignatureError, jwt.InvalidAlgorithmError, jwt.InvalidKeyError) as failure:
            cause = str(failure)
        except (jwt.PyJWTError, OverflowError, TypeError) as failure:
            raise _invalid(str(failure)) from None
    raise _invalid(cause)


def _mint(
    tx: Transaction,
    issuer: Issuer,
    terms: CreateIssuer,
    key: SigningKey,
    picked: str,
    label: str,
    request: ExchangeToken,
) -> Minted:
    namespace, maker = issuer.namespace, tokens.get(tx, issuer.created_by)
    if issuer not in issuers.of_namespace(tx, namespace):
        raise _invalid("the namespace does not trust its issuer")
    if issuer.created_by != ADMIN.token_id and not (maker and maker.state(now_ms()) == "active"):
        raise Forbidden("Insufficient permissions: the token that added the issuer has ended")
    pattern = name_rules.check_pattern(picked if request.repo is None else request.repo)
    scope = request.scope or terms.scope
    most = Grant(issuer.id, namespace, picked, None, terms.scope, terms.examples, None)
    most.require(scope, namespace, pattern, repos.by_name(tx, namespace, pattern))
    grant = Grant.from_token(maker) if maker else ADMIN
    minter = grant._replace(
        token_id=issuer.id, limits=minting.narrowed(grant.limits, limit_of(issuer.id, terms))
    )
    ttl = min(request.ttl or terms.ttl, terms.ttl)
    wanted = CreateToken(
        repo=pattern,
        scope=scope,
        ttl=ttl,
        examples=terms.examples,
        create=True,
        label=label or None,
        refs=terms.refs,
    )
    return minting.mint_within(tx, minter, key, namespace, wanted)
