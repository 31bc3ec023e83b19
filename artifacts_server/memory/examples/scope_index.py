"""One scope's examples in memory, and their ranking."""

from array import array
from typing import NamedTuple

import numpy as np

from artifacts_server.memory.examples import masking
from artifacts_server.memory.examples.masking import Masked
from artifacts_server.memory.examples.neighbours import Neighbours, Rows, Vector
from artifacts_server.memory.examples.overlap import Overlaps
from artifacts_server.storage.catalog.examples import Candidate

# A score is a weighted power mean. The high power lets shared wording decide only when much is shared,
# which marks the same kind of question; otherwise meaning decides. Literals only break ties.
POWER = 4
WORDING, MEANING, LITERALS = 0.958, 0.04, 0.002
SHORTLIST = 200


class Ranked(NamedTuple):
    example_id: str
    score: float


class ScopeIndex:
    def __init__(self) -> None:
        self.seen_change = 0
        self.vectors = Neighbours()
        self._wording = Overlaps()
        self._row_of_shape: dict[int, int] = {}
        # From here on, one entry per example. A withdrawn one keeps its slot.
        self._literals = Overlaps()
        self._ids: list[str] = []
        self._shape_rows = array("i")
        self._tasks = array("i")
        self._withdrawn = array("b")
        self._slot_of_id: dict[str, int] = {}
        self._task_numbers: dict[str, int] = {}

    def __len__(self) -> int:
        return len(self._ids)

    def has_shape(self, shape_id: int) -> bool:
        return shape_id in self._row_of_shape

    def add_shape(self, shape_id: int, text: str, vector: Vector) -> None:
        self.vectors.append(vector)
        self._wording.append(masking.terms(text))
        self._row_of_shape[shape_id] = len(self._row_of_shape)

    def offer(self, example: Candidate) -> None:
        if example.id in self._slot_of_id:
            self._withdrawn[self._slot_of_id[example.id]] = False
            return
        self._slot_of_id[example.id] = len(self._ids)
        self._ids.append(example.id)
        self._literals.append(masking.mask(example.question).literals)
        self._shape_rows.append(self._row_of_shape[example.shape_id])
        self._tasks.append(self._task_numbers.setdefault(example.task, len(self._task_numbers)))
        self._withdrawn.append(False)

    def withdraw(self, example_id: str) -> None:
        if example_id in self._slot_of_id:
            self._withdrawn[self._slot_of_id[example_id]] = True

    def withdraw_all(self) -> None:
        self._withdrawn = array("b", [True]) * len(self._ids)

    def rank(self, question: Masked, vector: Vector, k: int, exclude_task: str | None) -> list[Ranked]:
        """The best example of each of the best `k` tasks."""
        if not self._ids:
            return []
        tasks = np.array(self._tasks)
        ties = LITERALS * self._literals.with_each(question.literals)
        ties[
            np.array(self._withdrawn, bool) | (tasks == self._task_numbers.get(exclude_task or "", -1))
        ] = -np.inf
        wording = WORDING * self._wording.with_each(masking.terms(question.shape)) ** POWER

        def best_among(rows: Rows | None) -> list[Ranked]:
            shapes = np.full(len(wording), -np.inf, np.float32)
            chosen = slice(None) if rows is None else rows
            shapes[chosen] = wording[chosen] + MEANING * np.clip(self.vectors.cosines(vector, rows), 0, 1)
            return self._best_per_task(shapes[np.array(self._shape_rows)] + ties, tasks, k)

        near = self.vectors.likely_nearest(vector, SHORTLIST)
        if near is not None:
            alike = np.argpartition(wording, -SHORTLIST)[-SHORTLIST:]
            if len(ranked := best_among(np.concatenate([near, alike]))) == k:
                return ranked
        return best_among(None)

    def _best_per_task(self, scores: Vector, tasks: Rows, k: int) -> list[Ranked]:
        slots = np.flatnonzero(scores > -np.inf)[::-1]  # Of equals, the newest wins.
        scores, tasks = scores[slots], tasks[slots]
        ranked: list[Ranked] = []
        while len(ranked) < k and len(slots) and scores[best := scores.argmax()] > -np.inf:
            ranked.append(Ranked(self._ids[slots[best]], round(float(scores[best]) ** (1 / POWER), 6)))
            scores[tasks == tasks[best]] = -np.inf
        return ranked
