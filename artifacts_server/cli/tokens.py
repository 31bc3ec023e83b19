"""The commands of tokens, signing keys and issuers."""

import json
import re
from collections.abc import Callable, Sequence
from itertools import count
from typing import IO, TYPE_CHECKING, Any

import click

from artifacts_server.cli.connection import place_argument, read_secret, url_option, with_client
from artifacts_server.cli.output import json_option, show_many, show_one
from artifacts_server.common.clock import now_ms

if TYPE_CHECKING:
    from artifacts_server.client import Client

_UNIT_SECONDS = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}


def duration(text: str) -> int:
    """Parses a duration such as 15m into seconds."""
    match = re.fullmatch(r"(\d{1,12})([smhdw]?)", text.strip().lower())
    if not match:
        raise ValueError(f"'{text}' is not a duration such as 90s, 15m, 1h or 30d")
    return int(match[1]) * _UNIT_SECONDS[match[2]]


def refs_option(help: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    return click.option(
        "--ref",
        "refs",
        multiple=True,
        metavar="REF",
        callback=lambda _context, _option, given: given or None,
        help=f"{help} It may end in '*'. Repeatable.",
    )


def limit_options(command: Callable[..., None]) -> Callable[..., None]:
    rate = click.option("--writes-per-minute", type=int, metavar="N", help="A batch counts as its runs.")
    repos = click.option("--max-repos", type=int, metavar="N", help="How many it may have made at a time.")
    return refs_option("It may write only this ref.")(rate(repos(command)))


def _claims(token: str) -> dict[str, Any]:
    """Reads a token's claims without verifying them, which only the server can do."""
    import jwt

    from artifacts_server.wire.base import from_epoch_ms, iso
    from artifacts_server.wire.tokens import TOKEN_PREFIX, without_expiry

    encoded = without_expiry(token).removeprefix(TOKEN_PREFIX)
    try:
        claims = jwt.decode(encoded, options={"verify_signature": False})
        return {
            "id": claims["jti"],
            "namespace": claims["ns"],
            "repo": claims["repo"],
            "scope": claims["scope"],
            "examples": claims["examples"],
            "expires_at": iso(from_epoch_ms(claims["exp"] * 1000)),
            "key_id": jwt.get_unverified_header(encoded)["kid"],
            "state": "expired" if claims["exp"] * 1000 <= now_ms() else None,
        }
    except (jwt.PyJWTError, LookupError, TypeError, ValueError, OverflowError):
        raise click.ClickException(
            f"that is not a minted token, which looks like {TOKEN_PREFIX}<JWT>"
        ) from None


@click.group()
def token() -> None:
    """Scoped, expiring tokens."""


@token.command("create")
@click.argument("repo", metavar="NAMESPACE/REPO")
@click.option("--scope", type=click.Choice(["read", "append", "write", "admin"]), help="[default: write]")
@click.option("--ttl", type=duration, metavar="DURATION", help="From 1m to 365d. [default: 1d]")
@click.option(
    "--examples", multiple=True, metavar="SCOPE", help="An example scope that it may use. Repeatable."
)
@click.option("--create", is_flag=True, help="The repo need not exist: the token's first write creates it.")
@click.option("--label", help="A note on what it is for.")
@limit_options
@json_option
@with_client
def create_token(client: "Client", as_json: bool, **fields: Any) -> None:
    """Mint a token and print it, once. REPO may be a pattern: '*' or 'agent-*'."""
    minted = client.create_token(**fields)
    if as_json:
        show_one(minted, as_json)
    else:
        click.echo(minted.plaintext)


@token.command("exchange")
@click.argument("namespace")
@click.option("--repo", help="Fewer repos than the issuer allows.")
@click.option(
    "--scope", type=click.Choice(["read", "append", "write", "admin"]), help="[default: the issuer's]"
)
@click.option("--ttl", type=duration, metavar="DURATION", help="[default: the issuer's]")
@json_option
@with_client
def exchange_token(client: "Client", namespace: str, as_json: bool, **fields: Any) -> None:
    """Read a workload's OIDC token from standard input, and print a short-lived one of this server."""
    minted = client.exchange_token(namespace, read_secret("OIDC token"), **fields)
    if as_json:
        show_one(minted, as_json)
    else:
        click.echo(minted.plaintext)


@token.command("list")
@place_argument
@click.option("--state", type=click.Choice(["active", "expired", "revoked", "all"]), help="[default: active]")
@json_option
@with_client
def list_tokens(client: "Client", place: str, state: Any, as_json: bool) -> None:
    """List tokens, without their secrets."""
    found = []
    for number in count(1):
        page = client.list_tokens(place, state=state, page=number, per_page=100)
        found += page.items
        if len(page.items) < page.per_page:
            break
    show_many(found, ["id", "repo", "scope", "state", "expires_at", "examples", "refs", "label"], as_json)


@token.command("revoke")
@place_argument
@click.argument("token_id", metavar="ID")
@click.option("--descendants", is_flag=True, help="Also every token that comes from it, and their webhooks.")
@json_option
@with_client
def revoke_token(client: "Client", place: str, token_id: str, descendants: bool, as_json: bool) -> None:
    """End a token at once. With '-' as the ID, the token itself is read from standard input."""
    if token_id == "-" or token_id.startswith("art_"):
        token_id = _claims(_read_token(token_id))["id"]
    ended = client.revoke_token(place.partition("/")[0], token_id, descendants=descendants)
    show_one({"revoked": token_id} | (ended.model_dump(exclude={"id"}) if descendants else {}), as_json)


@token.command("inspect")
@click.argument("token", default="-")
@url_option
@json_option
def inspect_token(token: str, url: str | None, as_json: bool) -> None:
    """Show what a token allows, and whether the server accepts it. Reads it from standard input."""
    from artifacts_server.client import ApiError, ArtifactsError, Client

    token = _read_token(token)
    fields = _claims(token)
    try:
        with Client(url, token) as client:
            own = client.get_own_token()
        limits = own.model_dump(include={"writes_per_minute", "max_repos", "refs"}, exclude_none=True)
        fields |= {"repo": own.repo, "state": "active", **limits}
    except ArtifactsError as failure:
        refused = isinstance(failure, ApiError) and failure.status == 401
        fields["state"] = fields["state"] or ("revoked" if refused else f"unknown ({failure})")
    show_one(fields, as_json)


def _read_token(argument: str) -> str:
    return read_secret("Token") if argument == "-" else argument


@click.group()
def key() -> None:
    """The keys that sign tokens."""


@key.command("rotate")
@json_option
@with_client
def rotate_key(client: "Client", as_json: bool) -> None:
    """Sign new tokens with a new key. Live tokens stay valid."""
    show_one(client.rotate_key(), as_json)


@key.command("list")
@json_option
@with_client
def list_keys(client: "Client", as_json: bool) -> None:
    """List signing keys, without their secrets."""
    show_many(client.list_keys(), ["id", "created_at", "retired_at"], as_json)


@click.group()
def issuer() -> None:
    """OIDC issuers, whose workloads get tokens with no shared secret."""


@issuer.command("create")
@click.argument("repo", metavar="NAMESPACE/REPO")
@click.option("--issuer", required=True, metavar="URL", help="The tokens' `iss`.")
@click.option("--audience", required=True, help="The tokens' `aud`.")
@click.option(
    "--claim",
    "required",
    required=True,
    multiple=True,
    metavar="NAME=VALUE",
    help="It may end in '*'. Repeatable.",
)
@click.option("--keys", type=click.File("rb"), help="A file with a JWK set. [default: fetched by discovery]")
@click.option("--scope", type=click.Choice(["read", "append", "write", "admin"]), help="[default: append]")
@click.option("--ttl", type=duration, metavar="DURATION", help="From 1m to 12h. [default: 15m]")
@click.option("--examples", multiple=True, metavar="SCOPE", help="An example scope. Repeatable.")
@limit_options
@json_option
@with_client
def create_issuer(
    client: "Client", required: Sequence[str], keys: IO[bytes] | None, as_json: bool, **fields: Any
) -> None:
    """Trust an issuer. In REPO, {NAME} stands for the value of that claim."""
    claims: dict[str, list[str]] = {}
    for name, has_value, value in (each.partition("=") for each in required):
        if not has_value:
            raise click.BadParameter(f"'{name}' is not NAME=VALUE", param_hint="--claim")
        claims.setdefault(name, []).append(value)
    try:
        key_set = dict(json.load(keys)) if keys else None
    except (TypeError, ValueError) as problem:
        raise click.BadParameter(f"it is not a JSON object: {problem}", param_hint="--keys") from None
    created = client.create_issuer(claims=claims, keys=key_set, **fields)
    show_one(created if as_json else created.model_dump(exclude={"keys"}), as_json)


@issuer.command("list")
@click.argument("namespace")
@json_option
@with_client
def list_issuers(client: "Client", namespace: str, as_json: bool) -> None:
    """List a namespace's issuers, in the order in which they are tried."""
    show_many(client.list_issuers(namespace), ["id", "issuer", "audience", "repo", "scope"], as_json)


@issuer.command("delete")
@click.argument("namespace")
@click.argument("issuer_id", metavar="ID")
@json_option
@with_client
def delete_issuer(client: "Client", namespace: str, issuer_id: str, as_json: bool) -> None:
    """Stop trusting an issuer, and end the tokens that it gave out."""
    client.delete_issuer(namespace, issuer_id)
    show_one({"deleted": issuer_id}, as_json)
