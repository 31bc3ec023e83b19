"""The two arms compared, task by task."""

import math
import random
from collections.abc import Sequence
from statistics import fmean, quantiles
from typing import Any

from artifacts_server.codemode.evaluation.tasks import Task, is_right
from artifacts_server.codemode.evaluation.trials import ARMS, Trial

RESAMPLES = 2000


def compare(tasks: Sequence[Task], trials: Sequence[Trial]) -> dict[str, Any]:
    found = {(trial.task_id, trial.question, trial.arm): trial for trial in trials}
    pairs = [(task, [found[task.task_id, task.question, arm] for arm in ARMS]) for task in tasks]
    right = [[is_right(trial.answer, task.answer) for trial in both] for task, both in pairs if task.answer]
    measures: dict[str, Sequence[Sequence[float]]] = {"accuracy": right} if right else {}
    for name in ("steps", "executions", "tokens"):
        measures[name] = [[getattr(trial, name) for trial in both] for _, both in pairs]
    only_baseline, only_examples = right.count([True, False]), right.count([False, True])
    return {
        "tasks": len(tasks),
        "scored": len(right),
        "measures": {name: _paired(values) for name, values in measures.items()},
        "only_baseline_right": only_baseline,
        "only_examples_right": only_examples,
        "mcnemar_p": mcnemar(only_baseline, only_examples),
    }


def _paired(values: Sequence[Sequence[float]]) -> dict[str, Any]:
    """`interval` is the 95% bootstrap interval of the mean difference."""
    differences = [after - before for before, after in values]
    chance = random.Random(0)
    cuts = quantiles((fmean(chance.choices(differences, k=len(differences))) for _ in range(RESAMPLES)), n=40)
    return {
        **{arm: fmean(each[position] for each in values) for position, arm in enumerate(ARMS)},
        "difference": fmean(differences),
        "interval": [cuts[0], cuts[-1]] if len(differences) > 1 else None,
    }


def mcnemar(only_first: int, only_second: int) -> float:
    """Exact and two-sided: how often a fair coin would split the tasks on which they differ so unevenly."""
    differing = only_first + only_second
    tail = sum(math.comb(differing, count) for count in range(min(only_first, only_second) + 1))
    return min(1.0, 2 * tail / (1 << differing))
