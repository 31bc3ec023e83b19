"""How likely each attempt of a scope is to be right, by Bayesian logistic regression on its signals.

The weights start at `PRIOR`, and the scope's plain verdicts move them. Authors' records and the witnesses'
votes depend on each other, and are estimated in turn, as in the method of Dawid and Skene.
"""

from typing import NamedTuple

import numpy as np

from artifacts_server.server.features.examples.confidence import signals
from artifacts_server.server.features.examples.confidence.signals import Attempts, Floats, Groups, Witnesses
from artifacts_server.server.features.examples.sql.example_features import Origin

PRIOR = {
    "base": 0.0,
    "author": 2.0,
    "same_outcome": 0.8,
    "other_outcome": -0.3,
    "same_program": 0.3,
    "same_tools": 0.2,
    "verdicts_on_outcome": 3.0,
    "is_refuted": -1.5,
    "verdicts_on_program": 1.0,
    "verdicts_on_tools": 1.0,
    "trouble": -0.5,
    "is_unsound": -2.0,
    "followers": 1.5,
    "judges": 1.0,
}
"""Each signal's weight in log odds, before any verdict."""
PRIOR_SPREAD, SPREAD_OF_BASE = 0.3, 1.5
NEWTON_STEPS = 8
MOST_FITTED = 5000
"""The regression reads this many judged attempts, the newest."""
VERDICT_WEIGHT, AUTHOR_PRIOR = 2, 12
"""In an author's record, a verdict and the scope's mean count as so many attempts that others answered."""
ROUNDS = 2
MOST_UNVERIFIED = 0.99

COUNTS = ("same_outcome", "other_outcome", "program_right", "program_wrong")

_INHERITED = ("author", "same_outcome", "other_outcome", "same_program", "same_tools")
_COLUMN = {name: place for place, name in enumerate(PRIOR)}
INHERITED = [_COLUMN[name] for name in _INHERITED]
"""The columns of the signals that a copy takes from its source."""
SHARED_BY = {
    "author": [_COLUMN["author"]],
    "program": [_COLUMN["same_program"], _COLUMN["verdicts_on_program"]],
    "tools": [_COLUMN["same_tools"], _COLUMN["verdicts_on_tools"]],
}
"""For each key, the columns of the signals in which the attempts that have it are nearly alike."""


class Estimate(NamedTuple):
    weights: Floats
    signals: Floats
    """A row for each attempt, and a column for each of `PRIOR`. None uses the attempt's own verdict."""
    counts: Floats
    """A row for each attempt, and a column for each of `COUNTS`."""


def chance(log_odds: Floats) -> Floats:
    return np.asarray(np.clip((1 + np.tanh(log_odds / 2)) / 2, 1 - MOST_UNVERIFIED, MOST_UNVERIFIED))


def estimate(attempts: Attempts) -> Estimate:
    """Fits the model to a scope's attempts, which must be given oldest first."""
    has_source = attempts.source >= 0
    attempts = attempts._replace(
        program=np.where(has_source, attempts.program[attempts.source], attempts.program)
    )
    witnesses, ones = Witnesses(attempts), np.ones(len(attempts.verdict))
    is_judged, is_right = attempts.verdict != 0, attempts.verdict > 0
    agreement, on_program = witnesses.agreement(ones), signals.verdicts_on(attempts, attempts.program)
    columns = {
        **_direct_signals(attempts, witnesses),
        "author": 0 * ones,
        **_in_logs(agreement),
        "verdicts_on_program": signals.log_odds(*on_program),
        "verdicts_on_tools": signals.log_odds(*signals.verdicts_on(attempts, attempts.tools)),
        "followers": signals.followers(attempts),
        "judges": signals.judges(attempts),
    }
    # Only a verdict or another witness says anything about an author.
    is_contested = agreement.same_outcome + agreement.other_outcome > 0
    heard = np.where(is_judged, VERDICT_WEIGHT, witnesses.votes * is_contested)
    if heard.any():
        authors = Groups(attempts.author)
        for _ in range(ROUNDS):
            by_others = np.sum([PRIOR[name] * columns[name] for name in PRIOR if name != "author"], axis=0)
            columns["author"] = _records(authors, np.where(is_judged, is_right, chance(by_others)), heard)
            columns |= _in_logs(witnesses.agreement(_vote_weights(attempts, columns["author"])))
    for name in _INHERITED:
        columns[name] = _as_its_source(attempts, columns[name], PRIOR[name])
    table = np.column_stack([columns[name] for name in PRIOR])
    fitted = np.flatnonzero(is_judged)[-MOST_FITTED:]
    counts = np.column_stack([agreement.same_outcome, agreement.other_outcome, *on_program])
    return Estimate(_fit(table[fitted], is_right[fitted] * 1.0), table, counts)


