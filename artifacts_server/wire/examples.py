"""The models of examples, their search and their scopes."""

import hashlib
from collections.abc import Sequence
from typing import Annotated, Any, Literal

from pydantic import Field, ValidationError, model_validator

from artifacts_server.common.validation import shaped
from artifacts_server.wire.base import Body, Cursor, Query, Result, Time, well_formed
from artifacts_server.wire.error_kinds import both_ends
from artifacts_server.wire.run_context import Name
from artifacts_server.wire.runs import Descendant, Earlier, Language, Question, RunExample, Task, Verdict
from artifacts_server.wire.tokens import ExampleScope, Scope
from artifacts_server.wire.vocabulary import MAX_QUESTION_CHARACTERS

MAX_TOOLS = 10_000


Values = Literal["hidden", "shown"]


def default_task(question: str, earlier: Sequence[str] = ()) -> str:
    """Names a task after its question. What "and the blue ones?" asks depends on the question before it."""
    return hashlib.sha256("\n".join([*earlier[-1:], question]).encode(errors="replace")).hexdigest()[:16]


def as_searched(question: str) -> str:
    """Makes a question or an error fit a search or an offer."""
    return both_ends(well_formed(question).replace("\0", "").strip(), MAX_QUESTION_CHARACTERS)


class AddExample(RunExample):
    repo: str
    sha: str = Field(pattern=shaped(r"^[0-9a-f]{7,40}$", "a commit id of 7 to 40 hex digits"))


class SearchExamples(Body):
    scope: ExampleScope
    question: Question = Field("", description="Required, unless there is an `error`.")
    error: Question | None = Field(None, description="Finds how other sessions got past this error.")
    k: int = Field(3, ge=1, le=100)
    exclude_task: Task | None = None
    min_score: float | None = Field(None, allow_inf_nan=False)
    verified: bool = Field(False, description="Only examples whose run was judged right.")
    tools: list[Annotated[str, Field(max_length=1024)]] | None = Field(
        None, max_length=MAX_TOOLS, description="What the asker can call: `connector.method`, or a bare name."
    )
    earlier: Earlier | None = None
    repo: str | None = Field(None, description="The asker's repo.")
    session: Name | None = Field(None, description="The asker's session, which needs `repo`.")
    others_only: bool = Field(False, description="Leaves out the examples of `repo`.")

    @model_validator(mode="before")
    @classmethod
    def _require_a_question(cls, given: Any) -> Any:
        if isinstance(given, dict) and given.get("error") is None and given.get("question") is None:
            raise ValidationError.from_exception_data(
                cls.__name__, [{"type": "missing", "loc": ("question",), "input": given}]
            )
        return given


class SetScope(Body):
    """A change to a scope's settings. One that is left out stays as it is."""

    values: Values | None = None
    holdout: float | None = Field(
        None, ge=0, le=0.5, description="The share of sessions that get no examples."
    )


class CalibrationBand(Result):
    """The judged examples whose confidence lies in one fifth of its range."""

    examples: int
    confidence: float
    right: float


class Calibration(Result):
    """How well confidence has foretold a scope's verdicts. A Brier score is a mean squared error."""

    judged: int
    brier: float
    baseline_brier: float
    """The score of giving every example the scope's share of right verdicts."""
    bands: list[CalibrationBand]


class ScopeSummary(Result):
    scope: str
    values: Values
    holdout: float
    examples: int
    offered: int
    """How many of the examples a search can give."""
    verified: int
    calibration: Calibration | None = None


class ListExamples(Query):
    scope: ExampleScope | None = None
    limit: int = Field(50, ge=1, le=200)
    cursor: Cursor | None = None


class MarkExample(Body):
    ok: bool


class Mark(Result):
    """Who last said whether an example is right."""

    scope: Scope
    token_id: str | None
    at: Time | None


class Record(Result):
    """How the runs that were shown an example were judged. A session counts once."""

    right: int = 0
    wrong: int = 0


class Evidence(Result):
    """What an example's confidence rests on, beside its record and its author's."""

    agreeing: int = 0
    """How many independent attempts at its question ended as it did."""
    disagreeing: int = 0
    program_right: int = 0
    """How many other runs of the same program were judged right."""
    program_wrong: int = 0
    judges_right: int = 0
    judges_wrong: int = 0
    trouble: int = 0
    """How many of its runs and calls failed, were repeated or found nothing."""
    is_copy: bool = False
    """Whether it follows an example that it was shown."""
    summary: str = ""
    """The confidence and all of this, as a sentence that holds no user's text."""


class ExampleCall(Result):
    """A tool that an example called. In `args` and `returns`, a type's name stands for each value."""

    tool: str
    args: Any = None
    returns: Any = None


class Example(Result):
    id: str
    scope: str
    task: str
    question: str
    repo: str
    sha: str
    ok: bool
    rolled_back: bool
    created_at: Time
    language: Language
    code: str
    """The solution: its run's code or calls, with those of the session's other steps that worked."""
    mark: Mark | None = None
    verdict: Verdict | None = None
    """The verdict on its own run."""
    record: Record = Record()
    steps: list[str] = Field(default_factory=list)
    """The commits that `code` is made of, in order."""
    earlier: list[str] = Field(default_factory=list)
    sandbox: str | None = None
    """The framework whose interpreter the code is for, if that is known."""
    calls: list[ExampleCall] = Field(default_factory=list)
    gave_up: bool = False
    """Whether its answer says that there is none. A search then gives it only if it is verified."""
    confidence: float | None = None
    """How likely its run was right, from 0 to 1. The reply to an offer has none."""
    evidence: Evidence | None = None
    error: str | None = None
    """After a search by error, the error that it got past. `code` then shows how."""

    @property
    def verified(self) -> bool:
        return self.verdict == "right"

    @property
    def ref(self) -> str:
        """The example's name in a `Codemode-Examples` trailer."""
        return f"{self.repo}@{self.sha[:12]}"


class NewExample(Example):
    redacted: int


class ScoredExample(Example):
    score: float


class MarkedExample(Example):
    descendants: list[Descendant]


class ListReviews(Query):
    scope: ExampleScope | None = None
    limit: int = Field(20, ge=1, le=200)


REVIEWER = "a reviewer"
"""The judge under whose name a person's skip keeps its note."""


class Review(Result):
    """A session that waits for a verdict."""

    repo: str
    session: str | None
    execution_id: str
    question: str | None
    why: str
    scope: str | None = None
    confidence: float | None = None
    skips: dict[str, str] = Field(default_factory=dict)
    """The notes of those who skipped it, by the judge's name."""
