"""Finding the highest few of many values without sorting them all."""

import numpy as np

from artifacts_server.server.features.examples.recall.columns import Numbers, Rows


def highest(values: Numbers, count: int) -> Rows:
    """Their positions, by falling value. Of equals, the earlier comes first."""
    positions = np.arange(len(values))
    if len(values) > count:
        least = np.partition(values, -count)[-count]
        positions = np.concatenate([positions[values > least], positions[values == least][:count]])
    return positions[np.argsort(-values[positions], kind="stable")][:count]


def best_of_groups(values: Numbers, groups: Rows, count: int) -> Rows:
    """The position of the highest value in each of the best groups, in the order of `highest`."""
    tops = np.full(groups.max(initial=0) + 1, -np.inf, values.dtype)
    np.maximum.at(tops, groups, values)
    at_top = np.flatnonzero(values == tops[groups])
    firsts = np.full(len(tops), len(values))
    np.minimum.at(firsts, groups[at_top], at_top)
    winners: Rows = at_top[firsts[groups[at_top]] == at_top]
    return winners[highest(values[winners], count)]
