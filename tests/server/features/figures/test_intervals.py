"""The intervals, against published values and in a seeded simulation."""

import numpy as np
import pytest

from artifacts_server.common import intervals
from artifacts_server.common.intervals import Sample

TRIALS = 3000


def sample(values):
    return Sample(len(values), *(float(np.sum(np.asarray(values, float) ** power)) for power in (1, 2)))


def share(hits, size):
    return Sample(size, hits, hits)


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ((56, 70), (48, 80), (0.0524, 0.3339)),
        ((9, 10), (3, 10), (0.1705, 0.8090)),
        ((0, 10), (0, 20), (-0.1611, 0.2775)),
    ],
)
def test_shares_match_newcombes_paper(first, second, expected):
    assert intervals.of_shares(share(*second), share(*first)) == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(
    ("freedom", "expected"), [(1, 12.706), (2, 4.303), (3, 3.182), (10, 2.228), (120, 1.980)]
)
def test_students_t_matches_the_tables(freedom, expected):
    assert intervals.student_t(freedom) == pytest.approx(expected, abs=0.005)


def test_equal_values_show_no_difference():
    low, high = intervals.of_means(sample([0.1] * 30), sample([0.1] * 7))
    assert low <= 0 <= high < 1e-8
    assert intervals.of_means(sample([0, 0]), sample([0, 0])) == (0, 0)
    assert intervals.of_means(sample([1]), sample([1, 2])) is None


def coverage(interval_of, draws, difference):
    found = [interval_of(*map(sample, pair)) for pair in zip(*draws, strict=True)]
    return np.mean([low <= difference <= high for low, high in found])


@pytest.mark.parametrize("sizes", [(5, 5), (10, 4), (10, 100), (100, 100)])
@pytest.mark.parametrize("shares", [(0.43, 0.41), (0.05, 0.05), (0.9, 0.6)])
def test_shares_cover_as_often_as_they_claim(sizes, shares):
    chance = np.random.default_rng(30)
    draws = [chance.random((TRIALS, size)) < each for size, each in zip(sizes, shares, strict=True)]
    print(covered := coverage(intervals.of_shares, draws, shares[1] - shares[0]))
    assert 0.92 <= covered <= (0.96 if min(sizes) == 100 and shares[0] > 0.1 else 1)


@pytest.mark.parametrize("sizes", [(5, 5), (10, 4), (10, 100), (30, 30), (300, 100)])
@pytest.mark.parametrize(
    ("kind", "shape", "mean"),
    [("normal", (5, 1), 5), ("exponential", (1,), 1), ("lognormal", (0, 1), np.exp(0.5))],
)
def test_means_cover_as_often_as_they_claim(sizes, kind, shape, mean):
    draw = getattr(np.random.default_rng(30), kind)
    draws = draw(*shape, (TRIALS, sizes[0])), 2 * draw(*shape, (TRIALS, sizes[1]))
    print(covered := coverage(intervals.of_means, draws, mean))
    assert 0.91 <= covered <= 0.99


@pytest.mark.parametrize("tasks", [3, 8, 40])
def test_a_paired_interval_covers_also_for_few_tasks(tasks):
    chance = np.random.default_rng(tasks)
    outcomes = chance.choice([-1, 0, 1], (1000, tasks), p=[0.05, 0.7, 0.25])
    for trials, truth, are_shares in ((outcomes, 0.2, True), (chance.normal(3, 9, (1000, tasks)), 3, False)):
        found = [intervals.of_pairs(each.tolist(), are_shares=are_shares) for each in trials]
        assert np.mean([low <= truth <= high for low, high in found]) >= 0.93
