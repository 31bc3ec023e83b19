"""The commands of upstreams and syncs."""

from typing import TYPE_CHECKING, Any

import click

from artifacts_server.cli.connection import read_secret, with_client
from artifacts_server.cli.output import json_option, show_many, show_one
from artifacts_server.cli.repos import repo_argument
from artifacts_server.cli.tokens import duration, refs_option

if TYPE_CHECKING:
    from artifacts_server.client import Client

_DIRECTIONS = click.Choice(["pull", "push"])


@click.group()
def upstream() -> None:
    """The remote that a repo pulls from or pushes to."""


@upstream.command("set")
@repo_argument
@click.argument("remote", metavar="URL")
@click.option("--username")
@click.option(
    "--password-stdin", is_flag=True, help="Read the remote's password or token from standard input."
)
@refs_option("Only this ref, and not every branch and tag.")
@click.option("--direction", type=_DIRECTIONS, help="[default: pull]")
@click.option("--every", type=duration, metavar="DURATION", help="Sync this often. [default: only on demand]")
@json_option
@with_client
def set_upstream(client: "Client", remote: str, password_stdin: bool, as_json: bool, **fields: Any) -> None:
    """Set a repo's upstream, in place of any earlier one."""
    password = read_secret("Password") if password_stdin else None
    show_one(client.set_upstream(url=remote, password=password, **fields), as_json)


@upstream.command("get")
@repo_argument
@json_option
@with_client
def get_upstream(client: "Client", repo: str, as_json: bool) -> None:
    """Show a repo's upstream and its last sync."""
    show_one(client.get_upstream(repo), as_json)


@upstream.command("delete")
@repo_argument
@json_option
@with_client
def delete_upstream(client: "Client", repo: str, as_json: bool) -> None:
    """Forget a repo's upstream and its credentials."""
    client.delete_upstream(repo)
    show_one({"deleted": f"the upstream of {repo}"}, as_json)


@click.command("sync")
@repo_argument
@click.option("--direction", type=_DIRECTIONS, help="[default: the upstream's]")
@refs_option("This ref, in place of the upstream's.")
@click.option(
    "--fetch-diverged", is_flag=True, help="A pull also stores the commits of diverged refs, to be merged."
)
@json_option
@with_client
def sync(client: "Client", as_json: bool, **fields: Any) -> None:
    """Sync with the upstream now. It never forces, and fails if a ref has diverged or is refused."""
    done = client.sync(**fields)
    if as_json:
        show_one(done, as_json)
    else:
        show_many(done.refs, ["ref", "status", "upstream", "reason"], as_json)
    if stuck := sum(each.status in ("diverged", "refused") for each in done.refs):
        raise click.ClickException(f"refs that were not synced: {stuck:,}")
