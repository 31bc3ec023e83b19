"""Learning from a scope's programs which of the examples near a question are of its kind.

Kernel ridge regression predicts the question's program from its neighbours' questions and programs. It is
fitted anew for each search, on the shortlist alone. So its cost does not grow with the scope, there is no
model to keep, and an example teaches from when it is added until it is withdrawn.
"""

import numpy as np

from artifacts_server.server.features.examples.recall.columns import Numbers
from artifacts_server.server.features.examples.recall.similarity import Likeness, ramp

MEANING, WORDING, LITERALS = 0.5, 0.4, 0.1
RIDGE = 0.1
# How much more often than by chance the closest questions have the same program.
TRUSTED_FROM, TRUSTED_AT = 0.05, 0.3
STRENGTH = 0.9
FEWEST_EXAMPLES = 6


def trust(among: Likeness, agreement: Numbers) -> float:
    """0 where programs say nothing about questions: they are all the same, all different, or shuffled."""
    if (count := len(agreement)) < FEWEST_EXAMPLES:
        return 0
    by_chance = (agreement.sum() - count) / (count * (count - 1))
    closest = (_kernel(among) - 2 * np.eye(count)).argmax(axis=1)
    gain = (agreement[np.arange(count), closest].mean() - by_chance) / max(1 - by_chance, 0.05)
    return float(ramp(gain, TRUSTED_FROM, TRUSTED_AT))


def misfit(to_question: Likeness, among: Likeness, agreement: Numbers) -> Numbers:
    """The share of its score that each example loses, because another's program is likelier."""
    kernel = _kernel(among).astype(np.float64) + RIDGE * np.eye(len(agreement))
    predicted = agreement @ np.linalg.solve(kernel, _kernel(to_question))
    return ramp(STRENGTH * np.minimum(predicted.max() - predicted, 1), 0, 1)


def _kernel(alike: Likeness) -> Numbers:
    kernel: Numbers = MEANING * alike.meaning + WORDING * alike.wording + LITERALS * alike.literals
    return kernel
