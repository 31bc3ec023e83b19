"""95% intervals for the difference between two groups of sessions."""

import math
from collections.abc import Callable, Sequence
from statistics import NormalDist, fmean, stdev
from typing import NamedTuple

Interval = tuple[float, float]

Z = NormalDist().inv_cdf(0.975)
# A spread below this share of the mean is the rounding error of the sums.
_RESOLUTION = 1e-9


class Sample(NamedTuple):
    """Some values that are not negative, as their count, their sum, and the sum of their squares."""

    size: int
    total: float
    squares: float

    @property
    def mean(self) -> float:
        return self.total / self.size

    @property
    def variance(self) -> float:
        return max((self.squares - self.total * self.mean) / (self.size - 1), (self.mean * _RESOLUTION) ** 2)


def wilson(hits: float, size: int) -> Interval:
    """Gives Wilson's score interval for one share."""
    centre, half = hits + Z**2 / 2, Z * math.sqrt(hits * (size - hits) / size + Z**2 / 4)
    return max(0, (centre - half) / (size + Z**2)), min(1, (centre + half) / (size + Z**2))


def of_shares(baseline: Sample, other: Sample) -> Interval | None:
    """Gives Newcombe's hybrid score interval for `other` minus `baseline`, whose values are 0 or 1."""
    if not (baseline.size and other.size):
        return None
    return _combined(baseline, other, lambda each: wilson(each.total, each.size))


def of_means(baseline: Sample, other: Sample) -> Interval | None:
    """Gives Welch's interval for `other` minus `baseline`, widened to the one from each mean's logarithm.

    Costs and durations have long tails, for which Welch's interval alone is too narrow on one side.
    """
    if min(baseline.size, other.size) < 2:
        return None
    difference, parts = other.mean - baseline.mean, [each.variance / each.size for each in (baseline, other)]
    if not (variance := sum(parts)):
        return difference, difference
    weights = [part / variance for part in parts]
    freedom = 1 / (weights[0] ** 2 / (baseline.size - 1) + weights[1] ** 2 / (other.size - 1))
    half = student_t(freedom) * math.sqrt(variance)
    low, high = _combined(baseline, other, _on_log_scale)
    return min(low, difference - half), max(high, difference + half)


def of_pairs(differences: Sequence[float], *, are_shares: bool) -> Interval | None:
    """Gives the t interval for the mean of paired differences.

    Shares get one more pair each way, as Bonett and Price propose, or a few like outcomes would seem certain.
    """
    if len(differences) < 2:
        return None
    values = [*differences, *[1, -1] * are_shares]
    half = student_t(len(values) - 1) * stdev(values) / math.sqrt(len(values))
    low, high = fmean(values) - half, fmean(values) + half
    return (max(low, -1), min(high, 1)) if are_shares else (low, high)


def _on_log_scale(sample: Sample) -> Interval:
    """Gives the t interval of a mean's logarithm, by the delta method, and converts it back."""
    half = student_t(sample.size - 1) * math.sqrt(sample.variance / sample.size)
    factor = math.exp(half / sample.mean) if sample.mean else 1
    return sample.mean / factor, sample.mean * factor


def _combined(baseline: Sample, other: Sample, interval_of: Callable[[Sample], Interval]) -> Interval:
    """Makes a difference's interval from those of its two terms. This is known as MOVER."""
    (base_low, base_high), (low, high) = interval_of(baseline), interval_of(other)
    difference = other.mean - baseline.mean
    return (
        difference - math.hypot(other.mean - low, base_high - baseline.mean),
        difference + math.hypot(high - other.mean, baseline.mean - base_low),
    )


def student_t(freedom: float) -> float:
    """Gives the 97.5% quantile of Student's t, by Fisher's expansion in the degrees of freedom."""
    if freedom < 3:  # The expansion fails here, so this goes between the exact values for 1, 2 and 3.
        low, high = (12.706, 4.303) if freedom < 2 else (4.303, 3.182)
        return float(low * (high / low) ** (max(freedom, 1) % 1))
    terms = (
        Z,
        (Z**3 + Z) / 4,
        (5 * Z**5 + 16 * Z**3 + 3 * Z) / 96,
        (3 * Z**7 + 19 * Z**5 + 17 * Z**3 - 15 * Z) / 384,
        (79 * Z**9 + 776 * Z**7 + 1482 * Z**5 - 1920 * Z**3 - 945 * Z) / 92160,
    )
    return sum(term / freedom**power for power, term in enumerate(terms))
