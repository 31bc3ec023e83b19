"""Letting verdicts reorder the examples that similarity has ranked.

An example is only ever compared with the one whose place it might take. A bad record thus sinks an example
below others of its kind, and not below an unrelated one that has had easier questions.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from artifacts_server.server.features.examples.recall.arrays import Numbers, Rows
from artifacts_server.server.features.examples.recall.neighbours import Vector
from artifacts_server.server.features.examples.recall.programs import Signatures
from artifacts_server.server.features.examples.recall.similarity import ramp
from artifacts_server.wire.examples import RELATED_SCORE

# Each of these is the lead in score that it makes up for. Being verified counts twice among kin.
VERIFIED_LEAD = 0.05
LEAD_PER_LOG_ODDS = 0.22
LONGEST_LEAD = 0.4

PRIOR = 0.7
"""The credit and the blame that an example starts with."""
NOISE_IN_LOG_ODDS = 0.3
# Two questions are kin by their meaning or by their wording.
KIN_MEANING, KIN_WORDING = (0.55, 0.8), (0.3, 0.55)
SAME_KIND = 0.97
WITHIN_A_KIND = 0.3
"""How much a closer question still matters, where the code to copy is the same."""


class Contenders(NamedTuple):
    """The examples that verdicts may reorder. Each field has an entry for each, the best score first."""

    scores: Numbers
    similarities: Numbers
    """The scores before anything was learned from programs, which a wrong program may have swayed."""
    tasks: Rows
    is_verified: NDArray[np.bool_]
    credit: Numbers
    blame: Numbers
    vectors: Vector
    wording: Numbers
    """The overlap in wording of each example with each other."""
    programs: Signatures | None
    """The programs' signatures, or None where programs say nothing."""


def best(among: Contenders, k: int) -> list[tuple[int, float]]:
    """Gives the position and score of the best example of each of `k` tasks.

    Verdicts change who gets a score, not the scores.
    """
    firsts = np.sort(np.unique(among.tasks, return_index=True)[1])[:k]
    odds = np.log((among.credit + PRIOR) / (among.blame + PRIOR))
    is_left = np.ones(len(among.scores), bool)
    ranked = []
    for score in among.scores[firsts].tolist():
        leader = int(is_left.argmax())
        winner = int(np.where(is_left, _margins(among, odds, leader), -np.inf).argmax())
        winner = _verified_of_task(among, odds, winner)
        ranked.append((winner, score))
        is_left &= among.tasks != among.tasks[winner]
    return ranked


def _margins(among: Contenders, odds: Numbers, leader: int) -> Numbers:
    """Weighs each example's lead in record and verdicts against how far its score is behind."""
    meaning = among.vectors @ among.vectors[leader]
    is_same_kind = meaning >= SAME_KIND
    if among.programs is not None and among.programs[leader].any():
        is_same_kind |= (among.programs == among.programs[leader]).all(axis=1)
    kinship = np.max(
        [ramp(meaning, *KIN_MEANING), ramp(among.wording[leader], *KIN_WORDING), is_same_kind], axis=0
    )
    by_record = kinship * _leads_by_record(among, odds, leader, is_same_kind)
    by_verdict = (
        VERIFIED_LEAD * (1 + kinship) * (among.is_verified.astype(np.float32) - among.is_verified[leader])
    )
    behind = among.scores[leader] - among.scores
    less_alike = np.maximum(among.similarities[leader] - among.similarities, 0)
    less_alike[is_same_kind] *= WITHIN_A_KIND
    margins: Numbers = (
        by_record + by_verdict - np.where(by_record > 0, np.minimum(behind, less_alike), behind)
    )
    return margins


def _leads_by_record(
    among: Contenders, odds: Numbers, leader: int, is_same_kind: NDArray[np.bool_]
) -> Numbers:
    # Another kind's good record may only mean that its questions are easy, so it counts for little.
    ahead = np.where(is_same_kind, odds, np.minimum(odds, NOISE_IN_LOG_ODDS)) - odds[leader]
    leads = np.sign(ahead) * np.clip(LEAD_PER_LOG_ODDS * (np.abs(ahead) - NOISE_IN_LOG_ODDS), 0, LONGEST_LEAD)
    # Where the leader's peers fail as it does, the questions are hard and the leader is not to blame.
    credit, blame = (each[is_same_kind].sum() - each[leader] for each in (among.credit, among.blame))
    peers_do_well = credit / (credit + blame) if credit + blame > 0.001 else 1
    return np.asarray(np.where(is_same_kind, leads, leads * peers_do_well), np.float32)


def _verified_of_task(among: Contenders, odds: Numbers, winner: int) -> int:
    """Prefers a verified example of the winner's task, unless it is unrelated or has misled other runs."""
    if among.is_verified[winner]:
        return winner
    is_related = among.similarities >= min(RELATED_SCORE, among.similarities[winner] - VERIFIED_LEAD)
    has_not_misled = odds >= min(odds[winner], 0) - 1
    better = (among.tasks == among.tasks[winner]) & among.is_verified & is_related & has_not_misled
    return int(better.argmax()) if better.any() else winner
