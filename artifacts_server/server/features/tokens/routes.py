"""The routes of tokens and signing keys."""

from artifacts_server.common.clock import now_ms
from artifacts_server.server.features.tokens import revocation
from artifacts_server.server.kernel.auth import tokens
from artifacts_server.server.kernel.catalog import keys
from artifacts_server.server.kernel.catalog.repos import Selection
from artifacts_server.server.kernel.catalog.tokens import Token
from artifacts_server.server.kernel.git import ref_patterns
from artifacts_server.server.kernel.web.caller import Call
from artifacts_server.server.kernel.web.endpoint import Api, N, R
from artifacts_server.wire.base import Deleted, Page, from_epoch_ms
from artifacts_server.wire.tokens import (
    Caller,
    CreateToken,
    ListTokens,
    NewToken,
    Revoked,
    RevokeToken,
    SigningKey,
    TokenInfo,
)

api = Api()


def _to_wire(token: Token) -> TokenInfo:
    return TokenInfo(
        id=token.id,
        scope=token.scope,
        state=token.state(now_ms()),
        created_at=from_epoch_ms(token.created_at),
        expires_at=from_epoch_ms(token.expires_at),
        repo=token.pattern,
        examples=list(token.examples),
        minted_by=token.minted_by,
        label=token.label,
        refs=_listed(token.refs),
        **tokens.lowest(token.limits),
    )


def _listed(refs: str | None) -> list[str] | None:
    return None if refs is None else ref_patterns.listed(refs)


def _key_to_wire(key: keys.SigningKey) -> SigningKey:
    retired_at = from_epoch_ms(key.retired_at) if key.retired_at else None
    return SigningKey(id=key.id, created_at=from_epoch_ms(key.created_at), retired_at=retired_at)


@api.route("POST", N + "/tokens", 201)
async def create_token(call: Call, body: CreateToken) -> NewToken:
    """Mints a token and gives its `plaintext` once, and needs `admin`."""
    token, plaintext = await tokens.mint(
        call.catalog, call.grant, await call.services.keys.current(), call.namespace, body
    )
    for shortfall in tokens.shortfalls(token, body):
        call.tell(shortfall)
    return NewToken(
        id=token.id, plaintext=plaintext, scope=token.scope, expires_at=from_epoch_ms(token.expires_at)
    )


@api.route("GET", R + "/tokens")
async def list_repo_tokens(call: Call, query: ListTokens) -> Page[TokenInfo]:
    """Lists the tokens for this repo alone, and needs `admin`."""
    repo = await call.address.read(call.catalog, "admin")
    return (await tokens.list_tokens(call.catalog, Selection(repo.namespace, repo_id=repo.id), query)).map(
        _to_wire
    )


@api.route("GET", N + "/tokens")
async def list_tokens(call: Call, query: ListTokens) -> Page[TokenInfo]:
    """Lists tokens, also those for patterns, and needs `admin`."""
    selection = call.grant.selection(call.namespace)
    call.grant.require_scope("admin")
    return (await tokens.list_tokens(call.catalog, selection, query)).map(_to_wire)


@api.route("DELETE", N + "/tokens/{id}")
async def revoke_token(call: Call, query: RevokeToken) -> Revoked | Deleted:
    """Revokes a token, and needs `admin` unless it is the caller's own. A second try gets 404."""
    where = (call.namespace, token_id := call.request.match_info["id"])
    if query.descendants:
        ended = await revocation.revoke_with_descendants(call.catalog, call.grant, *where)
        if ended.upstreams:
            call.tell(f"The upstreams that it set are removed too: {len(ended.upstreams):,}")
        return Revoked(
            id=token_id,
            tokens=[each.id for each in ended.tokens],
            webhooks=[each.id for each in ended.webhooks],
        )
    token = await tokens.revoke(call.catalog, call.grant, *where)
    if token.scope == "admin":
        made = await revocation.offspring(call.catalog, token)
        if (
            (alive := sum(each.state(now_ms()) == "active" for each in made.tokens))
            or made.webhooks
            or made.upstreams
        ):
            synced = f", upstreams: {len(made.upstreams):,}" if made.upstreams else ""
            call.tell(
                f"What that token made still works "
                f"(tokens: {alive:,}, webhooks: {len(made.webhooks)}{synced}). "
                "To end that too, revoke it again with `descendants`"
            )
    return Deleted(id=token_id)


@api.route("GET", "/token")
async def get_own_token(call: Call) -> Caller:
    """Describes the caller's own token."""
    grant = call.grant
    return Caller(
        id=grant.token_id,
        namespace=grant.namespace,
        repo=grant.pattern,
        scope=grant.scope,
        examples=list(grant.examples),
        expires_at=from_epoch_ms(grant.expires_at) if grant.expires_at else None,
        refs=_listed(grant.refs),
        **tokens.lowest(grant.limits),
    )


@api.route("POST", "/keys", 201)
async def rotate_key(call: Call) -> SigningKey:
    """Makes a new key for signing tokens, and needs the admin token."""
    return _key_to_wire(await call.services.keys.rotate(call.grant))


@api.route("GET", "/keys")
async def list_keys(call: Call) -> list[SigningKey]:
    """Lists the signing keys, and needs the admin token."""
    return [_key_to_wire(key) for key in await call.services.keys.newest_first(call.grant)]
