"""Ranking a scope's examples for a question: a shortlist, then similarity, programs and verdicts."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from artifacts_server.memory.examples import learning, programs, similarity, standings
from artifacts_server.memory.examples.columns import Numbers, Rows
from artifacts_server.memory.examples.neighbours import Vector
from artifacts_server.memory.examples.picking import best_of_groups, highest
from artifacts_server.memory.examples.scope_index import ScopeIndex
from artifacts_server.memory.examples.similarity import Likeness
from artifacts_server.storage.catalog.example_features import Features
from artifacts_server.storage.catalog.examples import VERIFIED, WITHDRAWN
from artifacts_server.wire.examples import SearchExamples

SHORTLIST = 150
"""In shapes."""
CONTENDERS = 100
FEW_SHAPES = 2000
"""So many are compared exactly, also where there is a graph."""


class Ranked(NamedTuple):
    example_id: str
    score: float


class Ranking:
    def __init__(self, index: ScopeIndex, asked: Features, vector: Vector, unrelated_cosine: float) -> None:
        self._index, self._asked, self._vector = index, asked, vector
        self._unrelated_cosine = unrelated_cosine
        self._shape_rows, self._tasks = index.shape_rows.rows, index.tasks.rows
        self._wording = index.wording.with_each(asked.terms)

    def best(self, request: SearchExamples) -> list[Ranked]:
        """The best example of each of the best `k` tasks."""
        index = self._index
        is_eligible = (
            index.standings.rows == VERIFIED if request.verified else index.standings.rows != WITHDRAWN
        )
        is_eligible &= self._tasks != index.task_numbers.get(request.exclude_task or "", -1)
        if not is_eligible.any():
            return []
        slots = self._shortlist(np.flatnonzero(is_eligible)[::-1], request.k)  # Of equals, the newest wins.
        rows, shape_of = np.unique(self._shape_rows[slots], return_inverse=True)
        vectors = index.vectors.of(rows)
        alike = Likeness(
            self._meaning(vectors @ self._vector)[shape_of],
            self._wording[rows][shape_of],
            index.literals.with_each(self._asked.literals)[slots],
        )
        similarities = self._similarities(alike, slots, vectors, shape_of)
        misfit = self._misfit(alike, similarities, slots, shape_of)
        scores = similarities if misfit is None else similarities * (1 - misfit)

        if self._is_verified(slots).any() or index.credit_and_blame.rows[slots].any():
            chosen = self._contenders(slots, scores, similarities, request.k)
            slots, shape_of = slots[chosen], shape_of[chosen]
            contenders = standings.Contenders(
                *(scores[chosen], similarities[chosen], self._tasks[slots], self._is_verified(slots)),
                index.credit_and_blame.rows[slots, 0],
                index.credit_and_blame.rows[slots, 1],
                vectors[shape_of],
                index.wording.among(rows)[np.ix_(shape_of, shape_of)],
                None if misfit is None else index.programs.rows[slots],
            )
            ranked = standings.best(contenders, request.k)
        else:
            ranked = [
                (each, float(scores[each])) for each in best_of_groups(scores, self._tasks[slots], request.k)
            ]
        return [Ranked(index.ids[slots[position]], round(score, 5)) for position, score in ranked]

    def _is_verified(self, slots: Rows) -> NDArray[np.bool_]:
        return np.equal(self._index.standings.rows[slots], VERIFIED)

    def _meaning(self, cosines: Numbers) -> Numbers:
        return similarity.ramp(cosines, self._unrelated_cosine, 1)

    def _shortlist(self, eligible: Rows, k: int) -> Rows:
        """The examples of the closest shapes. They are of `k` tasks, if there are so many."""
        shape_of, tasks = self._shape_rows[eligible], self._tasks[eligible]
        is_offered = np.zeros(len(self._wording), bool)
        is_offered[shape_of] = True
        offered = np.flatnonzero(is_offered)
        near = (
            self._index.vectors.likely_nearest(self._vector, SHORTLIST) if len(offered) > FEW_SHAPES else None
        )
        if near is not None:
            rows = np.union1d(near[is_offered[near]], offered[highest(self._wording[offered], SHORTLIST)])
            found = self._of_shapes(eligible, rows[highest(self._roughly(rows), SHORTLIST)])
            if len(np.unique(self._tasks[found[:FEW_SHAPES]])) >= k:
                return found
        closeness = np.zeros(len(self._wording), np.float32)
        closeness[offered] = self._roughly(offered)
        of_tasks = shape_of[best_of_groups(closeness[shape_of], tasks, k)]
        return self._of_shapes(
            eligible, np.concatenate([offered[highest(closeness[offered], SHORTLIST)], of_tasks])
        )

    def _roughly(self, rows: Rows) -> Numbers:
        return similarity.roughly(
            self._meaning(self._index.vectors.cosines(self._vector, rows)), self._wording[rows]
        )

    def _of_shapes(self, slots: Rows, rows: Rows) -> Rows:
        is_wanted = np.zeros(len(self._wording), bool)
        is_wanted[rows] = True
        return slots[is_wanted[self._shape_rows[slots]]]

    def _similarities(self, alike: Likeness, slots: Rows, vectors: Vector, shape_of: Rows) -> Numbers:
        mean = self._index.vectors.mean
        usual = float(mean @ mean)
        belongs = similarity.ramp(
            self._meaning(self._vector @ mean), 0, max(usual - self._unrelated_cosine, 0.01)
        )
        centrality = belongs * (vectors @ mean - usual) / (1 - self._unrelated_cosine)
        witnesses = self._shape_rows[slots[highest(alike.wording, similarity.TEMPLATE_WITNESSES)]]
        return similarity.score(
            alike._replace(meaning=similarity.without_hubs(alike.meaning, centrality[shape_of])),
            self._index.wording.with_all(self._asked.terms, witnesses),
        )

    def _misfit(self, alike: Likeness, similarities: Numbers, slots: Rows, shape_of: Rows) -> Numbers | None:
        """None where programs say nothing. One example speaks for each shape: a verified one, if any."""
        index = self._index
        speakers = best_of_groups(similarities + self._is_verified(slots), shape_of, len(slots))
        speakers = speakers[index.programs.rows[slots[speakers]].any(axis=1)]
        agreement = programs.agreement(index.programs.rows[slots[speakers]])
        rows = self._shape_rows[slots[speakers]]
        vectors = index.vectors.of(rows)
        among = Likeness(
            self._meaning(vectors @ vectors.T),
            index.wording.among(rows),
            index.literals.among(slots[speakers]),
        )
        if not (trust := learning.trust(among, agreement)):
            return None
        learned = trust * learning.misfit(Likeness(*(each[speakers] for each in alike)), among, agreement)
        # A shape with no program neither leads nor trails its closest neighbours.
        of_shapes = np.full(
            shape_of.max() + 1, np.median(learned[: similarity.TEMPLATE_WITNESSES]), np.float32
        )
        of_shapes[shape_of[speakers]] = learned
        return of_shapes[shape_of]

    def _contenders(self, slots: Rows, scores: Numbers, similarities: Numbers, k: int) -> Rows:
        """The positions of those that verdicts may put first, by falling score."""
        tasks, is_verified = self._tasks[slots], self._is_verified(slots)
        credit, blame = self._index.credit_and_blame.rows[slots].T
        found = [best_of_groups(scores, tasks, k + CONTENDERS)]
        for is_wanted in (blame == 0, credit > blame, is_verified):
            wanted = np.flatnonzero(is_wanted)
            found.append(wanted[highest(similarities[wanted], CONTENDERS)])
        positions = np.unique(np.concatenate(found))
        of_those_tasks = np.flatnonzero(is_verified & np.isin(tasks, tasks[positions]))
        verified = of_those_tasks[
            best_of_groups(scores[of_those_tasks], tasks[of_those_tasks], len(positions))
        ]
        positions = np.union1d(positions, verified)
        return positions[np.argsort(-scores[positions], kind="stable")]
