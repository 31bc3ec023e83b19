"""How alike two questions are, and what a scope's programs say about that."""

from typing import NamedTuple

import numpy as np

from artifacts_server.server.features.examples.recall.arrays import Numbers

LITERALS = 0.22
LEAST_WORDING, MOST_WORDING = 0.15, 3.15
# How much of its wording a question shares with all of its closest examples, if they follow a template.
TEMPLATE_FROM, TEMPLATE_AT = 0.32, 0.55
NEAREST_TEMPLATES = 3
HUB_PENALTY = 4
# With no example close in meaning, wording is alike by accident: "How many X are there?" fits any subject.
OTHER_SUBJECT, SAME_SUBJECT = 0.2, 0.5


class Likeness(NamedTuple):
    meaning: Numbers
    wording: Numbers
    literals: Numbers


def ramp(value: Numbers | float, start: float, end: float) -> Numbers:
    """Rises evenly from 0 at `start` to 1 at `end`, and is flat outside them."""
    return np.asarray(np.minimum(np.maximum((value - start) / (end - start), 0), 1), np.float32)


def roughly(meaning: Numbers, wording: Numbers) -> Numbers:
    """Gives a cheap score, which is good enough to choose a shortlist."""
    return meaning + wording / np.float32(2)


def without_hubs(meaning: Numbers, centrality: Numbers) -> Numbers:
    """Lowers the likeness of vague examples, which are close to all that their scope is asked.

    `centrality` says by how much each is closer than most.
    """
    return np.clip(meaning - HUB_PENALTY * centrality * meaning * (1 - meaning), 0, 1)


def score(alike: Likeness, shared_wording: float) -> Numbers:
    """Scores by meaning, or by wording if the question follows a template, which embeddings blur."""
    weight = LEAST_WORDING + (MOST_WORDING - LEAST_WORDING) * ramp(shared_wording, TEMPLATE_FROM, TEMPLATE_AT)
    mean = (alike.meaning + weight * alike.wording) / (1 + weight)
    same_subject = ramp(np.maximum(alike.meaning, alike.wording**2).max(), OTHER_SUBJECT, SAME_SUBJECT)
    scores: Numbers = mean * (1 - LITERALS * (1 - alike.literals) / (1 + weight)) * (1 + same_subject) / 2
    return scores


# Kernel ridge regression predicts the question's program from its neighbours' questions and programs. It is
# fitted anew for each search, on the shortlist alone. So its cost does not grow with the scope, there is no
# model to keep, and an example teaches from when it is added until it is withdrawn.


MEANING_WEIGHT, WORDING_WEIGHT, LITERALS_WEIGHT = 0.5, 0.4, 0.1
RIDGE = 0.1
# How much more often than by chance the closest questions have the same program.
TRUSTED_FROM, TRUSTED_AT = 0.05, 0.3
STRENGTH = 0.9
FEWEST_EXAMPLES = 6


def trust_in_programs(among: Numbers, agreement: Numbers) -> float:
    """Measures how much programs say about questions. It is 0 if they are all alike, unlike or shuffled."""
    if (count := len(agreement)) < FEWEST_EXAMPLES:
        return 0
    by_chance = (agreement.sum() - count) / (count * (count - 1))
    closest = (among - 2 * np.eye(count, dtype=np.float32)).argmax(axis=1)
    gain = (agreement[np.arange(count), closest].mean() - by_chance) / max(1 - by_chance, 0.05)
    return float(ramp(gain, TRUSTED_FROM, TRUSTED_AT))


def program_penalty(to_question: Likeness, among: Numbers, agreement: Numbers) -> Numbers:
    """Gives the share of its score that each example loses because another's program is likelier."""
    ridged = among + RIDGE * np.eye(len(among))
    predicted = agreement @ np.linalg.solve(ridged, kernel(to_question)).astype(np.float32)
    return ramp(STRENGTH * np.minimum(predicted.max() - predicted, 1), 0, 1)


def kernel(alike: Likeness) -> Numbers:
    mixed: Numbers = (
        MEANING_WEIGHT * alike.meaning + WORDING_WEIGHT * alike.wording + LITERALS_WEIGHT * alike.literals
    )
    return mixed
