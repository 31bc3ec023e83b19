"""Tasks in DABstep's format, and whether an answer is right."""

import re
from decimal import Decimal
from pathlib import Path

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from artifacts_server.client import ArtifactsError
from artifacts_server.common.validation import Problem

MAX_QUESTION_CHARACTERS = 16_000

_NUMBER = re.compile(r"([-+]?(?:\d{1,3}(?:,\d{3})+|\d*)(?:\.(\d+))?)")
_THOUSANDS = re.compile(r"(?<![\d.\[])(?<!\d,)\d{1,3}(?:,\d{3})+(?!,?\d)")
_UNIT = re.compile("[$€£%]")
# An expected answer with more decimals than this was printed from a float, whose last digits are noise.
_MOST_EXACT_DECIMALS = 8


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
    # Otherwise 1,500,000 and 1,000,500 would be one list in two orders.
    if _THOUSANDS.search(answer) and _THOUSANDS.search(expected):
        answer, expected = (
            _THOUSANDS.sub(lambda number: number[0].replace(",", ""), text) for text in (answer, expected)
        )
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
    our_units, their_units = ({*_UNIT.findall(text)} for text in (answer, expected))
    if our_units and their_units and our_units != their_units:
        return False
    ours, theirs = (
        "".join(_UNIT.sub("", text.casefold()).split()).removesuffix(".").strip("\"'")
        for text in (answer, expected)
    )
    given, wanted = _NUMBER.fullmatch(ours), _NUMBER.fullmatch(theirs)
    if not (given and wanted and re.search(r"\d", ours) and re.search(r"\d", theirs)):
        return ours == theirs
    first, second = (Decimal(match[1].replace(",", "")) for match in (given, wanted))
    if not (decimals := len(wanted[2] or "")):
        return first == second
    noise = abs(second).scaleb(-9) if decimals > _MOST_EXACT_DECIMALS else 0
    return abs(first - second) <= max(Decimal(5).scaleb(-decimals - 1), noise)
