"""The commands of repos."""

import re
from functools import partial
from typing import TYPE_CHECKING, Any

import click

from artifacts_server.cli.connection import collect, confirm, read_secret, with_client, yes_option
from artifacts_server.cli.local_import import import_folder
from artifacts_server.cli.output import json_option, show_many, show_one, whole_or_nothing
from artifacts_server.cli.tokens import duration

if TYPE_CHECKING:
    from artifacts_server.client import Client

repo_argument = click.argument("repo", metavar="NAMESPACE/REPO")
ttl_option = click.option(
    "--ttl", type=duration, metavar="DURATION", help="Delete it after so long, such as 2h."
)


@click.group()
def repo() -> None:
    """Git repos."""


@repo.command("create")
@repo_argument
@click.option("--description")
@click.option("--default-branch", help="[default: main]")
@click.option("--runs-branch", help="Where runs are committed. [default: the default branch]")
@click.option("--read-only", is_flag=True, help="Refuse every write.")
@ttl_option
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


@repo.command("update")
@repo_argument
@click.option("--description", help="'' removes it.")
@click.option("--default-branch")
@click.option("--runs-branch", help="Where runs are committed. '' means the default branch again.")
@click.option("--read-only/--writable", default=None)
@click.option("--ttl", type=duration, metavar="DURATION", help="Delete it so long from now. 0 keeps it.")
@json_option
@with_client
def update_repo(client: "Client", as_json: bool, **fields: Any) -> None:
    """Change a repo's description, default branch, branch for runs, read-only flag or expiry."""
    show_one(client.update_repo(**fields), as_json)


@repo.command("protect")
@repo_argument
@click.argument("refs", metavar="REF...", nargs=-1)
@click.option("--none", is_flag=True, help="Lift all protection.")
@json_option
@with_client
def protect_refs(client: "Client", repo: str, refs: tuple[str, ...], none: bool, as_json: bool) -> None:
    """Set the whole list of refs that only a merge or the admin scope may move. A REF may end in '*'."""
    if bool(refs) == none:
        raise click.UsageError("give either some refs or --none")
    show_one(client.update_repo(repo, protected=refs), as_json)


@repo.command("rename")
@repo_argument
@click.argument("name")
@json_option
@with_client
def rename_repo(client: "Client", repo: str, name: str, as_json: bool) -> None:
    """Rename a repo within its namespace. Its tokens go with it; its old URL ends."""
    show_one(client.update_repo(repo, name=name.removeprefix(repo.partition("/")[0] + "/")), as_json)


@repo.command("fork")
@repo_argument
@click.argument("fork", metavar="[NAMESPACE/]NAME")
@click.option("--description")
@click.option("--all-refs", is_flag=True, help="Not only the default branch.")
@click.option("--read-only", is_flag=True, help="Refuse every write.")
@ttl_option
@json_option
@with_client
def fork_repo(client: "Client", all_refs: bool, as_json: bool, **fields: Any) -> None:
    """Make an independent copy that shares the repo's storage."""
    show_one(client.fork_repo(default_branch_only=not all_refs, **fields), as_json)


@repo.command("shallow-fork")
@click.argument("source", metavar="NAMESPACE/REPO")
@click.argument("fork", metavar="[NAMESPACE/]NAME")
@click.option("--commit", metavar="REF", help="[default: the default branch]")
@click.option("--message", "-m")
@json_option
@with_client
def shallow_fork(client: "Client", source: str, fork: str, as_json: bool, **fields: Any) -> None:
    """Fill an existing, empty repo with one commit's files, and nothing else of the source."""
    repo = fork if "/" in fork else f"{source.partition('/')[0]}/{fork}"
    show_one(client.shallow_fork(repo, source, **fields), as_json)


@repo.command("import")
@repo_argument
@click.argument("source", metavar="URL|FOLDER")
@click.option("--branch", help="Only this branch.")
@click.option("--depth", type=int, help="Only so many commits. Not for a folder.")
@click.option("--username")
@click.option(
    "--password-stdin", is_flag=True, help="Read the remote's password or token from standard input."
)
@click.option("--description")
@click.option("--read-only", is_flag=True, help="Refuse every later write.")
@ttl_option
@json_option
@with_client
def import_repo(
    client: "Client",
    repo: str,
    source: str,
    depth: int | None,
    username: str | None,
    password_stdin: bool,
    as_json: bool,
    **fields: Any,
) -> None:
    """Create a repo as a copy of an HTTPS remote, or of a git repo on this machine."""
    if re.match(r"\w+://|[\w.-]+@[\w.-]+:", source):
        password = read_secret("Password") if password_stdin else None
        show_one(
            client.import_repo(repo, source, depth=depth, username=username, password=password, **fields),
            as_json,
        )
    elif depth is not None:
        raise click.UsageError("--depth works only with an HTTPS remote")
    else:
        show_one(import_folder(client, repo, source, **fields), as_json)


@repo.command("archive")
@repo_argument
@click.argument("output", type=click.Path(dir_okay=False, allow_dash=True))
@click.option("--ref", help="[default: the default branch]")
@click.option(
    "--format", "kind", type=click.Choice(["tar", "tar.gz", "zip"]), help="[default: by OUTPUT's name]"
)
@click.option("--path", help="Only this file or folder.")
@click.option("--prefix", help="A folder to put everything in.")
@with_client
def archive_repo(client: "Client", repo: str, output: str, kind: Any, **fields: Any) -> None:
    """Save a repo's files as an archive. '-' is standard output."""
    by_name: Any = (
        "zip" if output.endswith(".zip") else "tar.gz" if output.endswith((".gz", ".tgz")) else "tar"
    )
    with whole_or_nothing(output) as file:
        client.download_archive(repo, file, format=kind or by_name, **fields)


@repo.command("gc")
@repo_argument
@click.option(
    "--grace",
    type=duration,
    metavar="DURATION",
    help="Keep what was displaced since. [default: the event retention]",
)
@json_option
@with_client
def collect_garbage(client: "Client", repo: str, grace: int | None, as_json: bool) -> None:
    """Remove the objects that no ref reaches. No commit id changes."""
    show_one(client.collect_garbage(repo, grace_seconds=grace), as_json)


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
