"""Picking the examples whose verdicts would improve the most future searches.

Future questions are taken to be like the stored ones. Each example is worth its confidence, times the
questions that it would serve better than any verified example does. The queue takes the best, supposes it
verified, and goes on: the greedy method for facility location.
"""

import heapq
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from artifacts_server.server.features.examples.recall import choosing, similarity
from artifacts_server.server.features.examples.recall.arrays import Numbers, Rows, best_of_groups
from artifacts_server.server.features.examples.recall.scope_index import ScopeIndex
from artifacts_server.server.features.examples.sql.examples import VERIFIED, WITHDRAWN

MOST_SHAPES = 1000
"""The queue weighs so many shapes of the newest unverified examples, and so many that are verified."""


class Pick(NamedTuple):
    gain: float
    example_id: str
    questions: int
    """How many stored questions it would serve, which no verified example does."""


class Shapes(NamedTuple):
    """What the queue needs of an index. The first shapes are those of `best`."""

    best: list[str]
    """For each shape that has an unverified example, the likeliest to be right."""
    is_verified: Rows
    demand: Numbers
    meaning: Numbers
    wording: Numbers


def compare_shapes(index: ScopeIndex, waiting: Mapping[str, float]) -> Shapes:
    """Compares the verified shapes and those of the waiting examples, given with their confidences."""
    slots = index.slots_of(waiting)
    ids, shape_of = [index.ids[slot] for slot in slots], index.shape_rows.rows
    firsts = np.sort(np.unique(shape_of[slots], return_index=True)[1])[:MOST_SHAPES]
    best = best_of_groups(np.array([waiting[each] for each in ids], np.float32), shape_of[slots], len(slots))
    best = best[np.isin(shape_of[slots[best]], shape_of[slots[firsts]])]
    rows, verified = shape_of[slots[best]], np.unique(shape_of[index.standings.rows == VERIFIED])
    rows = np.concatenate([rows, np.setdiff1d(verified, rows)[-MOST_SHAPES:]])
    # Many attempts at one task are one question.
    pairs = np.unique(
        np.column_stack([shape_of, index.tasks.rows])[index.standings.rows != WITHDRAWN], axis=0
    )
    vectors = index.vectors.vectors_at(rows)
    return Shapes(
        best=[ids[each] for each in best],
        is_verified=np.flatnonzero(np.isin(rows, verified)),
        demand=np.bincount(pairs[:, 0], minlength=index.vectors.count)[rows].astype(np.float32),
        meaning=similarity.ramp(vectors @ vectors.T, 0, 1),
        wording=index.wording.among(rows),
    )


def picks(shapes: Shapes, waiting: Mapping[str, float], limit: int) -> list[Pick]:
    scores = (shapes.meaning + shapes.wording) / 2
    # A future question is not a stored one, and is as far from that as its closest neighbour is.
    closest = (scores - np.eye(len(scores), dtype=np.float32)).max(axis=1, keepdims=True, initial=0)
    kinship = choosing.kinship(scores, closest)
    np.fill_diagonal(kinship, 1)
    served = kinship[:, shapes.is_verified].max(axis=1, initial=0)
    kinship, confidences = kinship[:, : len(shapes.best)], np.array([waiting[each] for each in shapes.best])
    chosen: list[Pick] = []
    while len(chosen) < min(limit, len(shapes.best)):
        gains = shapes.demand @ np.maximum(kinship - served[:, None], 0) * confidences
        if gains[best := int(gains.argmax())] <= 0:
            break
        questions = shapes.demand @ ((kinship[:, best] >= 0.5) & (served < 0.5))
        chosen.append(Pick(float(gains[best]), shapes.best[best], int(questions)))
        served = np.maximum(served, kinship[:, best])
    # After those, the least certain example teaches the model most.
    taken = {each.example_id for each in chosen}
    rest = heapq.nsmallest(limit, waiting, key=lambda each: abs(waiting[each] - 0.5))
    return chosen + [Pick(-abs(waiting[each] - 0.5), each, 0) for each in rest if each not in taken]
