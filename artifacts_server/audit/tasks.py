"""Tasks in DABstep's format, and whether an answer is right."""

import math
import re
from pathlib import Path

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from artifacts_server.client import ArtifactsError
from artifacts_server.common.validation import Problem

MAX_QUESTION_CHARACTERS = 16_000

_NUMBER = re.compile(r"([-+]?(?:\d{1,3}(?:,\d{3})+|\d*)(?:\.(\d+))?)")


class Task(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True, str_strip_whitespace=True)

    task_id: str = Field(min_length=1, max_length=256)
    question: str = Field(min_length=1, max_length=MAX_QUESTION_CHARACTERS)
    guidelines: str | None = None
    answer: str | None = None
    """The expected answer. Without one, the task counts for steps and tokens alone."""


def read_tasks(path: Path) -> list[Task]:
    tasks: dict[str, Task] = {}
    try:
        lines = path.read_text(encoding="utf-8-sig").split("\n")
    except UnicodeDecodeError as problem:
        raise ArtifactsError(f"{path} is not UTF-8: see byte {problem.start}") from None
    for number, line in enumerate(lines, 1):
        if line.strip():
            try:
                task = Task.model_validate_json(line)
            except ValidationError as invalid:
                raise ArtifactsError(
                    f"{path}, line {number}: {Problem.first_of(invalid).describe()}"
                ) from None
            if tasks.setdefault(task.task_id, task) is not task:
                raise ArtifactsError(f"{path}, line {number}: the task_id {task.task_id} is used twice")
    if not tasks:
        raise ArtifactsError(f"{path} holds no tasks")
    return list(tasks.values())


def is_right(answer: str | None, expected: str) -> bool:
    """Compares answers, ignoring case, spacing, a list's order, and digits beyond those expected."""
    if answer is None:
        return False
    if _same(answer, expected):
        return True
    given, wanted = (
        [each for each in re.split("[,;]", text.strip().strip("[]")) if each.strip()]
        for text in (answer, expected)
    )
    for item in wanted:
        if (match := next((each for each in given if _same(each, item)), None)) is None:
            return False
        given.remove(match)
    return not given


def _same(answer: str, expected: str) -> bool:
    ours, theirs = (
        re.sub(r"[\s$€£%]", "", text.casefold()).removesuffix(".").strip("\"'") for text in (answer, expected)
    )
    given, wanted = _NUMBER.fullmatch(ours), _NUMBER.fullmatch(theirs)
    if not (given and wanted and re.search(r"\d", ours) and re.search(r"\d", theirs)):
        return ours == theirs
    tolerance = 0.5000001 * 10 ** -len(wanted[2]) if wanted[2] else 0
    first, second = (float(match[1].replace(",", "")) for match in (given, wanted))
    return math.isclose(first, second, rel_tol=1e-9 if wanted[2] else 0, abs_tol=tolerance)
