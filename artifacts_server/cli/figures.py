"""The commands that list and compare sessions, and those that set prices."""

import sys
from functools import partial
from typing import TYPE_CHECKING, Any

import click

from artifacts_server.cli.connection import collect, place_argument, with_client
from artifacts_server.cli.output import json_option, printable, show_many, show_one
from artifacts_server.cli.run_queries import cost, explain_costs, with_filters
from artifacts_server.wire import findings

if TYPE_CHECKING:
    from artifacts_server.client import Client
    from artifacts_server.wire.prices import Prices


@click.command("sessions")
@place_argument
@with_filters
@click.option("--limit", "-n", type=click.IntRange(min=1), default=50, show_default=True)
@json_option
@with_client
def list_sessions(client: "Client", place: str, limit: int, as_json: bool, **filters: Any) -> None:
    """List sessions, newest first."""
    found = collect(partial(client.list_sessions, place, **filters), limit)
    if as_json:
        show_many(found, [], as_json)
        return
    rows = [each.model_dump() | {"cost usd": cost(each), "question": _start(each.question)} for each in found]
    show_many(
        rows,
        ["repo", "session", "at", "verdict", "confidence", "runs", "failed", "cost usd", "question"],
        as_json,
    )
    explain_costs(found)


def _start(question: str | None) -> str | None:
    return question if question is None or len(question) <= 80 else question[:77] + "..."


@click.command("compare")
@place_argument
@click.option("--by", required=True, metavar="KEY", help="Such as label:version, model or memory.")
@click.option("--baseline", help="The value to compare the others with. [default: the first in order]")
@click.option(
    "--fail-if-worse", is_flag=True, help="Exit with 1 if a value is clearly less often right, or fails more."
)
@with_filters
@json_option
@with_client
def compare_sessions(client: "Client", place: str, fail_if_worse: bool, as_json: bool, **asked: Any) -> None:
    """Say whether one version, model or side of the holdout is better than another."""
    rows = client.compare_sessions(place, **asked)
    if as_json:
        show_many(rows, [], as_json)
    for number, row in enumerate([] if as_json else rows):
        click.echo("\n" * bool(number) + printable(findings.conclusion(row)))
        table = [findings.describe(row, name) for name in findings.MEASURES]
        show_many(table, [*table[0]], as_json)
    if fail_if_worse and not rows:
        raise click.ClickException("there is nothing to compare, so the gate cannot pass")
    if fail_if_worse and any(
        findings.finding(row, name) == "worse" for row in rows for name in ("right", "failed")
    ):
        sys.exit(1)


@click.group()
def price() -> None:
    """A namespace's own prices, in dollars for a million tokens. They win over the built-in table."""


def _show_prices(prices: "Prices", as_json: bool) -> None:
    if as_json:
        show_one(prices, as_json)
    else:
        rows = [{"model": model, **dict(each)} for model, each in prices.models.items()]
        show_many(rows, ["model", "input", "cached", "output"], as_json)


@price.command("list")
@click.argument("namespace")
@json_option
@with_client
def list_prices(client: "Client", namespace: str, as_json: bool) -> None:
    """List the namespace's own prices."""
    _show_prices(client.get_prices(namespace), as_json)


@price.command("set")
@click.argument("namespace")
@click.argument("model")
@click.option("--input", type=float, required=True)
@click.option("--cached", type=float, help="[default: as for other input]")
@click.option("--output", type=float, required=True)
@json_option
@with_client
def set_price(client: "Client", namespace: str, model: str, as_json: bool, **dollars: float) -> None:
    """Set one model's price. It holds for past runs too."""
    models = client.get_prices(namespace).model_dump()["models"]
    _show_prices(client.set_prices(namespace, models | {model: dollars}), as_json)


@price.command("delete")
@click.argument("namespace")
@click.argument("model")
@json_option
@with_client
def delete_price(client: "Client", namespace: str, model: str, as_json: bool) -> None:
    """Delete one model's price."""
    models = client.get_prices(namespace).model_dump()["models"]
    if not models.pop(model, None):
        raise click.ClickException(f"{namespace} has no price of its own for {model}")
    _show_prices(client.set_prices(namespace, models), as_json)
