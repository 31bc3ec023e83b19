"""Runs over time, as stacked bars."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple, get_args

from artifacts_server.common.clock import DAY_MS
from artifacts_server.wire.base import from_epoch_ms
from artifacts_server.wire.runs import Status

MAX_RUNS = 20_000
MAX_BARS = 60
LEAST_BARS = 24
SPANS = {"hour": DAY_MS // 24, "day": DAY_MS, "week": 7 * DAY_MS, "month": 30 * DAY_MS}
_MINUTE = 60_000
_STEPS = {
    "second": 1000,
    "10 seconds": 10_000,
    "minute": _MINUTE,
    "5 minutes": 5 * _MINUTE,
    "30 minutes": 30 * _MINUTE,
    "hour": 60 * _MINUTE,
    "3 hours": 180 * _MINUTE,
    "12 hours": DAY_MS // 2,
    "day": DAY_MS,
    "week": 7 * DAY_MS,
    "30 days": 30 * DAY_MS,
    "year": 365 * DAY_MS,
    "200 years": 200 * 365 * DAY_MS,
}


class Piece(NamedTuple):
    bar: int
    status: str
    base: int
    runs: int
    start: str


class Plot(NamedTuple):
    bars: int
    tallest: int
    pieces: list[Piece]
    totals: dict[str, int]
    step: str
    labels: list[str]
    is_cut: bool


def plot(runs: Sequence[tuple[int, str]], span: tuple[int, int] | None) -> Plot | None:
    """`runs` are newest first. With no span, it covers just them."""
    if not runs:
        return None
    is_cut = len(runs) == MAX_RUNS
    first, last = (runs[-1][0], runs[0][0]) if not span or is_cut else (span[0], max(span[1], runs[0][0]))
    name, step = next((name, step) for name, step in _STEPS.items() if (last - first) / step <= MAX_BARS)
    start = max(0, min(first // step, last // step - LEAST_BARS + 1))
    bars = last // step - start + 1
    counts = Counter((at // step - start, status) for at, status in runs)
    form = "%d %b %Y" if step >= DAY_MS else "%d %b %H:%M" if step >= _MINUTE else "%d %b %H:%M:%S"
    labels = [f"{from_epoch_ms((start + bar) * step):{form}}".lstrip("0") for bar in range(bars)]
    pieces, heights, totals = [], Counter[int](), dict.fromkeys(get_args(Status), 0)
    for (bar, status), count in sorted(counts.items()):
        pieces.append(Piece(bar, status, heights[bar], count, labels[bar]))
        heights[bar] += count
        totals[status] += count
    ends = [labels[0], labels[bars // 2], labels[-1]]
    return Plot(bars, max(heights.values()), pieces, totals, name, ends, is_cut)
