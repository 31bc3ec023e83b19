import sys
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

import click

from artifacts_server.cli.connection import read_secret, with_client, yes_option
from artifacts_server.cli.output import json_option, printable, show_one
from artifacts_server.cli.repos import repo_argument

if TYPE_CHECKING:
    from artifacts_server.client import Client
    from artifacts_server.wire.rewrites import Rewrite


@click.command("purge")
@repo_argument
@click.option("--text-stdin", is_flag=True, help="Read the text to remove from standard input.")
@click.option("--run", help="An execution id, a ref or a commit id.")
@yes_option
@json_option
@with_client
def purge_repo(
    client: "Client", repo: str, text_stdin: bool, run: str | None, yes: bool, as_json: bool
) -> None:
    """Remove a text or a run from all of a repo's history, for good. Commit ids will change."""
    if text_stdin == bool(run):
        raise click.UsageError("give one of --text-stdin and --run")
    text = read_secret("Text to purge") if text_stdin else None
    _preview_then_apply(partial(client.purge_repo, repo, text=text, run=run), yes, as_json)


@click.command("trim")
@repo_argument
@click.option("--keep", type=click.IntRange(min=1), required=True, help="How many of the newest runs.")
@yes_option
@json_option
@with_client
def trim_repo(client: "Client", repo: str, keep: int, yes: bool, as_json: bool) -> None:
    """Remove the history before a repo's newest runs, for good. Commit ids will change."""
    _preview_then_apply(partial(client.trim_repo, repo, keep), yes, as_json)


def _preview_then_apply(send: "Callable[..., Rewrite]", yes: bool, as_json: bool) -> None:
    preview = send(confirm=False)
    lines = [f"Commits to remove: {preview.commits_removed:,}. To rewrite: {preview.commits_changed:,}."]
    lines += [f"It deletes {ref.name}." for ref in preview.refs if not ref.after]
    lines += [f"{fork} will still hold it." for fork in preview.forks]
    if preview.hidden_forks:
        lines.append(f"Repos beyond your token that will still hold it: {preview.hidden_forks:,}.")
    click.echo(printable("\n".join([*lines, preview.warning])), err=True)
    if not yes and not sys.stdin.isatty():
        raise click.ClickException("nothing was changed: add --yes to go on")
    if not yes:
        click.confirm("Go on?", abort=True, err=True)
    done = send(confirm=True)
    show_one(done if as_json else done.model_dump(exclude={"applied", "warning", "refs"}), as_json)
