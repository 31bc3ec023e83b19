"""What speaks for and against each attempt of a scope. No signal of an attempt uses its own verdict.

A *witness* is a token. It has one vote on a question, however many attempts it makes, and a copy has none.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from artifacts_server.server.features.examples.recall.arrays import Rows
from artifacts_server.server.features.examples.sql.example_features import Origin

Floats = NDArray[np.floating[Any]]
Flags = NDArray[np.bool_]
Keys = NDArray[np.int64]

MOST_VERDICTS_OF_A_TOKEN = 5
"""How many verdicts' weight one token has on a program or an outcome."""
# An untried judge is taken to be right 7 times in 10, on as little evidence as four verdicts.
JUDGE_AGREES, JUDGE_DIFFERS = 1.4, 0.6
# Examples that are shown together share an outcome, so a good record says less than a bad one.
PRIOR_TRIALS, BEST_RECORD = 0.7, 1.0


class Attempts(NamedTuple):
    """A scope's attempts. Each field has an entry for each, and a key of 0 stands for none."""

    question: Keys
    shape: Keys
    run: Keys
    witness: Keys
    author: Keys
    program: Keys
    tools: Keys
    outcomes: Keys
    """A column each for the answer, the result and the last tool's calls."""
    trouble: Keys
    origin: Keys
    source: Rows
    """The position of the attempt that a copy follows, or else -1."""
    is_sound: Flags
    """False for a run that failed, gave up or was rolled back."""
    verdict: Keys
    """1 for right, -1 for wrong, and 0 for none."""
    judged_by: Keys
    credit: Floats
    blame: Floats
    opinions: Keys
    """A row for each verdict of an automatic judge: the attempt's position, the judge, and 1 or -1."""


class Groups:
    """A division of attempts by their keys."""

    def __init__(self, *keys: NDArray[Any]) -> None:
        joined = np.zeros(len(keys[0]), np.int64)
        for key in keys:
            joined = joined * 0x1000_0000_0000_01B3 + key
        self._group = np.unique(joined, return_inverse=True)[1]

    def total(self, values: NDArray[Any]) -> Floats:
        """Gives each attempt the sum of `values` over its group."""
        return np.asarray(np.bincount(self._group, values)[self._group], np.float64)

    def shares(self, among: Flags) -> Floats:
        """Divides 1 among the chosen attempts of each group."""
        return among / np.maximum(self.total(among), 1)

    def firsts(self) -> Flags:
        return np.equal(
            np.unique(self._group, return_index=True)[1][self._group], np.arange(len(self._group))
        )


class _Poll:
    """A division of attempts in which each hears the other witnesses of its group."""

    def __init__(self, witness: Keys, *keys: Keys) -> None:
        self.everyone, self.own = Groups(*keys), Groups(*keys, witness)
        self._has_key = keys[-1] != 0

    def others(self, votes: Floats) -> Floats:
        return np.where(self._has_key, np.maximum(self.everyone.total(votes) - self.own.total(votes), 0), 0)


class Agreement(NamedTuple):
    """How many other witnesses side with each attempt, and how many against it."""

    same_outcome: Floats
    other_outcome: Floats
    same_program: Floats
    same_tools: Floats


class Witnesses:
    def __init__(self, attempts: Attempts) -> None:
        each = self._attempts = attempts
        # A fork's copy of a run is the same attempt again.
        is_first = Groups(each.question, each.run).firsts()
        can_vote = each.is_sound & is_first & (each.origin != Origin.COPIED) & (each.question != 0)
        self._question = _Poll(each.witness, each.question)
        self._outcome_keys = [column for column in each.outcomes.T if column.any()]
        self._outcomes = [_Poll(each.witness, each.question, key) for key in self._outcome_keys]
        self._program, self._tools = _Poll(each.witness, each.program), _Poll(each.witness, each.tools)
        self._kinds_of_outcome = np.count_nonzero(each.outcomes, axis=1)
        self.votes = self._question.own.shares(can_vote & (self._kinds_of_outcome > 0))
        self._program_votes = self._program.own.shares(can_vote)
        self._tool_votes = self._tools.own.shares(can_vote & (each.origin == Origin.ALONE))

    def agreement(self, weights: Floats) -> Agreement:
        """Counts the witnesses, each by its weight. An outcome that is the same in part counts in part."""
        votes = self.votes * weights
        same = self._over_outcomes([poll.others(votes) for poll in self._outcomes])
        return Agreement(
            same_outcome=same,
            other_outcome=np.maximum(self._question.others(votes) - same, 0) * (self._kinds_of_outcome > 0),
            same_program=self._program.others(self._program_votes * weights),
            same_tools=self._tools.others(self._tool_votes * weights),
        )

    def _over_outcomes(self, values: list[Floats]) -> Floats:
        return np.asarray(np.sum(values, axis=0) / np.maximum(self._kinds_of_outcome, 1), np.float64)

    def verdicts_on_outcome(self) -> Floats:
        each = self._attempts
        return self._over_outcomes(
            [log_odds(*verdicts_on(each, each.question, key)) for key in self._outcome_keys]
        )

    def is_refuted(self) -> Floats:
        """Measures how far another outcome of the question was judged right, and this one was not."""
        each = self._attempts
        is_right = (each.verdict > 0) & (self._kinds_of_outcome > 0)
        has_right = (self._question.everyone.total(is_right) > is_right) & (each.question != 0)
        differs = self._over_outcomes(
            [
                (poll.everyone.total(is_right) == is_right) * (key != 0)
                for poll, key in zip(self._outcomes, self._outcome_keys, strict=True)
            ]
        )
        return np.where(has_right, differs, 0)


