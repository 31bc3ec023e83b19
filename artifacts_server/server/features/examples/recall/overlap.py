"""How much sets of terms share, as the cosine of two sets: from 0 to 1. A term is a hash of 32 bits."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from artifacts_server.server.features.examples.recall.arrays import Column, Numbers, Rows

TERM = np.dtype("<u4")
BITMAP_FROM = 8
"""How many rows one byte of a bitmap holds. A term gets a bitmap once that is smaller than its list."""


class Overlaps:
    """An inverted index of sets of terms, with a row for each set."""

    def __init__(self) -> None:
        self._sets: list[bytes] = []
        self._sizes = Column(np.float32)
        self._rows_of_term: defaultdict[int, bytearray] = defaultdict(bytearray)
        self._bitmaps: dict[int, NDArray[np.uint8]] = {}

    def extend(self, sets: Sequence[bytes]) -> None:
        terms, owners = _by_term(sets)
        rows = (owners + len(self._sets)).astype(np.uint32).data
        starts = np.flatnonzero(np.diff(terms, prepend=-1))
        bounds = [*starts.tolist(), len(terms)]
        for term, start, end in zip(terms[starts].tolist(), bounds, bounds[1:], strict=False):
            self._rows_of_term[term] += rows[start:end]
        self._sets += sets
        self._sizes.extend([len(each) // TERM.itemsize for each in sets])

    def with_each(self, terms: bytes) -> Numbers:
        """Gives the cosine of `terms` with each row. Two empty sets count as alike."""
        sizes, asked = self._sizes.rows, np.frombuffer(terms, TERM).tolist()
        if not asked:
            return np.array(sizes == 0, np.float32)
        shared, rare = np.zeros(len(sizes), np.uint16), []
        for term in asked:
            if len(self._rows_of_term.get(term, b"")) > len(sizes) // BITMAP_FROM:
                self._move_to_bitmap(term)
            if (bitmap := self._bitmaps.get(term)) is not None:
                shared += np.unpackbits(bitmap, count=len(sizes))
            rare.append(self._rows_of_term.get(term, b""))
        np.add.at(shared, np.frombuffer(b"".join(rare), np.uint32), np.uint16(1))
        cosines: Numbers = shared / np.sqrt(np.maximum(sizes, 1) * len(asked))
        return cosines

    def has_any(self, terms: Iterable[int]) -> NDArray[np.bool_]:
        known = [term for term in terms if term in self._rows_of_term or term in self._bitmaps]
        return self.with_each(bytes(np.array(known, TERM))) > 0 if known else np.zeros(len(self._sets), bool)

    def terms_at(self, row: int) -> set[int]:
        return as_set(self._sets[row])

    def _move_to_bitmap(self, term: int) -> None:
        """Moves a term's rows to a bitmap, which for a common term is smaller and quicker to count."""
        has = np.unpackbits(self._bitmaps.get(term, np.zeros(1, np.uint8)), count=len(self._sizes))
        has[np.frombuffer(self._rows_of_term.pop(term), np.uint32)] = 1
        self._bitmaps[term] = np.packbits(has)

    def with_all(self, terms: bytes, rows: Rows) -> float:
        """Measures the overlap of `terms` with the terms that every one of the rows has."""
        sets = [as_set(terms), *map(self.terms_at, rows.tolist())]
        return len(set.intersection(*sets)) / max(
            float(np.sqrt(len(sets[0]) * self._sizes.rows[rows].mean())), 1
        )

    def among(self, rows: Rows) -> Numbers:
        """Gives the cosine of each of these rows with each other."""
        terms, owners = _by_term([self._sets[row] for row in rows.tolist()])
        # A term that only one set has adds nothing, and most terms are such.
        repeats = np.flatnonzero(terms[1:] == terms[:-1])
        columns = np.cumsum(np.diff(repeats, prepend=-2) > 1) - 1
        has = np.zeros((len(rows), columns.max(initial=-1) + 1), np.float32)
        has[owners[repeats], columns] = has[owners[repeats + 1], columns] = 1
        sizes = self._sizes.rows[rows]
        scales, empty = 1 / np.sqrt(np.maximum(sizes, 1)), np.flatnonzero(sizes == 0)
        cosines: Numbers = has @ has.T
        cosines *= scales
        cosines *= scales[:, None]
        cosines[empty[:, None], empty] = 1
        np.fill_diagonal(cosines, 1)
        return cosines


def as_set(terms: bytes | None) -> set[int]:
    return set(np.frombuffer(terms or b"", TERM).tolist())


def _by_term(sets: Sequence[bytes]) -> tuple[NDArray[np.uint32], Rows]:
    """Gives all the sets' terms in rising order, and beside each the position of its set."""
    owners = np.repeat(np.arange(len(sets), dtype=np.uint64), [len(each) // TERM.itemsize for each in sets])
    # Sorting the pairs as one number is several times quicker than an argsort.
    pairs = np.sort(np.frombuffer(b"".join(sets), TERM).astype(np.uint64) << np.uint64(32) | owners)
    return (pairs >> np.uint64(32)).astype(TERM), pairs.astype(np.uint32).astype(np.intp)
