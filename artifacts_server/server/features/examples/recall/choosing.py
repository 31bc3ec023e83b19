"""Choosing among similar examples those that are likeliest to be right, and of the asker's kind."""

import numpy as np
from numpy.typing import NDArray

from artifacts_server.server.features.examples.recall.arrays import Numbers, Rows, best_of_groups
from artifacts_server.wire.vocabulary import RELATED_SCORE

EVEN_AT_GAP, GAP_WIDTH = 0.2, 0.08
"""An example that scores this far below the best is as often of another kind as of the asker's."""
# Where many tasks are clearly closer, even a small gap marks another kind.
CLEARLY_CLOSER, EVEN_AT_TASKS, LEAST_IF_CROWDED = 0.04, 12, 0.4
UNVERIFIED = 0.8
"""Agreement exposes a wrong run better than it proves a right one, so its confidence counts for less."""
DOUBTFUL = 1 / 3
"""An example with less confidence than this is left out if the first is twice as likely to be right."""


def kinship(scores: Numbers, best: Numbers) -> Numbers:
    """Estimates how likely examples are to be of a question's kind, given the best score that it found."""
    likely = 1 / (1 + np.exp((best - scores - EVEN_AT_GAP) / GAP_WIDTH))
    return np.asarray(likely * (scores >= RELATED_SCORE), np.float32)


def best(
    scores: Numbers, confidences: Numbers, tasks: Rows, is_like_leader: NDArray[np.bool_], k: int
) -> list[tuple[int, float]]:
    """Gives the position and score of the best example of each of up to `k` tasks.

    Confidence changes which related example gets a score, and not the scores. One that has the closest
    example's shape or program `is_like_leader`, and counts as of its kind whatever its score.
    """
    is_related = scores >= RELATED_SCORE
    leaders = best_of_groups(scores, tasks, len(scores))
    closer = np.searchsorted(-scores[leaders], -scores - CLEARLY_CLOSER)
    crowding = np.maximum(1 / (1 + (closer / EVEN_AT_TASKS) ** 2), LEAST_IF_CROWDED)
    own = kinship(scores, scores.max()) * crowding
    own[is_like_leader & is_related & (confidences > confidences[leaders[0]])] = own[leaders[0]]
    # A verified run is of its task's kind, however its question was worded.
    of_tasks = np.zeros(tasks.max() + 1)
    of_tasks[tasks[leaders]] = own[leaders]
    likely = np.where(confidences == 1, of_tasks[tasks], own * confidences * UNVERIFIED)
    worth = np.where(is_related, 1 + likely + scores * 1e-6, scores)
    if is_related[first := worth.argmax()]:
        is_doubtful = (confidences < DOUBTFUL) & (2 * confidences <= confidences[first])
        worth[is_related & is_doubtful] = -1
    chosen = best_of_groups(worth, tasks, k)
    return [
        (int(each), float(place if is_related[each] else scores[each]))
        for each, place in zip(chosen, scores[leaders[:k]], strict=True)
        if worth[each] > -1
    ]
