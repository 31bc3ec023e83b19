"""Running the user's own agent on tasks: a question goes to its standard input, and it prints its answer."""

import asyncio
import os
import signal
import tempfile
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, BinaryIO

from pydantic import BaseModel

from artifacts_server.audit.tasks import Task, is_right
from artifacts_server.common.intervals import wilson

KEPT_BYTES = 100_000
"""How much is read of the end of an agent's output."""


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
    # With pipes, a process that the agent leaves behind would keep this one waiting.
    with (
        tempfile.TemporaryFile() as question,
        tempfile.TemporaryFile() as out,
        tempfile.TemporaryFile() as err,
    ):
        question.write(asked.encode())
        question.seek(0)
        environment = os.environ | {"ARTIFACTS_TASK_ID": task.task_id.replace("\0", "")}
        process = await asyncio.create_subprocess_shell(
            command, stdin=question, stdout=out, stderr=err, env=environment, start_new_session=True
        )
        try:
            status = await asyncio.wait_for(process.wait(), seconds)
        except TimeoutError:
            return _end_of(out), f"it took over {seconds:g} s (--timeout)"
        finally:
            if process.returncode is None:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                await process.wait()
        last_words = _end_of(err).rpartition("\n")[2][:200]
        return _end_of(out), f"it exited with {status}: {last_words}".removesuffix(": ") if status else None


def _end_of(file: BinaryIO) -> str:
    file.seek(max(0, file.seek(0, os.SEEK_END) - KEPT_BYTES))
    return file.read().decode("utf-8-sig", "replace").strip()


def summarize(attempts: Sequence[Attempt]) -> dict[str, Any]:
    scored = [each.right for each in attempts if each.right is not None]
    return {
        "tasks": len(attempts),
        "scored": len(scored),
        "right": sum(scored),
        "interval": wilson(sum(scored), len(scored)) if scored else None,
        "attempts": [each.model_dump() for each in attempts],
    }
