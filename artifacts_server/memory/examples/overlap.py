"""How much one set of terms shares with each of many."""

from array import array
from collections import defaultdict
from collections.abc import Set

import numpy as np
from numpy.typing import NDArray


class Overlaps:
    def __init__(self) -> None:
        self._rows_of_term: defaultdict[str, array[int]] = defaultdict(lambda: array("i"))
        self._sizes = array("f")

    def append(self, terms: Set[str]) -> None:
        for term in terms:
            self._rows_of_term[term].append(len(self._sizes))
        self._sizes.append(len(terms))

    def with_each(self, terms: Set[str]) -> NDArray[np.float32]:
        """The cosine of the two sets, from 0 to 1. Two empty sets are alike."""
        sizes = np.array(self._sizes, np.float32)
        if not terms:
            return np.array(sizes == 0, np.float32)
        rows = b"".join(self._rows_of_term[term] for term in terms if term in self._rows_of_term)
        shared = np.bincount(np.frombuffer(rows, np.intc), minlength=len(sizes)).astype(np.float32)
        cosines: NDArray[np.float32] = shared / np.sqrt(np.maximum(sizes, 1) * len(terms))
        return cosines
