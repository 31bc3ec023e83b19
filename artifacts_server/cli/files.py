"""The commands that read files and change refs."""

import sys
from functools import partial
from typing import TYPE_CHECKING, Any

import click

from artifacts_server.cli.connection import collect, with_client
from artifacts_server.cli.output import json_option, printable, show_bytes, show_many, show_one
from artifacts_server.cli.repos import repo_argument

if TYPE_CHECKING:
    from artifacts_server.client import Client

ref_option = click.option("--ref", default="HEAD", show_default=True, help="A branch, a tag or a commit id.")
expected_option = click.option("--expected", metavar="ID", help="Only if the ref is at this commit.")


@click.group()
def file() -> None:
    """Reading files without a clone. `artifacts commit create` writes them."""


@file.command("list")
@repo_argument
@click.argument("path", required=False)
@ref_option
@click.option("--recursive", "-r", is_flag=True)
@json_option
@with_client
def list_files(client: "Client", as_json: bool, **fields: Any) -> None:
    """List a folder."""
    listing = client.list_tree(**fields)
    entries = listing.entries
    while listing.cursor:
        listing = client.list_tree(**fields, cursor=listing.cursor)
        entries += listing.entries
    show_many(entries, ["type", "size", "hash", "path"], as_json)


@file.command("get")
@repo_argument
@click.argument("path")
@ref_option
@click.option("--offset", type=click.IntRange(min=0), default=0, help="Skip so many bytes.")
@click.option("--length", type=click.IntRange(min=1), help="At most so many bytes.")
@click.option("--lfs", is_flag=True, help="For an LFS pointer, print the file that it points at.")
@with_client
def get_file(client: "Client", **fields: Any) -> None:
    """Print a file."""
    if sys.stdout.isatty():
        show_bytes(client.read_file(**fields))
    else:
        client.download_file(file=sys.stdout.buffer, **fields)


@file.command("grep")
@repo_argument
@click.argument("pattern")
@click.argument("path", required=False)
@ref_option
@click.option("--include", metavar="GLOB", help="Only files named like this, such as '*.py'.")
@click.option("--fixed", "-F", is_flag=True, help="PATTERN is plain text.")
@click.option("--ignore-case", "-i", is_flag=True)
@click.option("--limit", "-n", type=int, help="[default: 100]")
@json_option
@with_client
def grep_files(client: "Client", as_json: bool, **fields: Any) -> None:
    """Find the lines that match a Perl-style regular expression."""
    found = client.grep(**fields)
    if as_json:
        show_one(found, as_json)
        return
    for match in found.matches:
        click.echo(printable(f"{match.path}:{match.line}:{match.text}"))
    if found.truncated:
        click.echo("There are more: raise --limit.", err=True)


@file.command()
@repo_argument
@click.argument("path")
@ref_option
@json_option
@with_client
def blame(client: "Client", as_json: bool, **fields: Any) -> None:
    """Say which commit, and which run, wrote each range of a file's lines."""
    show_many(client.blame(**fields), ["start", "end", "hash", "run"], as_json)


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
