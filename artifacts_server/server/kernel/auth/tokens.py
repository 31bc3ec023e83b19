"""Minting, listing and revoking tokens."""

import secrets
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from artifacts_server.common.clock import now_ms
from artifacts_server.errors import Forbidden, InvalidInput, NotFound
from artifacts_server.server.kernel import names, recording
from artifacts_server.server.kernel.auth import credentials
from artifacts_server.server.kernel.auth.credentials import reading, writing
from artifacts_server.server.kernel.auth.grants import Grant
from artifacts_server.server.kernel.catalog import events, namespaces, repos, tokens
from artifacts_server.server.kernel.catalog.keys import SigningKey
from artifacts_server.server.kernel.catalog.repos import Repo, Selection
from artifacts_server.server.kernel.catalog.tokens import Limit, Token
from artifacts_server.server.kernel.catalog.transaction import Transaction
from artifacts_server.wire import name_rules
from artifacts_server.wire.base import Page
from artifacts_server.wire.tokens import CreateToken, ListTokens

MAX_NESTED_LIMITS = 16


class Minted(NamedTuple):
    token: Token
    plaintext: str


class Draft(NamedTuple):
    """The random parts of a token."""

    id: str
    nonce: str

    @classmethod
    def new(cls) -> "Draft":
        return cls(names.new_id(), secrets.token_urlsafe(16))


def narrowed(inherited: tuple[Limit, ...], own: Limit) -> tuple[Limit, ...]:
    """Adds a token's own limit, if it sets any, to those that it inherits."""
    if (own.writes_per_minute, own.max_repos) == (None, None):
        return inherited
    if len(inherited) == MAX_NESTED_LIMITS:
        raise InvalidInput(f"at most {MAX_NESTED_LIMITS} tokens in one line of minters may set limits")
    return (*inherited, own)


def signed(
    minter: Grant,
    key: SigningKey,
    namespace: str,
    repo: Repo | None,
    request: CreateToken,
    draft: Draft | None = None,
) -> Minted:
    """Builds and signs a token, which works once its row is stored."""
    now, draft = now_ms(), draft or Draft.new()
    wanted_expiry = (now // 1000 + request.ttl) * 1000
    # With no list, a token for `*` would have every example scope, and so more than its minter.
    inherited = (minter.example_scopes or ()) if request.repo == "*" else ()
    token = Token(
        id=draft.id,
        namespace=namespace,
        pattern=repo.name if repo else request.repo,
        repo_id=repo.id if repo else None,
        scope=request.scope,
        examples=list(dict.fromkeys(request.examples or inherited)),
        created_at=now,
        expires_at=min(wanted_expiry, minter.expires_at or wanted_expiry),
        revoked_at=None,
        minted_by=minter.token_id,
        key_id=key.id,
        digest=b"",
        label=request.label,
        limits=narrowed(minter.limits, Limit(draft.id, request.writes_per_minute, request.max_repos)),
        refs=minter.refs_for(request.refs),
    )
    return with_secret(token, key, draft)


def with_secret(token: Token, key: SigningKey, draft: Draft) -> Minted:
    secret = credentials.sign(token, key, draft.nonce)
    return Minted(
        token._replace(digest=credentials.digest(secret)), f"{secret}?expires={token.expires_at // 1000}"
    )


def mint_within(
    tx: Transaction,
    minter: Grant,
    key: SigningKey,
    namespace: str,
    request: CreateToken,
    draft: Draft | None = None,
) -> Minted:
    """Mints and stores a token, inside the caller's transaction."""
    pattern = name_rules.check_pattern(request.repo)
    repo = repos.by_name(tx, namespace, pattern)
    if request.create and not repo:  # A repo that is created at this moment must not miss the token.
        tx.lock(repos.name_key(namespace, pattern))
    minter.require("admin", namespace, pattern, repo)
    if not (repo or request.create or pattern.endswith("*")):
        raise NotFound("Repository not found")
    for scope in request.examples:
        minter.require_examples(namespace, scope)
    known = namespaces.get(tx, namespace)
    minted = signed(minter, key, known.name if known else namespace, repo, request, draft)
    tokens.add(tx, [minted.token])
    events.add(tx, [recording.token_created(minter, minted.token)])
    return minted


mint = writing(mint_within, is_frequent=True)


def lowest(limits: Sequence[Limit]) -> dict[str, Any]:
    """Finds the strictest value of each kind of limit."""
    given = {name: {getattr(each, name) for each in limits} - {None} for name in Limit._fields[1:]}
    return {name: min(values, default=None) for name, values in given.items()}


def shortfalls(token: Token, request: CreateToken) -> Iterator[str]:
    """Yields a warning for each way in which a new token is less than was asked for."""
    if (
        token.expires_at < (token.created_at // 1000 + request.ttl) * 1000
        and "ttl" in request.model_fields_set
    ):
        yield "The token expires sooner than was asked: it cannot outlast the token that minted it"
    for name, least in lowest(token.limits).items():
        if (getattr(request, name) or 0) > (least or 0):
            yield f"The token's `{name}` is {least:,}: it cannot exceed the token that minted it"
    if token.refs is not None and request.refs is None:
        yield "The token may write only the refs that its minter may"


@reading
def waiting_namespaces(tx: Transaction, grant: Grant, limit: int) -> list[str]:
    """Lists the namespaces that have a token, and no repo yet."""
    grant.require_admin_token()
    return tokens.namespaces_without_row(tx, now_ms(), limit)


@reading
def list_tokens(tx: Transaction, selection: Selection, query: ListTokens, search: str = "") -> Page[Token]:
    offset = (query.page - 1) * query.per_page
    items, total = tokens.page(tx, selection, query.state, now_ms(), offset, query.per_page, search)
    return Page(items, query.per_page, page=query.page, total=total)


def _manageable_token(tx: Transaction, grant: Grant, namespace: str, token_id: str) -> Token:
    grant.require_namespace(namespace)
    if token_id != grant.token_id:  # Any token may end itself.
        grant.require_scope("admin")
    token = tokens.get(tx, token_id) if names.is_id(token_id) else None
    if not token or token.namespace.lower() != namespace.lower():
        raise NotFound("Token not found")
    if not grant.covers(namespace, token.pattern, token.repo_id):
        raise Forbidden("Insufficient permissions: that token covers repos that this one does not")
    return token


read = reading(_manageable_token)


def revoke_one(tx: Transaction, grant: Grant, namespace: str, token_id: str, descendants: bool) -> Token:
    """Revokes one token, and returns it as it was. With `descendants`, it may be revoked already."""
    token = _manageable_token(tx, grant, namespace, token_id)
    if token.revoked_at and not descendants:
        raise NotFound("Token not found")
    if not token.revoked_at:
        end(tx, grant, token)
    return token


@writing
def revoke(tx: Transaction, grant: Grant, namespace: str, token_id: str) -> Token:
    return revoke_one(tx, grant, namespace, token_id, descendants=False)


def end_offspring_of(tx: Transaction, actor: Grant, namespace: str, issuer_id: str) -> None:
    """Revokes the active tokens that descend from an issuer."""
    for token in tokens.descendants(tx, namespace, issuer_id):
        if token.state(now_ms()) == "active":
            end(tx, actor, token)


def end(tx: Transaction, actor: Grant, token: Token) -> None:
    tokens.revoke(tx, token.id, now_ms())
    events.add(tx, [recording.about_token(actor, token, "token.revoked")])
