"""The OIDC issuers that a namespace trusts. Each mints in the name of the token that added it."""

import json
from typing import Any

from artifacts_server.common.clock import now_ms
from artifacts_server.errors import InvalidInput, NotFound, TooLarge
from artifacts_server.server.kernel import names
from artifacts_server.server.kernel.auth import issuer_keys
from artifacts_server.server.kernel.auth import tokens as minting
from artifacts_server.server.kernel.auth.claims import PLACEHOLDER
from artifacts_server.server.kernel.auth.credentials import reading, writing
from artifacts_server.server.kernel.auth.grants import Grant
from artifacts_server.server.kernel.catalog import issuers, repos
from artifacts_server.server.kernel.catalog.issuers import Issuer
from artifacts_server.server.kernel.catalog.tokens import Limit
from artifacts_server.server.kernel.catalog.transaction import Transaction
from artifacts_server.wire import name_rules
from artifacts_server.wire.tokens import CreateIssuer

MAX_ISSUERS = 100
MAX_TERMS_BYTES = 64 << 10


def terms_of(issuer: Issuer) -> CreateIssuer:
    return CreateIssuer.model_construct(**json.loads(issuer.terms))


def limit_of(issuer_id: str, terms: CreateIssuer) -> Limit:
    """Returns an issuer's limit. All its workloads share it, so that another exchange cannot escape it."""
    return Limit(issuer_id, terms.writes_per_minute, terms.max_repos)


def _reach(tx: Transaction, namespace: str, terms: CreateIssuer) -> tuple[str, str | None]:
    """Returns the pattern of all that an issuer can grant, and the repo's id if that is just one."""
    start, has_claim, _ = terms.repo.partition("{")
    repo = None if has_claim else repos.by_name(tx, namespace, start)
    return f"{start}*" if has_claim else start, repo.id if repo else None


def _must_be_usable(key: Any) -> bool:
    """Says whether a key, if unusable, gets the whole set refused.

    A public key for another purpose is passed over, but a secret one must not be stored.
    """
    return not isinstance(key, dict) or "d" in key or "k" in key or issuer_keys.is_for_signatures(key)


def checked(terms: CreateIssuer) -> str:
    """Validates an issuer's terms, and returns them as the JSON that is stored."""
    name_rules.check_pattern(PLACEHOLDER.sub("x", terms.repo))
    if len(stored := json.dumps(terms.model_dump())) > MAX_TERMS_BYTES:
        raise TooLarge.over("the issuer", MAX_TERMS_BYTES)
    if terms.keys is None:
        issuer_keys.checked_url(terms.issuer)
    elif not (usable := issuer_keys.usable_keys(terms.keys)) or len(usable) < sum(
        map(_must_be_usable, terms.keys["keys"])
    ):
        raise InvalidInput(
            'Invalid keys: give {"keys": [...]} with only public keys, and those for signatures '
            f"RSA of at least {issuer_keys.FEWEST_RSA_BITS:,} bits, EC or Ed25519",
            pointer="/keys",
        )
    return stored


@writing
def add(tx: Transaction, grant: Grant, namespace: str, stored: str) -> Issuer:
    terms = terms_of(issuer := Issuer(names.new_id(), namespace, now_ms(), grant.token_id, stored))
    pattern, repo_id = _reach(tx, namespace, terms)
    grant.require("admin", namespace, pattern, repos.by_id(tx, repo_id) if repo_id else None)
    for scope in terms.examples:
        grant.require_examples(namespace, scope)
    grant.refs_for(terms.refs)
    minting.narrowed(grant.limits, limit_of(issuer.id, terms))
    if len(issuers.of_namespace(tx, namespace)) >= MAX_ISSUERS:
        raise TooLarge(f"the namespace has the limit of {MAX_ISSUERS} issuers")
    issuers.add(tx, issuer)
    return issuer


def _visible(tx: Transaction, grant: Grant, namespace: str) -> list[Issuer]:
    grant.require_namespace(namespace)
    grant.require_scope("admin")
    listed = issuers.of_namespace(tx, namespace)
    return [each for each in listed if grant.covers(namespace, *_reach(tx, namespace, terms_of(each)))]


list_issuers = reading(_visible)


@writing
def delete(tx: Transaction, grant: Grant, namespace: str, issuer_id: str) -> None:
    """Deletes an issuer, and revokes the tokens that came from it."""
    if issuer_id not in (each.id for each in _visible(tx, grant, namespace)):
        raise NotFound("Issuer not found")
    issuers.remove(tx, issuer_id)
    minting.end_offspring_of(tx, grant, namespace, issuer_id)
