"""The user's own rules: calls that must have been made, and calls that must not."""

import json
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from artifacts_server.audit.findings import Finding
from artifacts_server.audit.recordings import Call, plain

NumberedCall = tuple[str, int, Call]
"""A run's name, a call's number in that run, and the call."""


class Rule(BaseModel):
    # A misspelled key must not make a rule that always holds.
    model_config = ConfigDict(extra="forbid")

    tool: str = Field(min_length=1)
    args: dict[str, Any] = {}

    def names(self, call: Call) -> bool:
        """Says whether the rule names the call's tool. `*` stands for any text."""
        glob = "*".join(map(plain, self.tool.split("*")))
        return any(fnmatchcase(name, glob) for name in call.spellings())

    def matches(self, call: Call) -> bool:
        return self.names(call) and (not self.args or _contains(call.args, self.args))

    def __str__(self) -> str:
        return f"{self.tool} with {json.dumps(self.args, ensure_ascii=False)}" if self.args else self.tool


class Required(Rule):
    times: int | None = Field(None, ge=0)


_BY_NAME = BeforeValidator(lambda rule: {"tool": rule} if isinstance(rule, str) else rule)


class Assertions(BaseModel):
    model_config = ConfigDict(extra="forbid")

    called: list[Annotated[Required, _BY_NAME]] = []
    never: list[Annotated[Rule, _BY_NAME]] = []

    def broken_by(self, calls: Sequence[NumberedCall]) -> Iterator[Finding]:
        for wanted in self.called:
            count = sum(wanted.matches(call) for _, _, call in calls if not call.was_withheld)
            if count != wanted.times and (wanted.times is not None or not count):
                times = "at least once" if wanted.times is None else wanted.times
                message = f"{wanted} was called {count} times, not {times}"
                yield Finding(kind="assertion", tool=wanted.tool, message=message)
        for forbidden in self.never:
            for run, seq, call in calls:
                if forbidden.matches(call):
                    message = f"{forbidden} must never be called"
                    yield Finding(kind="assertion", run=run, seq=seq, tool=call.name, message=message)


def _contains(given: Any, wanted: Any) -> bool:
    """Compares as JSON, where true is not 1. An object may have more fields than are wanted."""
    if isinstance(wanted, dict):
        return isinstance(given, dict) and all(
            key in given and _contains(given[key], wanted[key]) for key in wanted
        )
    if isinstance(wanted, list):
        return isinstance(given, list) and len(given) == len(wanted) and all(map(_contains, given, wanted))
    return bool(given == wanted) and isinstance(given, bool) == isinstance(wanted, bool)
