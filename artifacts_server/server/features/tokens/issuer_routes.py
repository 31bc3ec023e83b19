"""The routes that manage issuers, and exchange their tokens for this server's."""

from artifacts_server.server.kernel.auth import issuers
from artifacts_server.server.kernel.catalog.issuers import Issuer as IssuerRow
from artifacts_server.server.kernel.web.caller import Call
from artifacts_server.server.kernel.web.endpoint import Api, N
from artifacts_server.wire.base import Deleted, from_epoch_ms
from artifacts_server.wire.tokens import CreateIssuer, ExchangedToken, ExchangeToken, Issuer

api = Api()


def _to_wire(row: IssuerRow) -> Issuer:
    made = {"id": row.id, "created_at": from_epoch_ms(row.created_at), "created_by": row.created_by}
    return Issuer.model_validate(issuers.terms_of(row).model_dump() | made)


@api.route("POST", N + "/issuers", 201)
async def create_issuer(call: Call, body: CreateIssuer) -> Issuer:
    """Trusts an OIDC issuer, and needs `admin`."""
    call.grant.require_scope("admin")
    stored = await call.catalog.threads.run(issuers.checked, body)
    row = await issuers.add(call.catalog, call.grant, call.namespace, stored)
    if call.grant.expires_at:
        call.tell("The issuer works only for as long as the token that added it")
    return _to_wire(row)


@api.route("GET", N + "/issuers")
async def list_issuers(call: Call) -> list[Issuer]:
    """Lists the trusted issuers, and needs `admin`."""
    return [*map(_to_wire, await issuers.list_issuers(call.catalog, call.grant, call.namespace))]


@api.route("DELETE", N + "/issuers/{id}")
async def delete_issuer(call: Call) -> Deleted:
    """Deletes an issuer and ends the tokens that it gave out, and needs `admin`."""
    await issuers.delete(call.catalog, call.grant, call.namespace, issuer_id := call.request.match_info["id"])
    return Deleted(id=issuer_id)


@api.route("POST", N + "/tokens/exchange", 201, public=True)
async def exchange_token(call: Call, body: ExchangeToken) -> ExchangedToken:
    """Exchanges an OIDC token. `repo`, `scope` and `ttl` can ask for less than the issuer allows."""
    token, plaintext = await call.services.exchange.exchange(call.namespace, body)
    if body.ttl and token.expires_at < (token.created_at // 1000 + body.ttl) * 1000:
        call.tell("The token expires sooner than was asked: its issuer allows no longer")
    return ExchangedToken(
        id=token.id,
        plaintext=plaintext,
        scope=token.scope,
        expires_at=from_epoch_ms(token.expires_at),
        repo=token.pattern,
    )
