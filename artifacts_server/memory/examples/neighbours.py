"""Unit vectors, compared exactly while they are few and through an HNSW graph once they are many."""

import threading
from typing import Any

import numpy as np
from numpy.typing import NDArray

Vector = NDArray[np.float32]
Rows = NDArray[np.intp]

GRAPH_STEP = 128


class Neighbours:
    """Rows are only ever appended. The graph may lag behind them, and is filled by another thread."""

    def __init__(self) -> None:
        self.count = 0
        self.in_graph = 0
        self._matrix: Vector = np.empty((0, 0), np.float32)
        self._graph: Any = None
        # hnswlib cannot be queried while it is being added to.
        self._graph_lock = threading.Lock()

    def append(self, vector: Vector) -> None:
        if self.count == len(self._matrix):
            grown = np.empty((max(64, self.count * 3 // 2), len(vector)), np.float32)
            if self.count:
                grown[: self.count] = self._matrix
            self._matrix = grown
        self._matrix[self.count] = vector
        self.count += 1

    @property
    def dimensions(self) -> int:
        return int(self._matrix.shape[1])

    def cosines(self, query: Vector, rows: Rows | None = None) -> Vector:
        chosen = self._matrix[: self.count] if rows is None else self._matrix[rows]
        # Not BLAS: its threads would fight the server for the cores.
        products: Vector = np.einsum("ij,j->i", chosen, query)
        return products

    def likely_nearest(self, query: Vector, count: int) -> Rows | None:
        """With every row that the graph lacks. None when an exact search is the better way."""
        if self.in_graph <= max(count, self.count * 0.9) or not self._graph_lock.acquire(blocking=False):
            return None
        try:
            found = self._graph.knn_query(query, k=count, num_threads=1)[0][0]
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
                self._graph = hnswlib.Index("ip", self.dimensions)
                self._graph.init_index(self.count, M=16, ef_construction=100)
            if end > self._graph.get_max_elements():
                self._graph.resize_index(end * 5 // 4)
            self._graph.add_items(self._matrix[start:end], np.arange(start, end), num_threads=1)
            self.in_graph = end
