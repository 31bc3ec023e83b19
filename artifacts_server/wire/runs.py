"""The models of runs and verdicts, and the names of a run's trailers."""

import uuid
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Annotated, Any, Literal, TypeVar

from pydantic import Field, PlainValidator
from pydantic_core import PydanticCustomError

from artifacts_server.wire import run_context
from artifacts_server.wire.base import (
    LAST_MILLISECOND,
    NO_NUL,
    NOT_BLANK,
    Body,
    Result,
    Time,
    from_epoch_ms,
)
from artifacts_server.wire.run_context import Context, Label, Name
from artifacts_server.wire.tokens import ExampleScope, Scope
from artifacts_server.wire.vocabulary import MAX_QUESTION_CHARACTERS

T = TypeVar("T")

MAX_BATCH_RUNS = 1000
MAX_ID_CHARACTERS = 256
MAX_NOTE_CHARACTERS = 4000
MAX_EARLIER = 100

STEP = "__step"
"""The connector under which `codemode.step` is logged."""
DIRECT = "direct"
"""The `via` of a call that the model made itself, and not from code."""
HIDDEN = "[REDACTED]"
"""What stands in a stored run where a secret was."""
CUT = "--- TRUNCATED ---"
"""What marks a value that a client cut short."""

BINARY_TAG, BIGINT_TAG = "__codemode_binary_v1__", "__codemode_bigint_v1__"

EXECUTION_TRAILER, STATUS_TRAILER = "Codemode-Execution", "Codemode-Status"
CONNECTORS_TRAILER, SNIPPETS_TRAILER = "Codemode-Connectors", "Codemode-Snippets"
# A run names the drive's commits that it made or took back, and each of those names the run.
COMMITS_TRAILER, RUN_TRAILER = "Codemode-Commits", "Codemode-Run"
REVERTS_TRAILER, ROLLBACK_TRAILER = "Codemode-Reverts", "Codemode-Rollback"
# Which framework's interpreter ran the code, and the step whose variables it could see.
SANDBOX_TRAILER, FOLLOWS_TRAILER = "Codemode-Sandbox", "Codemode-Follows"

Status = Literal["completed", "error", "rejected", "rolled_back"]
Verdict = Literal["right", "wrong"]
Language = Literal["js", "python"]
MAX_JUDGES = 16
"""The most automatic judges that a verdict or an import can give one run."""
MAX_PUSHED_JUDGES = 1000
"""Merges can leave a run more than `MAX_JUDGES`, and its export must not be refused for that."""

Task = Annotated[str, Field(min_length=1, max_length=256, pattern=NO_NUL)]
Note = Annotated[str, Field(max_length=MAX_NOTE_CHARACTERS, pattern=NO_NUL)]
Question = Annotated[str, Field(max_length=MAX_QUESTION_CHARACTERS, pattern=NOT_BLANK)]
Earlier = Annotated[
    list[Question],
    Field(max_length=MAX_EARLIER, description="The conversation's earlier questions, the oldest first."),
]
# As milliseconds, these would be in the first months of 1970.
_SECONDS = (1e9, 1e10)


def epoch_ms(time: float | str) -> int:
    """Converts milliseconds, seconds or ISO 8601 to milliseconds. Text with no time zone is in UTC."""
    if isinstance(time, str):
        parsed = datetime.fromisoformat(time.upper())
        return (parsed.replace(tzinfo=parsed.tzinfo or UTC) - from_epoch_ms(0)) // timedelta(milliseconds=1)
    return round(time * 1000) if _SECONDS[0] <= time <= _SECONDS[1] else int(time)


def _as_sent(time: object) -> float | str:
    """Checks a time without converting it, so that a record has the same digest in every release."""
    with suppress(ValueError, OverflowError):
        if isinstance(time, str) and 0 <= epoch_ms(time) <= LAST_MILLISECOND:
            return time
        if isinstance(time, int | float) and not isinstance(time, bool) and 0 <= time <= LAST_MILLISECOND:
            return float(time)
    raise PydanticCustomError(
        "run_time", "it must be epoch milliseconds or seconds, or ISO 8601 text, from 1970 to 9999"
    )


RunTime = Annotated[float | str, PlainValidator(_as_sent, json_schema_input_type=float | str)]


def new_execution_id(now_ms: int) -> str:
    """Makes an id whose time is zero-padded, so that ids sort by time."""
    return f"exec_{now_ms:016d}_{uuid.uuid4()}"


