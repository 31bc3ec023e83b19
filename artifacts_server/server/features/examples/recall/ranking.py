"""Ranking a scope's examples for a question: a shortlist, then similarity, programs and confidence."""

import re
from collections.abc import Callable, Sequence
from itertools import islice
from statistics import median
from typing import NamedTuple

import numpy as np

from artifacts_server.server.features.examples.recall import (
    choosing,
    masking,
    programs,
    questions,
    similarity,
)
from artifacts_server.server.features.examples.recall.arrays import Numbers, Rows, best_of_groups, highest
from artifacts_server.server.features.examples.recall.neighbours import Vector
from artifacts_server.server.features.examples.recall.overlap import as_set
from artifacts_server.server.features.examples.recall.questions import ReadQuestion
from artifacts_server.server.features.examples.recall.scope_index import ScopeIndex
from artifacts_server.server.features.examples.recall.similarity import Likeness
from artifacts_server.server.features.examples.sql.example_features import Features
from artifacts_server.server.features.examples.sql.examples import VERIFIED, WITHDRAWN
from artifacts_server.wire.examples import SearchExamples
from artifacts_server.wire.vocabulary import RELATED_SCORE

SHORTLIST = 150
"""How many shapes the shortlist holds."""
CONTENDERS = 100
FEW_SHAPES = 2000
"""Up to this many shapes are compared exactly, even where there is a graph."""


OPPOSITE_PENALTY = 0.25
"""The share of its score that a question loses if it negates what the other asks for."""
OPPOSITE_BETWEEN = (0.4, 0.8)
"""The similarities over which that penalty sets in. Questions that differ anyway are no opposites."""
MOST_IF_NEGATION_DIFFERS = 0.85
MOST_NEGATIONS = 20
RELATED_PART = 0.25
"""The least similarity of an example that answers one part of a question with several."""
UNANSWERED_SHARE = 0.5

_BETWEEN_PARTS = re.compile(
    r"(?i)\b(?:and|then|also|plus|as well as|along with|und|dann|et|puis|y|и)\b|[?;.] |[。？和并及]|그리고"
)
[_ANY_NEGATION] = as_set(questions.hashed({questions.ANY_NEGATION}))
_STOP_WORDS = as_set(questions.hashed({*masking.stems(masking.STOP_WORDS)}))


def _content_words(text: str) -> set[int]:
    return as_set(questions.hashed({*masking.stems(masking.words(text))})) - _STOP_WORDS


def eligible(index: ScopeIndex, request: SearchExamples) -> Rows:
    """Gives the slots that the request allows, the latest first."""
    is_eligible = index.standings.rows == VERIFIED if request.verified else index.standings.rows != WITHDRAWN
    is_eligible &= index.tasks.rows != index.task_numbers.get(request.exclude_task or "", -1)
    if request.tools is not None:
        is_eligible &= index.fitting(request.tools)
    return np.flatnonzero(is_eligible)[::-1]


def closest_in_wording(index: ScopeIndex, asked: Features, request: SearchExamples) -> list[str]:
    """Gives the ids of the eligible examples whose wording is closest to the question's."""
    slots = _newest_first(index, eligible(index, request))
    wording = index.wording.with_each(asked.terms)[index.shape_rows.rows[slots]]
    return [index.ids[slot] for slot in slots[highest(wording, SHORTLIST)]]


def _newest_first(index: ScopeIndex, slots: Rows) -> Rows:
    """Orders slots so that of equals the newest wins, in whatever order this node learned of them."""
    return np.array(sorted(slots.tolist(), key=index.ids.__getitem__, reverse=True), np.intp)


class Ranked(NamedTuple):
    example_id: str
    score: float