def verdicts_on(attempts: Attempts, *keys: Keys) -> tuple[Floats, Floats]:
    """Counts the right and the wrong verdicts on the other attempts that have the same keys."""
    judged, weights = np.flatnonzero(attempts.verdict), np.zeros(len(attempts.verdict))
    if not len(judged):
        return weights, weights
    given = Groups(*(key[judged] for key in (*keys, attempts.judged_by))).total(np.ones(len(judged)))
    weights[judged] = np.minimum(1, MOST_VERDICTS_OF_A_TOKEN / given)
    groups = Groups(*keys)
    right, wrong = (
        (groups.total(own) - own) * (keys[-1] != 0)
        for own in (weights * (attempts.verdict > 0), weights * (attempts.verdict < 0))
    )
    return right, wrong


def log_odds(right: Floats, wrong: Floats) -> Floats:
    return np.asarray(np.log((right + 1) / (wrong + 1)))


def followers(attempts: Attempts) -> Floats:
    """Gives the log odds with which the runs that were shown each example were right.

    Where its peers' followers fare alike, the questions are hard or easy, and little is due to the example.
    """
    credit, blame, peers = attempts.credit, attempts.blame, Groups(attempts.shape)
    own = np.log((credit + PRIOR_TRIALS) / (blame + PRIOR_TRIALS))
    well, badly = peers.total(credit) - credit, peers.total(blame) - blame
    alike = np.where(own < 0, badly, well) / (well + badly + PRIOR_TRIALS / 2)
    return np.asarray(np.minimum(own, BEST_RECORD) * (1 - alike))


def weight_of_opinion(agreed: Any, differed: Any, fooled: Any, not_fooled: Any) -> Any:
    """Gives the log likelihood ratio of a judge's verdict.

    Where the plain verdict was the same as this one, the judge `agreed` or `differed`. Where it was the
    opposite, the judge was `fooled` into this one, or not.
    """
    prior = JUDGE_AGREES + JUDGE_DIFFERS
    if_true = (agreed + JUDGE_AGREES) / (agreed + differed + prior)
    return np.log(if_true * (fooled + not_fooled + prior) / (fooled + JUDGE_DIFFERS))


def judges(attempts: Attempts) -> Floats:
    """Weighs the strongest judge for each attempt against the strongest against it.

    Judges err alike, and names cost nothing, so their verdicts are not added up.
    """
    positions, judge, said = attempts.opinions.T
    truth, of_judge = attempts.verdict[positions], Groups(judge)

    def count(plain: int, own: int) -> Floats:
        """Counts the judge's other cases, in terms of each of its verdicts."""
        cases = [(truth == plain * sign) & (said == own * sign) for sign in (1, -1)]
        if_right, if_wrong = (of_judge.total(each) - each for each in cases)
        return np.asarray(np.where(said > 0, if_right, if_wrong))

    weights = said * weight_of_opinion(count(1, 1), count(1, -1), count(-1, 1), count(-1, -1))
    strongest_for, strongest_against = np.zeros((2, len(attempts.verdict)))
    np.maximum.at(strongest_for, positions, weights)
    np.minimum.at(strongest_against, positions, weights)
    return np.asarray(strongest_for + strongest_against)