def deciding_step(steps: Sequence[T], verdict_of: Callable[[T], Verdict | None]) -> T | None:
    """Finds the step whose verdict is the session's: the last that is judged.

    For a step that was judged with its whole session, `verdict_of` must give the session's verdict.
    """
    return next(filter(verdict_of, reversed(steps)), None)


class RunExample(Body):
    """Offers a run to other agents. `ok` defaults to true unless the run failed or was rejected."""

    scope: ExampleScope
    task: Task
    question: Question
    ok: bool | None = None
    earlier: Earlier | None = None

    @property
    def texts(self) -> list[str]:
        return [self.scope, self.task, self.question, *(self.earlier or ())]


class GivenVerdict(Body):
    """A verdict as an export states it. Who gave it, and when, is believed only of the `admin` scope."""

    verdict: Verdict | None = None
    verdict_note: Note | None = None
    judged_by: Task | None = None
    judged_scope: Scope | None = None
    judged_at: RunTime | None = None


class ExportedExample(RunExample):
    mark: GivenVerdict | None = None


class RunRecord(GivenVerdict, Context):
    """A Code Mode execution record. A `result` of null is not the same as none."""

    code: str | None = Field(None, description="Required, unless there are calls or an answer.")
    status: Status
    id: str | None = Field(None, min_length=1, max_length=MAX_ID_CHARACTERS)
    log: list[dict[str, Any]] | None = None
    result: Any = None
    error: str | None = None
    logs: list[str] | None = None
    connectors: list[str] | None = None
    created_at: RunTime | None = Field(None, alias="createdAt")
    updated_at: RunTime | None = Field(None, alias="updatedAt")
    language: Language = "js"
    intent: str | None = None
    trailers: dict[str, str | list[str]] | None = None
    example: RunExample | None = None
    branch: str | None = None
    session_judgement: GivenVerdict | None = None
    judges: dict[Name, GivenVerdict] | None = Field(None, max_length=MAX_PUSHED_JUDGES)
    examples: list[ExportedExample] | None = Field(None, max_length=MAX_BATCH_RUNS)
    # A line of an export has these two. They are not stored.
    repo: Any = None
    sha: Any = None

    _IGNORABLE = (
        *run_context.FIELDS,
        "branch",
        *GivenVerdict.model_fields,
        "session_judgement",
        "judges",
        "examples",
    )


class RunBatch(Body):
    runs: list[RunRecord] = Field(max_length=MAX_BATCH_RUNS)


class RunReceipt(Result):
    sha: str
    execution_id: str
    status: str
    redacted: int
    """How many secrets were hidden."""
    example_id: str | None


class Judge(Body):
    """A verdict on a run or a session. Null takes back the present one, and with a judge is a skip."""

    verdict: Verdict | None
    note: Note | None = None
    judge: Name | None = Field(
        None, description="The rule or model that gave it. Such a verdict is kept beside the run's own."
    )


class Opinion(Result):
    """The verdict of an automatic judge."""

    verdict: Verdict
    note: str | None = None


class JudgeRecord(Result):
    """An automatic judge's counts of sessions."""

    name: str
    judged: int
    compared: int
    """How many of them also have a plain verdict."""
    agreed: int
    passed_wrong: int
    failed_right: int


class JudgedSession(Result):
    session: str
    verdict: Verdict | None
    runs: int
    repos: list[str] = Field(default_factory=list)
    """The repos whose session of that name was judged."""


class CallFailure(Result):
    """The first failed call of one method."""

    connector: str
    method: str
    error: str | None


class RunSummary(Result):
    repo: str
    sha: str
    execution_id: str
    status: str
    intent: str
    at: Time
    branch: str | None = None
    """The branch that the run named, or the repo's `runs_branch`."""
    session: str | None = None
    question: str | None = None
    answer: str | None = None
    model: str | None = None
    usage: dict[str, int | float] | None = None
    duration_ms: int | float | None = None
    labels: dict[str, Label] | None = None
    error: str | None = None
    failures: list[CallFailure] = Field(default_factory=list)
    verdict: Verdict | None = None
    verdict_note: str | None = None
    judged_by: str | None = None
    """The id of the token that gave the verdict, or "admin"."""
    judged_scope: Scope | None = None
    judged_at: Time | None = None


class Run(RunSummary):
    language: Language | None
    code: str | None
    calls: list[Any]
    result: Any
    """All of result.json: `status`, and `result`, `error` and `logs` where there are any."""
    trailers: dict[str, str]
    """The commit's trailers, by lower-case key."""
    message: str | None = None
    """The commit's message."""


class Descendant(RunSummary):
    depth: int
    """Its distance from the example: 1 for a run that was shown the example itself."""
    parent_sha: str
