"""The commands of examples and their scopes."""

from functools import partial
from typing import TYPE_CHECKING, Any

import click

from artifacts_server.cli.connection import collect, with_client
from artifacts_server.cli.output import json_option, printable, show_many, show_one
from artifacts_server.cli.repos import repo_argument

if TYPE_CHECKING:
    from artifacts_server.client import Client

scope_option = click.option("--scope", required=True, help="The pool of examples, such as 'lamps'.")
earlier_option = click.option(
    "--earlier", multiple=True, help="An earlier question of the conversation. Repeat it, the oldest first."
)


@click.group()
def example() -> None:
    """Runs that other agents may learn from."""


@example.command("add")
@repo_argument
@click.argument("run", default="HEAD")
@scope_option
@click.option("--task", required=True, help="What it solved. A search gives one example per task.")
@click.option("--question", help="[default: the run's intent]")
@earlier_option
@json_option
@with_client
def add_example(
    client: "Client", repo: str, run: str, question: str | None, as_json: bool, **fields: Any
) -> None:
    """Offer a run, named by execution id, ref or commit id. The default is the newest."""
    found = client.get_run(repo, run)
    added = client.add_example(repo, found.sha, question=question or found.intent, **fields)
    show_one(
        added.model_dump(
            exclude=None
            if as_json
            else {"code", "mark", "record", "steps", "calls", "earlier", "confidence", "evidence", "error"}
        ),
        as_json,
    )


@example.command("search")
@click.argument("namespace")
@click.argument("question", required=False)
@scope_option
@click.option("--error", help="Find how other sessions got past this error. The question is then optional.")
@click.option("-k", type=int, help="How many. [default: 3]")
@click.option("--exclude-task")
@click.option("--min-score", type=float, help="From 0 to 1.")
@click.option("--verified", is_flag=True, help="Only those whose run was judged right.")
@click.option("--tool", "tools", multiple=True, help="A tool that the asker has. Repeat it. [default: all]")
@earlier_option
@click.option("--repo", help="The asker's repo, for --session.")
@click.option("--session", help="The asker's session. Its runs get their lineage, and it may be held out.")
@click.option("--budget", type=click.IntRange(min=0), help="The most characters that --prompt prints.")
@click.option("--prompt", is_flag=True, help="Print the related ones as a model would be shown them.")
@json_option
@with_client
def search_examples(
    client: "Client", prompt: bool, budget: int | None, tools: tuple[str, ...], as_json: bool, **fields: Any
) -> None:
    """Find the examples closest to a question."""
    from artifacts_server.wire.prompts import BUDGET, render_examples
    from artifacts_server.wire.vocabulary import RELATED_SCORE

    found = client.search_examples(tools=tools or None, **fields)
    if prompt:
        least = RELATED_SCORE if fields["min_score"] is None else fields["min_score"]
        text = render_examples(found, min_score=least, budget=BUDGET if budget is None else budget)
        click.echo(printable(text.replace("\r\n", "\n")), nl=False)
        if unrelated := sum(each.score < least for each in found):
            click.echo(f"Left out {unrelated} with a score below {least}, as unrelated.", err=True)
    else:
        show_many(found, ["score", "confidence", "id", "repo", "sha", "task", "verdict", "question"], as_json)


@example.command("list")
@click.argument("namespace")
@click.option("--scope")
@click.option("--limit", "-n", type=click.IntRange(min=1), default=50, show_default=True)
@json_option
@with_client
def list_examples(client: "Client", limit: int, as_json: bool, **filters: Any) -> None:
    """List examples, newest first. RIGHT and WRONG count the judged runs that were shown each."""
    found = collect(partial(client.list_examples, **filters), limit)
    columns = [
        "id",
        "scope",
        "task",
        "ok",
        "rolled_back",
        "verdict",
        "confidence",
        "right",
        "wrong",
        "repo",
        "question",
    ]
    show_many(found if as_json else [dict(each) | dict(each.record) for each in found], columns, as_json)


@example.command("mark")
@click.argument("namespace")
@click.argument("example_id", metavar="ID")
@click.option("--ok/--wrong", default=None, help="--wrong withdraws it from searches; --ok brings it back.")
@json_option
@with_client
def mark_example(client: "Client", namespace: str, example_id: str, ok: bool | None, as_json: bool) -> None:
    """Mark an example, and list the runs that descend from it."""
    if ok is None:
        raise click.UsageError("say --wrong or --ok")
    marked = client.mark_example(namespace, example_id, ok=ok)
    if as_json:
        show_one(marked, as_json)
        return
    click.echo(
        f"Marked {marked.ref} {'ok' if ok else 'wrong'}. Runs that descend from it: {len(marked.descendants)}"
    )
    if marked.descendants:
        show_many(marked.descendants, ["depth", "repo", "sha", "status", "intent"], as_json)


@example.command("delete")
@click.argument("namespace")
@click.argument("example_id", metavar="ID")
@json_option
@with_client
def delete_example(client: "Client", namespace: str, example_id: str, as_json: bool) -> None:
    """Delete an example. Its run stays."""
    client.delete_example(namespace, example_id)
    show_one({"deleted": example_id}, as_json)


@click.group()
def scope() -> None:
    """Pools of examples, and their settings."""


@scope.command("list")
@click.argument("namespace")
@json_option
@with_client
def list_scopes(client: "Client", namespace: str, as_json: bool) -> None:
    """List the scopes, with their settings and how many examples each has."""
    listed = client.list_scopes(namespace)
    show_many(listed, ["scope", "values", "holdout", "examples", "offered", "verified"], as_json)
    for each in [] if as_json else listed:
        if known := each.calibration:
            click.echo(
                f"\nIn {each.scope}, confidence has a Brier score of {known.brier} on "
                f"{known.judged:,} verdicts. "
                f"Lower is better, and one figure for all would score {known.baseline_brier}."
            )
            show_many(known.bands, ["confidence", "right", "examples"], as_json)


@scope.command("set")
@click.argument("namespace")
@click.argument("scope")
@click.option(
    "--values", type=click.Choice(["hidden", "shown"]), help="Whether its examples show people and answers."
)
@click.option("--holdout", type=float, help="The share of sessions that get no examples, from 0 to 0.5.")
@json_option
@with_client
def set_scope(client: "Client", as_json: bool, **fields: Any) -> None:
    """Change a scope's settings. Those that are not given stay."""
    show_one(client.set_scope(**fields).model_dump(exclude=None if as_json else {"calibration"}), as_json)
