"""Unit vectors, compared exactly while they are few and through an HNSW graph once they are many."""

import threading
from typing import Any

import numpy as np
from numpy.typing import NDArray

from artifacts_server.server.features.examples.recall.arrays import Column, Rows

Vector = NDArray[np.float32]

STORED_AS = np.dtype("<f4")
GRAPH_STEP = 128
# The graph keeps a copy of each vector, so it gets only their principal components.
GRAPH_SHARE, FEWEST_COMPONENTS, SAMPLED_ROWS = 1 / 3, 128, 2000
COMPARED_AT_ONCE = 1024


class Neighbours:
    """An append-only set of vectors. Its graph may lag behind the rows, and another thread fills it."""

    def __init__(self) -> None:
        self.in_graph = 0
        self._matrix: Column[np.floating[Any]] = Column(np.float32)
        self._sum = np.zeros(1)
        self._is_summed = Column(np.bool_)
        self._graph: Any = None
        self._components: Vector = np.zeros((0, 0), np.float32)
        self._builder: threading.Thread | None = None
        # hnswlib cannot be queried while it is being added to.
        self._graph_lock = threading.Lock()

    def extend(self, vectors: Vector) -> None:
        self._matrix.extend(vectors)
        self._is_summed.extend(np.zeros(len(vectors)))

    def average(self, rows: Rows) -> None:
        """Makes `mean` that of these rows, each counted once."""
        is_wanted = np.zeros(self.count, bool)
        is_wanted[rows] = True
        changed = np.flatnonzero(is_wanted != self._is_summed.rows)
        for start in range(0, len(changed), COMPARED_AT_ONCE):
            some = changed[start : start + COMPARED_AT_ONCE]
            self._sum = self._sum + np.where(is_wanted[some], 1.0, -1.0) @ self.vectors_at(some)
        self._is_summed.rows[:] = is_wanted

    @property
    def count(self) -> int:
        return len(self._matrix)

    @property
    def dimensions(self) -> int:
        return int(self._matrix.rows.shape[1]) if self.count else 0

    @property
    def mean(self) -> Vector:
        return (self._sum / np.count_nonzero(self._is_summed.rows)).astype(np.float32)

    def vectors_at(self, rows: Rows) -> Vector:
        return self._matrix.rows[rows].astype(np.float32, copy=False)

    def cosines(self, query: Vector, rows: Rows) -> Vector:
        # Copying a row takes several times as long as comparing it.
        if len(rows) * 5 > self.count and self._matrix.rows.dtype == np.float32:
            return np.asarray(self._matrix.rows @ query, np.float32)[rows]
        parts = np.array_split(rows, len(rows) // COMPARED_AT_ONCE + 1)
        return np.concatenate([self.vectors_at(part) @ query for part in parts])

    def keep_graph(self) -> None:
        """Has a thread add the rows that the graph lacks."""
        if self.in_graph > self.count * 0.9:  # Few rows are then read here, so half the precision will do.
            self._matrix.convert(np.float16)
        if self.count - self.in_graph >= GRAPH_STEP and not (self._builder and self._builder.is_alive()):
            self._builder = threading.Thread(target=self._fill_graph, daemon=True)
            self._builder.start()

    def _fill_graph(self) -> None:
        while self.in_graph < self.count:
            self.extend_graph()

    def likely_nearest(self, query: Vector, count: int) -> Rows | None:
        """Gives the graph's nearest rows and all that it lacks, or None if an exact search is better."""
        if self.in_graph <= max(count, self.count * 0.9) or not self._graph_lock.acquire(blocking=False):
            return None
        try:
            found = self._graph.knn_query(self._components @ query, k=count, num_threads=1)[0][0]
            return np.concatenate([found.astype(np.intp), np.arange(self.in_graph, self.count)])
        except RuntimeError:  # The graph reached fewer than `count` rows.
            return None
        finally:
            self._graph_lock.release()

    def extend_graph(self) -> None:
        import hnswlib

        start, end = self.in_graph, min(self.count, self.in_graph + GRAPH_STEP)
        with self._graph_lock:
            if self._graph is None:
                sample = self.vectors_at(np.arange(0, self.count, self.count // SAMPLED_ROWS + 1))
                kept = max(FEWEST_COMPONENTS, round(self.dimensions * GRAPH_SHARE))
                self._components = (
                    np.linalg.svd(sample - sample.mean(axis=0), full_matrices=False).Vh[:kept].copy()
                )
                # Close vectors stay close in distance, even if the components miss most of their subject.
                self._graph = hnswlib.Index("l2", len(self._components))
                self._graph.init_index(self.count, M=16, ef_construction=100)
            if end > self._graph.get_max_elements():
                self._graph.resize_index(end * 5 // 4)
            self._graph.add_items(
                self._matrix.rows[start:end] @ self._components.T, np.arange(start, end), num_threads=1
            )
            self.in_graph = end
