from functools import partial
from typing import TYPE_CHECKING, Any

import click

from artifacts_server.cli.connection import collect, confirm, with_client, yes_option
from artifacts_server.cli.output import json_option, show_many, show_one

if TYPE_CHECKING:
    from artifacts_server.client import Client

repo_argument = click.argument("repo", metavar="NAMESPACE/REPO")


@click.group()
def repo() -> None:
    """Git repos."""


@repo.command("create")
@repo_argument
@click.option("--description")
@click.option("--default-branch", help="[default: main]")
@click.option("--read-only", is_flag=True, help="Refuse every write.")
@json_option
@with_client
def create_repo(client: "Client", as_json: bool, **fields: Any) -> None:
    """Create a repo. Prints its clone URL, and a write token that lasts a day."""
    show_one(client.create_repo(**fields), as_json)


@repo.command("list")
@click.argument("namespace")
@click.option("--search", help="Only names that contain this.")
@click.option("--sort", type=click.Choice(["created_at", "updated_at", "last_push_at", "name"]))
@click.option("--direction", type=click.Choice(["asc", "desc"]))
@click.option("--limit", type=click.IntRange(min=1), help="[default: all]")
@json_option
@with_client
def list_repos(client: "Client", limit: int | None, as_json: bool, **filters: Any) -> None:
    """List a namespace's repos, newest first."""
    found = collect(partial(client.list_repos, **filters), limit)
    show_many(found, ["name", "default_branch", "last_push_at", "description"], as_json)


@repo.command("get")
@repo_argument
@json_option
@with_client
def get_repo(client: "Client", repo: str, as_json: bool) -> None:
    """Show a repo."""
    show_one(client.get_repo(repo), as_json)


@repo.command("delete")
@repo_argument
@yes_option
@json_option
@with_client
def delete_repo(client: "Client", repo: str, yes: bool, as_json: bool) -> None:
    """Delete a repo for good, and end its tokens."""
    confirm(f"Delete {repo} and all its history?", yes)
    client.delete_repo(repo)
    show_one({"deleted": repo}, as_json)
