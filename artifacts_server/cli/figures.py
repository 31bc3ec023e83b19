"""The commands that list and compare sessions, and those that set prices."""

import sys
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import click

from artifacts_server.cli.connection import collect, place_argument, with_client
from artifacts_server.cli.output import json_option, printable, show_many, show_one
from artifacts_server.cli.run_queries import cost, explain_costs, with_filters

if TYPE_CHECKING:
    from artifacts_server.client import Client
    from artifacts_server.wire.prices import Prices
    from artifacts_server.wire.run_queries import Comparison, Difference

FEWEST_FOR_A_MEAN = 5
SMALL_DIFFERENCE = 0.05
"""An interval within this many points of a share, or this part of a mean, rules a large difference out."""


class _Measure(NamedTuple):
    title: str
    spell: Callable[[float, str], str]
    """Writes a figure, given the sign option of a format."""
    rise: str
    fall: str


def _dollars(amount: float, sign: str) -> str:
    digits = 2 if abs(amount) >= 1 else 4 if abs(amount) >= 0.001 else 6
    return f"{'-' if amount < 0 else sign}${abs(amount):,.{digits}f}"


def _share(share: float, sign: str) -> str:
    return f"{share * 100:+.1f}" if sign else f"{share:.1%}"


_MEASURES = {
    "right": _Measure("right", _share, "better", "worse"),
    "failed": _Measure("with a failed run", _share, "worse", "better"),
    "cost_usd": _Measure("cost", _dollars, "dearer", "cheaper"),
    "tokens": _Measure("tokens", "{0:{1},.0f}".format, "more", "fewer"),
    "duration_ms": _Measure("duration", lambda ms, sign: f"{ms / 1000:{sign},.2f} s", "slower", "faster"),
}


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
        click.echo("\n" * bool(number) + printable(_conclusion(row)))
        table = [_line(row, name) for name in _MEASURES]
        show_many(table, [*table[0]], as_json)
    if fail_if_worse and not rows:
        raise click.ClickException("there is nothing to compare, so the gate cannot pass")
    if fail_if_worse and any(_finding(row, name) == "worse" for row in rows for name in ("right", "failed")):
        sys.exit(1)


def _conclusion(row: "Comparison") -> str:
    right, failed = _finding(row, "right"), _finding(row, "failed")
    said = {
        "better": "is right more often, and so better",
        "worse": "is right less often, and so worse",
        "no clear difference": "is right about as often",
        "unknown": "may be better or worse: judge sessions on both sides",
    }.get(right, "may be better or worse: there are too few judged sessions to tell")
    more = {"worse": " It fails more often.", "better": " It fails less often."}.get(failed, "")
    return (
        f"Against {row.baseline_key} ({row.baseline_sessions:,} sessions), "
        f"{row.key} ({row.sessions:,} sessions) {said}.{more}"
    )


def _finding(row: "Comparison", name: str) -> str:
    """Says in a few words what a measure's interval shows."""
    each: Difference = getattr(row, name)
    is_share = _MEASURES[name].spell is _share
    if each.baseline is None or each.value is None:
        return "unknown"
    is_tiny = not is_share and min(each.sessions, each.baseline_sessions) < FEWEST_FOR_A_MEAN
    if each.low is None or each.high is None or is_tiny:
        return "too few to tell"
    if each.low > 0 or each.high < 0:
        return _MEASURES[name].rise if each.low > 0 else _MEASURES[name].fall
    is_narrow = max(-each.low, each.high) <= SMALL_DIFFERENCE * (1 if is_share else each.baseline)
    return "no clear difference" if is_narrow else "too few to tell"


def _line(row: "Comparison", name: str) -> dict[str, str | None]:
    each: Difference = getattr(row, name)
    title, spell, _, _ = _MEASURES[name]

    def side(figure: float | None, sessions: int) -> str | None:
        return None if figure is None else f"{spell(figure, '')} of {sessions:,}"

    has_interval = each.low is not None and each.high is not None
    bounds = " to ".join(spell(bound or 0, "+") for bound in (each.low, each.high)) if has_interval else None
    return {
        "per session": title + " (estimated)" * (name == "cost_usd" and row.is_cost_estimated),
        "baseline": side(each.baseline, each.baseline_sessions),
        "value": side(each.value, each.sessions),
        "difference, 95% interval": bounds and bounds + " points" * (spell is _share),
        "finding": _finding(row, name),
    }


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
