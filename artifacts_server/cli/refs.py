from functools import partial
from typing import TYPE_CHECKING, Any

import click

from artifacts_server.cli.connection import collect, with_client
from artifacts_server.cli.output import json_option, show_many, show_one
from artifacts_server.cli.repos import repo_argument

if TYPE_CHECKING:
    from artifacts_server.client import Client

expected_option = click.option("--expected", metavar="ID", help="Only if the ref is at this commit.")


@click.group()
def ref() -> None:
    """Branches and tags. A NAME is a branch, unless it starts with refs/, as refs/tags/v1 does."""


@ref.command("list")
@repo_argument
@click.option("--prefix", help="Such as refs/tags/.")
@json_option
@with_client
def list_refs(client: "Client", as_json: bool, **filters: Any) -> None:
    """List refs by name."""
    show_many(
        collect(partial(client.list_refs, **filters), page_size=1000), ["hash", "kind", "name"], as_json
    )


@ref.command("create")
@repo_argument
@click.argument("name")
@click.argument("target", default="HEAD")
@json_option
@with_client
def create_ref(client: "Client", as_json: bool, **fields: Any) -> None:
    """Create a ref, by default at the newest commit of the default branch."""
    show_one(client.create_ref(**fields), as_json)


@ref.command("move")
@repo_argument
@click.argument("name")
@click.argument("target")
@expected_option
@json_option
@with_client
def move_ref(client: "Client", as_json: bool, **fields: Any) -> None:
    """Point a ref elsewhere. With the old value from `artifacts event list`, this undoes a force-push."""
    show_one(client.move_ref(**fields), as_json)


@ref.command("delete")
@repo_argument
@click.argument("name")
@expected_option
@json_option
@with_client
def delete_ref(client: "Client", as_json: bool, **fields: Any) -> None:
    """Delete a ref, and print what it was."""
    show_one(client.delete_ref(**fields), as_json)