def revise_questions(attempts: Attempts, table: Floats, counts: Floats) -> tuple[Floats, Floats]:
    """Updates the signals and counts of all the attempts at some questions. Authors keep their records."""
    is_alone = len(np.unique(attempts.question)) == len(table)
    witnesses = None if is_alone else Witnesses(attempts)
    for name, signal in _direct_signals(attempts, witnesses).items():
        table[:, _COLUMN[name]] = signal
    weighed = counts[:, :2] = np.zeros((len(table), 2))
    if witnesses:
        counts[:, :2] = np.transpose(witnesses.agreement(np.ones(len(table)))[:2])
        weighed = np.transpose(witnesses.agreement(_vote_weights(attempts, table[:, _COLUMN["author"]]))[:2])
    originals = np.flatnonzero(attempts.origin != Origin.COPIED)
    table[originals[:, None], [_COLUMN["same_outcome"], _COLUMN["other_outcome"]]] = np.log1p(
        weighed[originals]
    )
    return table, counts


def revise_programs(attempts: Attempts, table: Floats, counts: Floats) -> tuple[Floats, Floats]:
    """Updates the signals and counts of all the runs of some programs, after a verdict on one."""
    on_program = signals.verdicts_on(attempts, attempts.program)
    table[:, _COLUMN["verdicts_on_program"]], counts[:, 2:] = (
        signals.log_odds(*on_program),
        np.transpose(on_program),
    )
    return table, counts


def _direct_signals(attempts: Attempts, witnesses: Witnesses | None) -> dict[str, Floats]:
    """Gives the signals that follow from an attempt itself, and from the verdicts at its question."""
    ones = np.ones(len(attempts.verdict))
    return {
        "base": ones,
        "verdicts_on_outcome": witnesses.verdicts_on_outcome() if witnesses else 0 * ones,
        "is_refuted": witnesses.is_refuted() if witnesses else 0 * ones,
        "trouble": np.log1p(attempts.trouble),
        "is_unsound": ones * ~attempts.is_sound,
    }


def _vote_weights(attempts: Attempts, author: Floats) -> Floats:
    return 2 * np.where(attempts.verdict != 0, attempts.verdict > 0, chance(PRIOR["author"] * author))


def _in_logs(agreement: signals.Agreement) -> dict[str, Floats]:
    return {name: np.log1p(count) for name, count in agreement._asdict().items()}


def _records(authors: Groups, rightness: Floats, weights: Floats) -> Floats:
    """Gives the log odds by which each author's other attempts are right more often than the scope's."""
    mean = np.clip(np.average(rightness, weights=weights), 0.05, 0.95)
    right = authors.total(rightness * weights) - rightness * weights + AUTHOR_PRIOR * mean
    share = right / (authors.total(weights) - weights + AUTHOR_PRIOR)
    return np.asarray(np.log(share / (1 - share) * (1 - mean) / mean))


def _as_its_source(attempts: Attempts, signal: Floats, weight: float) -> Floats:
    """Gives a copy its source's signal. If that is gone, it keeps only what speaks against it."""
    own = np.where((attempts.origin == Origin.COPIED) & (signal * weight > 0), 0, signal)
    return np.where(attempts.source >= 0, own[attempts.source], own)


def _fit(table: Floats, is_right: Floats) -> Floats:
    """Finds the likeliest weights by Newton's method. A signal never comes to mean its opposite."""
    prior = np.array([*PRIOR.values()])
    precision = np.where(prior == 0, SPREAD_OF_BASE, PRIOR_SPREAD) ** -2.0
    weights, is_free = prior.copy(), np.ones(len(prior), bool)
    while len(table):
        for _ in range(NEWTON_STEPS):
            predicted, free = chance(table @ weights), table[:, is_free]
            slope = free.T @ (is_right - predicted) - (precision * (weights - prior))[is_free]
            curve = (free.T * (predicted * (1 - predicted))) @ free + np.diag(precision[is_free])
            step = np.linalg.solve(curve, slope)
            weights[is_free] += step / max(1, np.abs(step).max())
        if not (is_reversed := weights * prior < 0).any():
            break
        weights[is_reversed], is_free[is_reversed] = 0, False
    return weights
