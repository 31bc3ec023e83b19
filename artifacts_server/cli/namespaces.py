from typing import TYPE_CHECKING, Any

import click

from artifacts_server.cli.connection import collect, with_client
from artifacts_server.cli.output import json_option, show_many, show_one

if TYPE_CHECKING:
    from artifacts_server.client import Client


@click.group()
def namespace() -> None:
    """Groups of repos. A repo's namespace is created with it when needed."""


@namespace.command("create")
@click.argument("namespace")
@click.option("--jurisdiction", help="unrestricted, us, eu or fedramp. Only a label.")
@json_option
@with_client
def create_namespace(client: "Client", as_json: bool, **fields: Any) -> None:
    """Create a namespace."""
    show_one(client.create_namespace(**fields), as_json)


@namespace.command("list")
@json_option
@with_client
def list_namespaces(client: "Client", as_json: bool) -> None:
    """List namespaces."""
    show_many(collect(client.list_namespaces), ["namespace", "repo_count", "created_at"], as_json)


@namespace.command("get")
@click.argument("namespace")
@json_option
@with_client
def get_namespace(client: "Client", namespace: str, as_json: bool) -> None:
    """Show a namespace."""
    show_one(client.get_namespace(namespace), as_json)


@namespace.command("delete")
@click.argument("namespace")
@json_option
@with_client
def delete_namespace(client: "Client", namespace: str, as_json: bool) -> None:
    """Delete an empty namespace, and end its tokens."""
    client.delete_namespace(namespace)
    show_one({"deleted": namespace}, as_json)
