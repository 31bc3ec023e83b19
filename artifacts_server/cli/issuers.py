import json
from collections.abc import Sequence
from typing import IO, TYPE_CHECKING, Any

import click

from artifacts_server.cli.connection import with_client
from artifacts_server.cli.output import json_option, show_many, show_one
from artifacts_server.cli.tokens import duration, limit_options

if TYPE_CHECKING:
    from artifacts_server.client import Client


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
