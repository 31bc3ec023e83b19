from pydantic import Field

from artifacts_server.common.validation import shaped
from artifacts_server.wire.base import Body, Cursor, Query, Result, Time
from artifacts_server.wire.runs import Descendant, Language, Question, RunExample, Task
from artifacts_server.wire.tokens import ExampleScope, Scope


class AddExample(RunExample):
    repo: str
    sha: str = Field(pattern=shaped(r"^[0-9a-f]{7,40}$", "a commit id of 7 to 40 hex digits"))


class SearchExamples(Body):
    scope: ExampleScope
    question: Question
    k: int = Field(3, ge=1, le=100)
    exclude_task: Task | None = None
    min_score: float | None = Field(None, allow_inf_nan=False)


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
    mark: Mark | None = None

    @property
    def ref(self) -> str:
        """As a `Codemode-Examples` trailer names it."""
        return f"{self.repo}@{self.sha[:12]}"


class NewExample(Example):
    redacted: int


class ScoredExample(Example):
    score: float


class MarkedExample(Example):
    descendants: list[Descendant]
