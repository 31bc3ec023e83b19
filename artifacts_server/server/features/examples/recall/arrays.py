"""Arrays that grow, and picking the highest few of their values."""

from typing import Generic, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

T = TypeVar("T", bound=np.generic)

Rows = NDArray[np.intp]
Numbers = NDArray[np.float32]


class Column(Generic[T]):
    """An array that can be appended to."""

    def __init__(self, kind: type[T]) -> None:
        self._room: NDArray[T] = np.empty(0, kind)
        self.rows = self._room
        """The filled part of the array. Another thread may go on reading an earlier value of this."""

    def __len__(self) -> int:
        return len(self.rows)

    def convert(self, kind: type[T]) -> None:
        if self._room.dtype != kind:
            self._room = self.rows = self.rows.astype(kind)

    def extend(self, new: ArrayLike) -> None:
        added = np.asarray(new, self._room.dtype)
        start, end = len(self), len(self) + len(added)
        if end > len(self._room):  # Room that is never written to takes no memory.
            self._room = np.empty((end * 3, *added.shape[1:]), added.dtype)
            if start:
                self._room[:start] = self.rows
        if end > start:
            self._room[start:end] = added
            self.rows = self._room[:end]


def highest(values: Numbers, count: int) -> Rows:
    """Gives the positions of the highest values, in falling order. Of equals, the earlier comes first."""
    positions = np.arange(len(values))
    if len(values) > count:
        least = np.partition(values, -count)[-count]
        positions = np.concatenate([positions[values > least], positions[values == least][:count]])
    return positions[np.argsort(-values[positions], kind="stable")][:count]


def best_of_groups(values: Numbers, groups: Rows, count: int) -> Rows:
    """Gives the position of the highest value in each of the best groups, in the order of `highest`."""
    tops = np.full(groups.max(initial=0) + 1, -np.inf, values.dtype)
    np.maximum.at(tops, groups, values)
    at_top = np.flatnonzero(values == tops[groups])
    firsts = np.full(len(tops), len(values))
    np.minimum.at(firsts, groups[at_top], at_top)
    winners: Rows = at_top[firsts[groups[at_top]] == at_top]
    return winners[highest(values[winners], count)]
