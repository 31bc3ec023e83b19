"""An overview as four plots. Each mark knows the filters that list exactly its runs."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from artifacts_server.common.clock import DAY_MS
from artifacts_server.server.features.figures.overview import (
    MINUTE_MS,
    PLOTTED_SERIES,
    STEPS,
    Overview,
    Period,
)
from artifacts_server.server.features.runs.queries import Sums
from artifacts_server.server.kernel.web import listings
from artifacts_server.server.kernel.web.rendering import query_string
from artifacts_server.wire.base import from_epoch_ms, iso
from artifacts_server.wire.run_queries import LABEL

LEAST_BARS = 24
HEIGHT = 100

Filters = dict[str, str]


class Key(NamedTuple):
    """The legend's entry for one series."""

    name: str
    tone: str
    filters: Filters | None
    """The filters that pick out its runs, or None if there are none."""
    failures: Filters
    """The filters to add in order to pick out its failures."""

    def failed(self, sums: Sums) -> int:
        return sums.with_failed_calls if "failed_in" in self.failures else sums.failed


class Bar(NamedTuple):
    label: str
    within: Filters
    query: str


class Mark(NamedTuple):
    bar: int
    top: float
    height: float
    amount: str


@dataclass
class Layer:
    key: Key
    query: str | None
    marks: list[Mark]

    @cached_property
    def tops(self) -> dict[int, float]:
        return {mark.bar: mark.top for mark in self.marks}


class Chart(NamedTuple):
    title: str
    highest: str
    adds_up: bool
    is_stacked: bool
    layers: list[Layer]


class Plots(NamedTuple):
    step: str
    first_step: int
    bars: list[Bar]
    keys: list[Key]
    charts: list[Chart]


def between(since: int, until: int) -> Filters:
    return {"since": iso(from_epoch_ms(since)), "until": iso(from_epoch_ms(until))}


def draw(overview: Overview, split: str) -> Plots:
    period, step = overview.period, overview.period.step
    last = (period.until - 1) // step
    first = max(0, min(period.since // step, last - LEAST_BARS + 1))
    keys = [_key(split, place, series.value) for place, series in enumerate(overview.series)]
    drawn = [
        (key, series.by_step) for key, series in zip(keys, overview.series, strict=True) if series.by_step
    ]
    drawn += [(Key("others", "others", None, keys[0].failures), overview.rest)] if overview.rest else []

    def chart(
        title: str,
        measure: Callable[[Key, Sums], float | None],
        spell: Callable[[float], str],
        *,
        adds_up: bool = True,
    ) -> Chart:
        """Draws one measure. Connectors are never stacked, since a run may call several."""
        is_stacked = adds_up and split != "connector"
        amounts = [
            (
                key,
                {number - first: amount for number, sums in steps.items() if (amount := measure(key, sums))},
            )
            for key, steps in drawn
        ]
        layers, highest = _layers(amounts, is_stacked, spell, of_failures=measure is Key.failed)
        return Chart(title, spell(highest), adds_up, is_stacked, layers)

    charts = [
        chart("Runs", lambda _, sums: sums.runs, "{:,.0f}".format),
        chart(
            "Runs in which it failed" if split == "connector" else "Failures", Key.failed, "{:,.0f}".format
        ),
        chart("Cost", lambda _, sums: sums.cost_usd, listings.dollars),
        chart("Median duration", lambda _, sums: sums.median_ms, listings.duration, adds_up=False),
    ]
    return Plots(
        STEPS[step], first, [_bar(period, number) for number in range(first, last + 1)], keys, charts
    )


def _key(split: str, place: int, value: str | None) -> Key:
    tone, failures = f"series{place}" if place < PLOTTED_SERIES else "others", {"status": "error"}
    name = split.removeprefix(LABEL)
    if value is None:
        return Key(f"no {name}", tone, {"lacks": split}, failures)
    if split == "status":
        return Key(value.replace("_", " "), value, {"status": value}, failures)
    if split == "connector":
        called = {"called": value} | ({"calls_are": "connector"} if "." in value else {})
        return Key(value or "no name", tone, called if value else None, {"failed_in": value})
    filters = {"model": value} if split == "model" else {"label": f"{name}={value}"}
    return Key(value if value.strip() else f'"{value}"', tone, filters, failures)


def _layers(
    amounts: list[tuple[Key, dict[int, float]]],
    is_stacked: bool,
    spell: Callable[[float], str],
    *,
    of_failures: bool,
) -> tuple[list[Layer], float]:
    bases, tops = Counter[int](), []
    for _, by_bar in amounts:
        tops.append({bar: bases[bar] + amount for bar, amount in by_bar.items()})
        bases.update(by_bar if is_stacked else {})
    highest = max((top for each in tops for top in each.values()), default=0)
    return [
        Layer(
            key,
            (key.filters and query_string(**key.filters | (key.failures if of_failures else {}))) or None,
            [
                Mark(
                    bar,
                    round(HEIGHT * (1 - top[bar] / highest), 2),
                    round(HEIGHT * amount / highest, 2),
                    spell(amount),
                )
                for bar, amount in by_bar.items()
            ],
        )
        for (key, by_bar), top in zip(amounts, tops, strict=True)
        if by_bar
    ], highest


def _bar(period: Period, number: int) -> Bar:
    step, start = period.step, number * period.step
    form = "%d %b %Y" if step >= DAY_MS else "%d %b %H:%M" if step >= MINUTE_MS else "%d %b %H:%M:%S"
    within = between(max(start, period.since), min(start + step, period.until))
    return Bar(f"{from_epoch_ms(start):{form}}".lstrip("0"), within, query_string(**within, once=True))
