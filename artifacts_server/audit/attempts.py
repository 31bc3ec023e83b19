"""Running the user's own agent on tasks: a question goes to its standard input, and it prints its answer."""

import asyncio
from collections.abc import Callable, Sequence
from typing import Any

from pydantic import BaseModel

from artifacts_server.audit.commands import run_command
from artifacts_server.audit.tasks import Task, is_right
from artifacts_server.common.intervals import wilson


class Attempt(BaseModel):
    task_id: str
    expected: str | None
    answer: str | None
    error: str | None
    right: bool | None
    """None if the agent answered, and the task has no answer to score against."""


async def attempt_all(
    command: str, tasks: Sequence[Task], concurrency: int, seconds: float, report: Callable[[Attempt], None]
) -> list[Attempt]:
    slots = asyncio.Semaphore(concurrency)

    async def attempt(task: Task) -> Attempt:
        async with slots:
            answer, error = await _ask(command, task, seconds)
        # An agent may print its progress first, so its last line counts as an answer too.
        readings = [] if error else [answer, answer.rpartition("\n")[2]]
        right = (
            any(is_right(each, task.answer) for each in readings) if task.answer else False if error else None
        )
        report(
            made := Attempt(
                task_id=task.task_id, expected=task.answer, answer=answer or None, error=error, right=right
            )
        )
        return made

    return await asyncio.gather(*map(attempt, tasks))


async def _ask(command: str, task: Task, seconds: float) -> tuple[str, str | None]:
    """Runs the command once, and returns what it printed and why it failed, if it did."""
    asked = "\n\n".join(filter(None, [task.question, task.guidelines])) + "\n"
    done = await run_command(command, asked, {"ARTIFACTS_TASK_ID": task.task_id.replace("\0", "")}, seconds)
    return done.output, done.failure


def summarize(attempts: Sequence[Attempt]) -> dict[str, Any]:
    scored = [each.right for each in attempts if each.right is not None]
    return {
        "tasks": len(attempts),
        "scored": len(scored),
        "right": sum(scored),
        "interval": wilson(sum(scored), len(scored)) if scored else None,
        "attempts": [each.model_dump() for each in attempts],
    }
