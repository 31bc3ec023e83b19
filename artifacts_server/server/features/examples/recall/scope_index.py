"""One scope's examples in memory. A shape has a row. An example has a slot, even once it is withdrawn."""

from collections.abc import Iterable, Sequence
from itertools import islice

import numpy as np
from cachetools import LRUCache
from numpy.typing import NDArray

from artifacts_server.server.features.examples.recall import programs, questions
from artifacts_server.server.features.examples.recall.arrays import Column, Rows
from artifacts_server.server.features.examples.recall.neighbours import Neighbours, Vector
from artifacts_server.server.features.examples.recall.overlap import Overlaps
from artifacts_server.server.features.examples.sql.examples import WITHDRAWN, Candidate
from artifacts_server.server.features.examples.tools import Toolbox

REMEMBERED_TOOLBOXES = 32

_NO_PROGRAM = bytes(programs.HASHES * programs.STORED_AS.itemsize)


class ScopeIndex:
    def __init__(self) -> None:
        # These have an entry for each row.
        self.vectors = Neighbours()
        self.wording = Overlaps()
        # These have an entry for each slot.
        self.ids: list[str] = []
        self.literals = Overlaps()
        self.negated = Overlaps()
        self.shape_rows = Column(np.intp)
        self.tasks = Column(np.intp)
        self.tools = Column(np.int32)
        self.standings = Column(np.int8)
        self.programs = Column(np.uint16)
        self._is_prepared = Column(np.bool_)
        self._questions = Column(np.int64)
        """A hash of what a slot cannot change. An example whose question is read anew gets a new slot."""

        self.task_numbers: dict[str, int] = {}
        self._tool_lists: dict[str, int] = {}
        self._fitting: LRUCache[tuple[str, ...], Column[np.bool_]] = LRUCache(REMEMBERED_TOOLBOXES)
        """For the tools of recent askers, whether they cover each of `_tool_lists`."""
        self._row_of_shape: dict[int, int] = {}
        self._slot_of_id: dict[str, int] = {}

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def wasted_slots(self) -> int:
        return int(np.count_nonzero(self.standings.rows == WITHDRAWN))

    def shapes_lacking(self, found: Iterable[Candidate]) -> set[int]:
        return {each.shape_id for each in found if each.standing != WITHDRAWN} - self._row_of_shape.keys()

    def update(self, found: Sequence[Candidate], new_shapes: Sequence[int], vectors: Vector) -> None:
        """Adds or updates examples. `new_shapes` are the shapes that it lacks, in the order of `vectors`."""
        offered = [_with_features(each) for each in found if each.standing != WITHDRAWN]
        if new_shapes:
            terms = {each.shape_id: each.terms or b"" for each in offered}
            self._row_of_shape.update(
                {shape: row for row, shape in enumerate(new_shapes, self.vectors.count)}
            )
            self.wording.extend([terms[shape] for shape in new_shapes])
            self.vectors.extend(vectors)
        if offered:
            self._add_slots([each for each in offered if not self._has_slot(each)])
            slots = [self._slot_of_id[each.id] for each in offered]
            self.standings.rows[slots] = [each.standing for each in offered]
            self.tools.rows[slots] = [_number(self._tool_lists, each.tools or "") for each in offered]
            self._is_prepared.rows[slots] = [each.tools is not None for each in offered]
            signatures = b"".join([each.program or _NO_PROGRAM for each in offered])
            self.programs.rows[slots] = np.frombuffer(signatures, programs.STORED_AS).reshape(len(slots), -1)

    def settle(self) -> None:
        """Ends a series of changes. Only the shapes that are on offer now count towards the mean."""
        self.vectors.average(self.shape_rows.rows[self.standings.rows != WITHDRAWN])

    def _has_slot(self, example: Candidate) -> bool:
        slot = self._slot_of_id.get(example.id)
        return slot is not None and self._questions.rows[slot] == _question_hash(example)

    def _add_slots(self, new: Sequence[Candidate]) -> None:
        self._slot_of_id.update({each.id: slot for slot, each in enumerate(new, len(self))})
        self.ids += [each.id for each in new]
        self._questions.extend([*map(_question_hash, new)])
        self.literals.extend([each.literals or b"" for each in new])
        self.negated.extend([each.negated or b"" for each in new])
        self.shape_rows.extend([self._row_of_shape[each.shape_id] for each in new])
        self.tasks.extend([_number(self.task_numbers, each.task) for each in new])
        self.tools.extend(np.zeros(len(new)))
        self.standings.extend(np.zeros(len(new)))
        self._is_prepared.extend(np.zeros(len(new)))
        self.programs.extend(np.zeros((len(new), programs.HASHES), np.uint16))

    def fitting(self, tools: Sequence[str]) -> NDArray[np.bool_]:
        """Says of each slot whether its example needs only these tools."""
        fits = self._fitting.setdefault(tuple(tools), Column(np.bool_))
        if new := len(self._tool_lists) - len(fits):
            toolbox, lists = Toolbox(tools), [*islice(reversed(self._tool_lists), new)]
            fits.extend([toolbox.has_all(each.splitlines()) for each in reversed(lists)])
        return fits.rows[self.tools.rows]

    def unprepared(self, example_ids: Iterable[str]) -> list[str]:
        """Picks the examples whose program, tools and evidence were not yet known when they were read."""
        return [each for each in example_ids if not self._is_prepared.rows[self._slot_of_id[each]]]

    def slots_of(self, example_ids: Iterable[str]) -> Rows:
        return np.array([self._slot_of_id[each] for each in example_ids if each in self._slot_of_id], np.intp)

    def withdraw(self, example_ids: Iterable[str]) -> None:
        self.standings.rows[self.slots_of(example_ids)] = WITHDRAWN

    def withdraw_all(self) -> None:
        self.standings.rows[:] = WITHDRAWN


def _number(numbers: dict[str, int], name: str) -> int:
    return numbers.setdefault(name, len(numbers))


def _question_hash(example: Candidate) -> int:
    return hash((example.shape_id, example.task, example.literals, example.negated or b""))


def _with_features(example: Candidate) -> Candidate:
    if example.question is None:
        return example
    made = questions.read(example.question).features
    return example._replace(terms=made.terms, literals=made.literals, negated=made.negated)
