"""Questions about many runs: lists, stats and exports share their filters."""

import re
from contextlib import suppress
from typing import Annotated, Literal

from pydantic import Field, PlainValidator

from artifacts_server.common.clock import DAY_MS, now_ms
from artifacts_server.common.validation import shaped
from artifacts_server.wire.base import NO_NUL, Cursor, Query, Result, Time
from artifacts_server.wire.error_kinds import ERROR_KIND_CHARACTERS
from artifacts_server.wire.run_context import MAX_LABEL_CHARACTERS, MAX_NAME_CHARACTERS, Name
from artifacts_server.wire.runs import Opinion, Status, Verdict, epoch_ms

MAX_LABEL_FILTERS = 16
GROUPINGS = ("hour", "day", "repo", "model", "status", "session", "connector", "method", "error", "memory")
LABEL = "label:"

VerdictFilter = Literal["right", "wrong", "none"]

_AGE = re.compile(r"([0-9]{1,6}(?:\.[0-9]{1,6})?)([smhdw])")
_UNIT_MS = {"s": 1000, "m": 60_000, "h": 3_600_000, "d": DAY_MS, "w": 7 * DAY_MS}


def _time(given: str) -> int:
    if age := _AGE.fullmatch(given):
        return now_ms() - round(float(age[1]) * _UNIT_MS[age[2]])
    with suppress(ValueError, OverflowError):
        return epoch_ms(given)
    raise ValueError("it must be ISO 8601, such as 2026-01-31T09:00Z, or an age such as 30m, 24h or 7d")


def _groupings(given: str) -> list[str]:
    names = [name.strip() for name in given.split(",")]
    if len(names) > 2 or len(set(names)) < len(names):
        raise ValueError("it must be one or two different names, with a comma between")
    for name in names:
        key = name.removeprefix(LABEL) if name.startswith(LABEL) else ""
        if name not in GROUPINGS and not (0 < len(key) <= MAX_NAME_CHARACTERS and key.isprintable()):
            raise ValueError(f"each name must be {', '.join(GROUPINGS)} or {LABEL}KEY")
    return names


def _grouping(given: str) -> str:
    if "," in given:
        raise ValueError("it must be one name")
    return _groupings(given)[0]


_Time = Annotated[int, PlainValidator(_time, json_schema_input_type=str)]
_Call = Annotated[str, Field(min_length=1, max_length=2 * MAX_NAME_CHARACTERS + 1, pattern=NO_NUL)]
LabelFilter = Annotated[
    str,
    Field(
        max_length=MAX_NAME_CHARACTERS + 1 + MAX_LABEL_CHARACTERS,
        pattern=shaped(r"^[^\x00]+=[^\x00]*$", "KEY=VALUE"),
    ),
]


class RunFilters(Query):
    status: Status | None = None
    connector: str | None = Field(None, max_length=256, pattern=NO_NUL)
    search: str | None = Field(None, max_length=1024, pattern=NO_NUL)
    since: _Time | None = None
    until: _Time | None = None
    session: Name | None = None
    model: Name | None = None
    label: list[LabelFilter] = Field([], max_length=MAX_LABEL_FILTERS)
    called: _Call | None = None
    failed_in: _Call | None = None
    verdict: VerdictFilter | None = None
    error: str | None = Field(
        None,
        min_length=1,
        max_length=ERROR_KIND_CHARACTERS,
        pattern=NO_NUL,
        description="A key of stats by error.",
    )


class ListRuns(RunFilters):
    limit: int = Field(50, ge=1, le=200)
    cursor: Cursor | None = None


class InRepo(Query):
    repo: str | None = None


class ExportRuns(RunFilters, InRepo):
    pass


class ReadStats(RunFilters, InRepo):
    by: Annotated[list[str], PlainValidator(_groupings, json_schema_input_type=str)] | None = None


class ListSessions(ListRuns, InRepo):
    pass


class Compare(RunFilters, InRepo):
    by: Annotated[str, PlainValidator(_grouping, json_schema_input_type=str)]
    baseline: str | None = Field(None, max_length=MAX_LABEL_CHARACTERS)


class StatsRow(Result):
    key: list[str | None] = Field(description="The group's values. Runs that lack one are under null.")
    repo: str | None = Field(None, description="The session's repo, in stats by session.")
    runs: int
    failed: int
    calls: int
    failed_calls: int
    right: int
    wrong: int
    input_tokens: int
    output_tokens: int
    cost_usd: float | None = Field(description="The sum of the costs that are known, or null if none is.")
    p50_ms: float | None
    p95_ms: float | None = Field(description="The 95th percentile of the durations, by nearest rank.")
    sessions: int = Field(description="The sessions that have a run in the group.")
    sessions_right: int
    sessions_wrong: int
    cached_tokens: int
    estimated: int = Field(description="How many of the runs are priced from their tokens.")
    unpriced: int = Field(description="How many of the runs have tokens and no known cost.")


class SessionSummary(Result):
    repo: str
    session: str | None = Field(description="Its name, or null for a run that is a session of its own.")
    sha: str = Field(description="The commit of its last run.")
    execution_id: str
    at: Time
    question: str | None
    answer: str | None
    verdict: Verdict | None
    confidence: float = 0.5
    """How likely it was right, from 0 to 1."""
    judges: dict[str, Opinion] = Field(default_factory=dict)
    """The verdicts of automatic judges on its last run."""
    memory: Literal["shown", "withheld"] | None
    runs: int
    failed: int
    failed_calls: int
    input_tokens: int
    output_tokens: int
    cached_tokens: int
    cost_usd: float | None
    estimated: int
    unpriced: int
    duration_ms: float | None


class Difference(Result):
    """A share or a mean in two groups. `low` and `high` bound `value` minus `baseline` at 95%."""

    baseline: float | None
    value: float | None
    low: float | None
    high: float | None
    baseline_sessions: int
    sessions: int = Field(description="How many of the group's sessions have this measure.")


class Comparison(Result):
    key: str
    sessions: int
    baseline_key: str
    baseline_sessions: int
    right: Difference
    failed: Difference
    cost_usd: Difference
    tokens: Difference
    duration_ms: Difference
    is_cost_estimated: bool