class Ranking:
    """The ranking of one scope's examples for one question."""

    def __init__(
        self, index: ScopeIndex, asked: ReadQuestion, vector: Vector, unrelated_cosine: float
    ) -> None:
        self._index, self._shape, self._asked, self._vector = index, asked.shape, asked.features, vector
        self._unrelated_cosine = unrelated_cosine
        self._shape_rows, self._tasks = index.shape_rows.rows, index.tasks.rows
        self._wording = index.wording.with_each(self._asked.terms)

    def best(self, request: SearchExamples, confidences: Callable[[list[str]], Numbers]) -> list[Ranked]:
        """Finds the best example of each of the best `k` tasks."""
        index = self._index
        if not len(allowed := eligible(index, request)):
            return []
        slots = _newest_first(index, self._shortlist(allowed, request.k))
        rows, shape_of = np.unique(self._shape_rows[slots], return_inverse=True)
        vectors = index.vectors.vectors_at(rows)
        alike = Likeness(
            self._meaning(vectors @ self._vector)[shape_of],
            self._wording[rows][shape_of],
            index.literals.with_each(self._asked.literals)[slots],
        )
        similarities = self._penalise_negation(self._similarities(alike, slots, vectors, shape_of), slots)
        trusted = confidences([index.ids[slot] for slot in slots.tolist()])
        penalty = self._program_penalty(alike, similarities, trusted, slots, shape_of)
        scores = similarities if penalty is None else similarities * (1 - penalty)

        leader, signatures = scores.argmax(), index.programs.rows[slots]
        is_like_leader = shape_of == shape_of[leader]
        if penalty is not None and signatures[leader].any():
            is_like_leader |= (signatures == signatures[leader]).all(axis=1)
        ranked = choosing.best(scores, trusted, self._tasks[slots], is_like_leader, request.k)
        found = [(int(slots[position]), score) for position, score in ranked]
        if len(found) == request.k > 1:
            found[-1] = self._another_program(found, slots, similarities, trusted) or found[-1]
        return [Ranked(index.ids[slot], round(score, 5)) for slot, score in found]

    def _penalise_negation(self, similarities: Numbers, slots: Rows) -> Numbers:
        """Lowers the similarity of the examples that differ from the question in what they negate."""
        index, negated = self._index, as_set(self._asked.negated)
        is_opposite = index.negated.has_any(as_set(self._asked.terms + self._asked.literals) - negated)[slots]
        for term in islice(sorted(negated), MOST_NEGATIONS):
            has_it = (
                index.wording.has_any([term])[self._shape_rows[slots]] | index.literals.has_any([term])[slots]
            )
            is_opposite |= has_it & ~index.negated.has_any([term])[slots]
        differs = index.negated.has_any([_ANY_NEGATION])[slots] != (_ANY_NEGATION in negated)
        capped = np.minimum(similarities, MOST_IF_NEGATION_DIFFERS - (1 - similarities) / 4)
        opposed = similarities * (1 - OPPOSITE_PENALTY * similarity.ramp(similarities, *OPPOSITE_BETWEEN))
        return np.asarray(np.where(is_opposite, opposed, np.where(differs, capped, similarities)), np.float32)

    def _another_program(
        self, found: Sequence[tuple[int, float]], slots: Rows, similarities: Numbers, trusted: Numbers
    ) -> tuple[int, float] | None:
        """Finds an example for the part of the question that copies of one program leave unanswered."""
        index, chosen = self._index, [slot for slot, _ in found]
        program = index.programs.rows[chosen[0]]
        if not program.any() or (index.programs.rows[chosen] != program).any():
            return None
        parts = [part for text in _BETWEEN_PARTS.split(self._shape) if (part := _content_words(text))]
        if len(parts) < 2:
            return None
        is_copy = (index.programs.rows[slots] == program).all(axis=1)
        copies = np.unique(self._shape_rows[slots[is_copy]])
        answered = set[int]().union(*map(index.wording.terms_at, copies))
        # A part is open if the copies' questions lack half of its words.
        unanswered = set[int]().union(
            *(part - answered for part in parts if 2 * len(part - answered) >= len(part))
        )
        is_fit = ~is_copy & ~np.isin(self._tasks[slots], self._tasks[chosen]) & (trusted >= choosing.DOUBTFUL)
        is_fit &= index.wording.has_any(unanswered)[self._shape_rows[slots]] & (similarities >= RELATED_PART)
        for each in highest(np.where(is_fit, similarities, -1), min(CONTENDERS, int(is_fit.sum()))):
            terms = index.wording.terms_at(self._shape_rows[slots[each]])
            if len(terms & unanswered) >= UNANSWERED_SHARE * len(unanswered):
                return int(slots[each]), min(max(float(similarities[each]), RELATED_SCORE), found[-1][1])
        return None

    def _meaning(self, cosines: Numbers) -> Numbers:
        return similarity.ramp(cosines, self._unrelated_cosine, 1)

    def _shortlist(self, eligible: Rows, k: int) -> Rows:
        """Picks the examples of the closest shapes. They cover `k` tasks, if there are so many."""
        shape_of, tasks = self._shape_rows[eligible], self._tasks[eligible]
        is_offered = np.zeros(len(self._wording), bool)
        is_offered[shape_of] = True
        offered = np.flatnonzero(is_offered)
        near = (
            self._index.vectors.likely_nearest(self._vector, SHORTLIST) if len(offered) > FEW_SHAPES else None
        )
        if near is not None:
            rows = np.union1d(near[is_offered[near]], offered[highest(self._wording[offered], SHORTLIST)])
            found = self._of_shapes(eligible, rows[highest(self._rough_scores(rows), SHORTLIST)])
            if len(np.unique(self._tasks[found[:FEW_SHAPES]])) >= k:
                return found
        closeness = np.zeros(len(self._wording), np.float32)
        closeness[offered] = self._rough_scores(offered)
        of_tasks = shape_of[best_of_groups(closeness[shape_of], tasks, k)]
        return self._of_shapes(
            eligible, np.concatenate([offered[highest(closeness[offered], SHORTLIST)], of_tasks])
        )

    def _rough_scores(self, rows: Rows) -> Numbers:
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
        nearest_templates = self._shape_rows[slots[highest(alike.wording, similarity.NEAREST_TEMPLATES)]]
        return similarity.score(
            alike._replace(meaning=similarity.without_hubs(alike.meaning, centrality[shape_of])),
            self._index.wording.with_all(self._asked.terms, nearest_templates),
        )

    def _program_penalty(
        self, alike: Likeness, similarities: Numbers, trusted: Numbers, slots: Rows, shape_of: Rows
    ) -> Numbers | None:
        """Gives the share of its score that each example loses for its program.

        One example represents each shape: the likeliest to be right. Returns None where programs say nothing.
        """
        index = self._index
        representatives = best_of_groups(similarities + trusted, shape_of, len(slots))
        representatives = representatives[index.programs.rows[slots[representatives]].any(axis=1)]
        agreement = programs.agreement(index.programs.rows[slots[representatives]])
        if not similarity.trust_in_programs(agreement, agreement):  # No questions could give more trust.
            return None
        rows = self._shape_rows[slots[representatives]]
        vectors = index.vectors.vectors_at(rows)
        among = similarity.kernel(
            Likeness(
                self._meaning(vectors @ vectors.T),
                index.wording.among(rows),
                index.literals.among(slots[representatives]),
            )
        )
        if not (trust := similarity.trust_in_programs(among, agreement)):
            return None
        trust *= programs.consistency(index.programs.rows[slots], self._tasks[slots], representatives)
        learned = trust * similarity.program_penalty(
            Likeness(*(each[representatives] for each in alike)), among, agreement
        )
        # A shape with no program neither leads nor trails its closest neighbours.
        of_shapes = np.full(
            shape_of.max() + 1, median(learned[: similarity.NEAREST_TEMPLATES].tolist()), np.float32
        )
        of_shapes[shape_of[representatives]] = learned
        return of_shapes[shape_of]
