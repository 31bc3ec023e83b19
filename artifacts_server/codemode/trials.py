"""Running the trials, keeping each in a file so that an evaluation can go on, and comparing the arms."""

import asyncio
import math
import os
import secrets
from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any, Literal

from pydantic import BaseModel, ValidationError

from artifacts_server.audit.tasks import Task, is_right
from artifacts_server.codemode.agents import Agents
from artifacts_server.codemode.values import AgentError
from artifacts_server.common import intervals
from artifacts_server.common.concurrency import cancelled
from artifacts_server.wire.runs import Language

Arm = Literal["baseline", "examples"]
ARMS: tuple[Arm, ...] = ("baseline", "examples")


class Setup(BaseModel):
    """An evaluation's settings. Trials under different setups cannot be compared."""

    model: str
    language: Language
    steps: int
    connectors: list[str]


class Trial(BaseModel):
    task_id: str
    arm: Arm
    question: str
    answer: str | None
    steps: int
    executions: int
    tokens: int
    examples: list[str]
    repo: str
    scope: str
    setup: Setup


def read_trials(path: Path, setup: Setup) -> list[Trial]:
    """Reads the trials so far, and cuts an unfinished last line off the file."""
    data = path.read_bytes() if path.exists() else b""
    trials = []
    *lines, unfinished = data.split(b"\n")
    for number, line in enumerate(lines, 1):
        try:
            trials += [Trial.model_validate_json(line)] if line.strip() else []
        except ValidationError:
            raise AgentError(f"{path}, line {number}, is not a trial: name another file with --out") from None
    if unfinished and not trials and b'"arm":' not in unfinished:
        raise AgentError(f"{path} does not hold trials: name another file with --out")
    if other := next((trial.setup for trial in trials if trial.setup != setup), None):
        raise AgentError(f"{path} was begun with other settings ({other}): name another file with --out")
    if unfinished:  # The interruption came in the middle of a line.
        os.truncate(path, len(data) - len(unfinished))
    return trials


def _append(path: Path, trial: Trial) -> None:
    with path.open("ab") as file:
        file.write(trial.model_dump_json().encode() + b"\n")
        file.flush()
        os.fsync(file.fileno())


async def run_missing(
    agents: Agents,
    tasks: Sequence[Task],
    trials: list[Trial],
    setup: Setup,
    path: Path,
    concurrency: int,
    advance: Callable[[], None],
) -> None:
    """Runs the trials that are missing, and adds them to `trials` and the file.

    The examples arm learns from its own earlier tasks, never from the answers.
    """
    scope = trials[0].scope if trials else f"eval-{secrets.token_hex(4)}"
    done = {(trial.task_id, trial.question, trial.arm) for trial in trials}
    waiting = iter(
        [(task, arm) for task in tasks for arm in ARMS if (task.task_id, task.question, arm) not in done]
    )

    async def work() -> None:
        for task, arm in waiting:
            # Each trial has a new agent, so that its history is not a second source of examples.
            agent = f"{scope}-{arm}-{secrets.token_hex(6)}"
            reply = await agents.ask(
                agent,
                task.question,
                scope=scope,
                use_examples=arm == "examples",
                index=arm == "examples",
                task=task.task_id,
                guidelines=task.guidelines or "",
                language=setup.language,
                steps=setup.steps,
            )
            # An outage must not be scored as a wrong answer, or as examples that did not help.
            # But a conversation that outgrows the model would do so every time.
            outgrown = reply["steps"] and reply["modelStatus"] in (400, 413, 422)
            if problem := (not outgrown and reply["error"]) or next(iter(reply["warnings"]), None):
                raise AgentError(
                    f"task {task.task_id}: {problem}. Run the same command to go on from there", 502
                )
            trial = Trial(
                **{key: reply[key] for key in ("question", "answer", "steps", "executions", "examples")},
                task_id=task.task_id,
                arm=arm,
                tokens=sum(reply["tokens"].values()),
                repo=agents.repo(agent),
                scope=scope,
                setup=setup,
            )
            await asyncio.to_thread(_append, path, trial)
            trials.append(trial)
            advance()

    workers = [asyncio.create_task(work()) for _ in range(concurrency)]
    try:
        await asyncio.gather(*workers)
    finally:
        await cancelled(*workers)


def compare_arms(tasks: Sequence[Task], trials: Sequence[Trial]) -> dict[str, Any]:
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
        "measures": {name: _paired(values, name == "accuracy") for name, values in measures.items()},
        "only_baseline_right": only_baseline,
        "only_examples_right": only_examples,
        "mcnemar_p": mcnemar(only_baseline, only_examples),
    }


def _paired(values: Sequence[Sequence[float]], are_shares: bool) -> dict[str, Any]:
    """Gives each arm's mean, and the mean difference with its 95% interval."""
    differences = [after - before for before, after in values]
    interval = intervals.of_pairs(differences, are_shares=are_shares)
    return {
        **{arm: fmean(each[position] for each in values) for position, arm in enumerate(ARMS)},
        "difference": fmean(differences),
        "interval": interval and [*interval],
    }


def mcnemar(only_first: int, only_second: int) -> float:
    """Runs McNemar's exact two-sided test: how often a fair coin would split the tasks so unevenly."""
    differing = only_first + only_second
    tail = sum(math.comb(differing, count) for count in range(min(only_first, only_second) + 1))
    return min(1.0, 2 * tail / (1 << differing))
