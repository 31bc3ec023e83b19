"""How alike two questions are in meaning, in wording and in their literals, each from 0 to 1."""

from typing import NamedTuple

import numpy as np

from artifacts_server.server.features.examples.recall.columns import Numbers

LITERALS = 0.22
LEAST_WORDING, MOST_WORDING = 0.15, 3.15
# How much of its wording a question shares with all of its closest examples, if they follow a template.
TEMPLATE_FROM, TEMPLATE_AT = 0.32, 0.55
TEMPLATE_WITNESSES = 3
HUB_PENALTY = 4
# With no example close in meaning, wording is alike by accident: "How many X are there?" fits any subject.
OTHER_SUBJECT, SAME_SUBJECT = 0.2, 0.5


class Likeness(NamedTuple):
    meaning: Numbers
    wording: Numbers
    literals: Numbers


def ramp(value: Numbers | float, start: float, end: float) -> Numbers:
    """0 up to `start`, and 1 from `end` on."""
    return np.asarray(np.clip((value - start) / (end - start), 0, 1), np.float32)


def roughly(meaning: Numbers, wording: Numbers) -> Numbers:
    """Enough to choose a shortlist."""
    return meaning + wording / np.float32(2)


def without_hubs(meaning: Numbers, centrality: Numbers) -> Numbers:
    """A vague example is close to all that its scope is asked. `centrality` is by how much more than most."""
    return np.clip(meaning - HUB_PENALTY * centrality * meaning * (1 - meaning), 0, 1)


def score(alike: Likeness, shared_wording: float) -> Numbers:
    """Meaning decides, unless the question follows a template: an embedding hardly tells those apart."""
    weight = LEAST_WORDING + (MOST_WORDING - LEAST_WORDING) * ramp(shared_wording, TEMPLATE_FROM, TEMPLATE_AT)
    mean = (alike.meaning + weight * alike.wording) / (1 + weight)
    same_subject = ramp(np.maximum(alike.meaning, alike.wording**2).max(), OTHER_SUBJECT, SAME_SUBJECT)
    scores: Numbers = mean * (1 - LITERALS * (1 - alike.literals) / (1 + weight)) * (1 + same_subject) / 2
    return scores
