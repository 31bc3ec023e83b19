"""Saying in words what a comparison shows, for the command line and the pages alike."""

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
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


MEASURES = {
    "right": _Measure("right", _share, "better", "worse"),
    "failed": _Measure("with a failed run", _share, "worse", "better"),
    "cost_usd": _Measure("cost", _dollars, "dearer", "cheaper"),
    "tokens": _Measure("tokens", "{0:{1},.0f}".format, "more", "fewer"),
    "duration_ms": _Measure("duration", lambda ms, sign: f"{ms / 1000:{sign},.2f} s", "slower", "faster"),
}


def conclusion(row: "Comparison") -> str:
    right, failed = finding(row, "right"), finding(row, "failed")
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


def finding(row: "Comparison", name: str) -> str:
    """Says in a few words what a measure's interval shows."""
    each: Difference = getattr(row, name)
    is_share = MEASURES[name].spell is _share
    if each.baseline is None or each.value is None:
        return "unknown"
    is_tiny = not is_share and min(each.sessions, each.baseline_sessions) < FEWEST_FOR_A_MEAN
    if each.low is None or each.high is None or is_tiny:
        return "too few to tell"
    if each.low > 0 or each.high < 0:
        return MEASURES[name].rise if each.low > 0 else MEASURES[name].fall
    is_narrow = max(-each.low, each.high) <= SMALL_DIFFERENCE * (1 if is_share else each.baseline)
    return "no clear difference" if is_narrow else "too few to tell"


def describe(row: "Comparison", name: str) -> dict[str, str | None]:
    each: Difference = getattr(row, name)
    title, spell, _, _ = MEASURES[name]

    def side(figure: float | None, sessions: int) -> str | None:
        return None if figure is None else f"{spell(figure, '')} of {sessions:,}"

    has_interval = each.low is not None and each.high is not None
    bounds = " to ".join(spell(bound or 0, "+") for bound in (each.low, each.high)) if has_interval else None
    return {
        "per session": title + " (estimated)" * (name == "cost_usd" and row.is_cost_estimated),
        "baseline": side(each.baseline, each.baseline_sessions),
        "value": side(each.value, each.sessions),
        "difference, 95% interval": bounds and bounds + " points" * (spell is _share),
        "finding": finding(row, name),
    }
