"""The commands that rewrite history: purge and trim, and `allow-text`, which lifts a purge's ban."""

import sys
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

import click

from artifacts_server.cli.connection import place_argument, read_secret, with_client, yes_option
from artifacts_server.cli.output import json_option, printable, show_one
from artifacts_server.cli.repos import repo_argument

if TYPE_CHECKING:
    from collections.abc import Iterator

    from artifacts_server.client import Client
    from artifacts_server.wire.rewrites import NamespacePurge, Rewrite


@click.command("purge")
@repo_argument
@click.option("--text-stdin", is_flag=True, help="Read the text to remove from standard input.")
@click.option("--run", multiple=True, help="An execution id, a ref or a commit id. It can be repeated.")
@yes_option
@json_option
@with_client
def purge_repo(
    client: "Client", repo: str, text_stdin: bool, run: tuple[str, ...], yes: bool, as_json: bool
) -> None:
    """Remove a text or some runs from all of a repo's history, for good. Commit ids will change."""
    if text_stdin == bool(run):
        raise click.UsageError("give one of --text-stdin and --run")
    text = read_secret("Text to purge") if text_stdin else None
    _preview_then_apply(partial(client.purge_repo, repo, text=text, run=run or None), yes, as_json)


@click.command("trim")
@repo_argument
@click.option("--keep", type=click.IntRange(min=1), required=True, help="How many of the newest runs.")
@yes_option
@json_option
@with_client
def trim_repo(client: "Client", repo: str, keep: int, yes: bool, as_json: bool) -> None:
    """Remove the history before a repo's newest runs, for good. Commit ids will change."""
    _preview_then_apply(partial(client.trim_repo, repo, keep), yes, as_json)


@click.command("purge")
@place_argument
@click.option("--text-stdin", is_flag=True, help="Read the text to remove from standard input.")
@click.option("--session", multiple=True, help="Remove the runs of the sessions with this name.")
@click.option("--label", multiple=True, metavar="KEY=VALUE", help="Remove the runs with this label.")
@yes_option
@json_option
@with_client
def purge_namespace(
    client: "Client", place: str, text_stdin: bool, yes: bool, as_json: bool, **named: tuple[str, ...]
) -> None:
    """Remove a text, a session or a label's runs from every repo, for good, after showing what would go.

    It fails if a repo could not be purged. Run it again to finish after an interruption.
    """
    chosen = [(name, value) for name, values in named.items() for value in values]
    if text_stdin + len(chosen) != 1:
        raise click.UsageError("give one of --text-stdin, --session and --label, once")
    namespace, _, repo = place.partition("/")
    what: dict[str, Any] = {"text": read_secret("Text to purge")} if text_stdin else dict(chosen)
    send = partial(client.purge_namespace, namespace, repo=repo or None, **what)
    preview = send()
    click.echo(printable("\n".join([*_report_lines(preview), preview.warning])), err=True)
    _require_confirmation(yes)
    done = send(confirm=True)
    if as_json:
        show_one(done, as_json)
    else:
        click.echo(printable("\n".join(_report_lines(done))))
    if any(
        each.name.lower().startswith(f"{namespace.lower()}/") for each in done.unreached
    ) and not repo.strip("*"):
        raise click.ClickException("some repos still hold it: remove each cause, and run this again")


def _report_lines(report: "NamespacePurge") -> "Iterator[str]":
    yield f"Repos {'purged' if report.applied else 'to purge'}: {len(report.repos):,}"
    for each in report.repos:
        counts = each.model_dump(exclude={"repo"}).items()
        listed = ", ".join(f"{name.replace('_', ' ')}: {count:,}" for name, count in counts if count)
        yield f"  {each.repo}  {listed or 'only notes, events or unreachable history'}"
    if report.waiting_traces:
        yield f"Traces that had yet to become runs: {report.waiting_traces:,}"
    yield from (f"Not reached: {each.name}: {each.reason}" for each in report.unreached)
    if report.hidden_repos:
        yield f"Not reached: repos beyond your token that hold a copy: {report.hidden_repos:,}"
    if report.applied and not report.erased:
        yield "The old bytes are still on the disk. The server wipes them as soon as nothing reads them."


@click.command("allow-text")
@place_argument
@json_option
@with_client
def allow_text(client: "Client", place: str, as_json: bool) -> None:
    """Let a purged text, read from standard input, be stored again."""
    namespace, _, repo = place.partition("/")
    show_one(client.allow_text(namespace, read_secret("Text to allow"), repo=repo or None), as_json)


def _require_confirmation(yes: bool) -> None:
    if not yes and not sys.stdin.isatty():
        raise click.ClickException("nothing was changed: add --yes to go on")
    if not yes:
        click.confirm("Go on?", abort=True, err=True)


def _preview_then_apply(send: "Callable[..., Rewrite]", yes: bool, as_json: bool) -> None:
    preview = send(confirm=False)
    lines = [f"Commits to remove: {preview.commits_removed:,}. To rewrite: {preview.commits_changed:,}."]
    lines += [f"It deletes {ref.name}." for ref in preview.refs if not ref.after]
    lines += [f"{fork} will still hold it." for fork in preview.forks]
    lines += [f"Its upstream, {url}, is not purged." for url in [preview.upstream] if url]
    if preview.hidden_forks:
        lines.append(f"Repos beyond your token that will still hold it: {preview.hidden_forks:,}.")
    click.echo(printable("\n".join([*lines, preview.warning])), err=True)
    _require_confirmation(yes)
    done = send(confirm=True)
    show_one(done if as_json else done.model_dump(exclude={"applied", "warning", "refs"}), as_json)
