"""Minting, listing and revoking tokens."""

from typing import NamedTuple

from artifacts_server.clock import now_ms
from artifacts_server.errors import Forbidden, NotFound
from artifacts_server.repos import credentials, events, names
from artifacts_server.repos.grants import Grant
from artifacts_server.storage.catalog import namespaces, repos, tokens
from artifacts_server.storage.catalog.repos import Selection
from artifacts_server.storage.catalog.tokens import Token
from artifacts_server.storage.catalog.transaction import Transaction
from artifacts_server.wire.base import Page, iso, moment
from artifacts_server.wire.tokens import CreateToken, ListTokens


class Minted(NamedTuple):
    token: Token
    plaintext: str


def mint(tx: Transaction, minter: Grant, namespace: str, request: CreateToken) -> Minted:
    pattern = names.check_pattern(request.repo)
    repo = repos.by_name(tx, namespace, pattern)
    minter.require("admin", namespace, pattern, repo)
    if not (repo or request.create or pattern.endswith("*")):
        raise NotFound("Repository not found")
    for scope in request.examples:
        minter.require_examples(namespace, scope)
    now = now_ms()
    wanted_expiry = (now // 1000 + request.ttl) * 1000
    key = credentials.current_key(tx)
    known = namespaces.get(tx, namespace)
    token = Token(
        id=names.new_id(),
        namespace=known.name if known else namespace,
        pattern=repo.name if repo else pattern,
        repo_id=repo.id if repo else None,
        scope=request.scope,
        examples=list(dict.fromkeys(request.examples)),
        created_at=now,
        expires_at=min(wanted_expiry, minter.expires_at or wanted_expiry),
        revoked_at=None,
        minted_by=minter.token_id,
        key_id=key.id,
        digest=b"",
    )
    secret = credentials.sign(token, key)
    tokens.add(tx, token._replace(digest=credentials.digest(secret)))
    expiry = iso(moment(token.expires_at))
    events.record_token(tx, minter, token, "token.created", scope=token.scope, expiresAt=expiry)
    return Minted(token, f"{secret}?expires={token.expires_at // 1000}")


def listed(tx: Transaction, selection: Selection, query: ListTokens) -> Page[Token]:
    offset = (query.page - 1) * query.per_page
    items, total = tokens.page(tx, selection, query.state, now_ms(), offset, query.per_page)
    return Page(items, query.per_page, page=query.page, total=total)


def revoke(tx: Transaction, grant: Grant, namespace: str, token_id: str) -> None:
    grant.require_namespace(namespace)
    if token_id != grant.token_id:  # Any token may end itself.
        grant.require_scope("admin")
    token = tokens.get(tx, token_id) if names.is_id(token_id) else None
    if not token or token.namespace.lower() != namespace.lower() or token.revoked_at is not None:
        raise NotFound("Token not found")
    if not grant.covers(namespace, token.pattern, token.repo_id):
        raise Forbidden("Insufficient permissions: that token covers repos that this one does not")
    tokens.revoke(tx, token.id, now_ms())
    events.record_token(tx, grant, token, "token.revoked")
