"""What an audit says."""

from collections.abc import Iterator
from typing import Any, Literal, TypeVar

from pydantic import BaseModel, ValidationError, computed_field

from artifacts_server.client import ArtifactsError
from artifacts_server.common.validation import Problem

Model = TypeVar("Model", bound=BaseModel)


def checked(model: type[Model], value: Any, where: str) -> Model:
    """Validates a value, and raises an `ArtifactsError` that says where it is invalid."""
    try:
        return model.model_validate(value)
    except ValidationError as invalid:
        raise ArtifactsError(": ".join(filter(None, [where, Problem.first_of(invalid).describe()]))) from None


Kind = Literal["not_code_mode", "run_failed", "call_failed", "call_timed_out", "schema_drift", "assertion"]


class Finding(BaseModel):
    kind: Kind
    message: str
    run: str | None = None
    """The run's name. It is None for an assertion that no run meets."""
    seq: int | None = None
    tool: str | None = None
    path: str | None = None
    """The path of the field that breaks its schema, such as `$.lamps[0].wax`."""
    swallowed: bool | None = None
    """Whether the code went on after this failed call, and completed."""


class RunVerdict(BaseModel):
    run: str
    pure_code_mode: bool
    sandbox_calls: int
    direct_calls: int


class Report(BaseModel):
    runs: list[RunVerdict]
    findings: list[Finding]
    notes: list[str]
    """What could not be checked."""

    @computed_field  # type: ignore[prop-decorator]
    @property
    def ok(self) -> bool:
        return not self.findings

    def check(self) -> None:
        """Fails a test with the whole report if there is any finding."""
        __tracebackhide__ = True
        if self.findings:
            raise AssertionError(str(self))

    def __str__(self) -> str:
        return "\n".join(self._lines())

    def _lines(self) -> Iterator[str]:
        by_run: dict[str | None, list[Finding]] = {}
        for finding in self.findings:
            by_run.setdefault(finding.run, []).append(finding)
        for each in self.runs:
            verdict = "pure Code Mode" if each.pure_code_mode else "not pure Code Mode"
            calls = f"{each.sandbox_calls} from the sandbox, {each.direct_calls} direct"
            yield f"{each.run}: {verdict}; calls: {calls}"
            yield from (f"  {_line(finding)}" for finding in by_run.pop(each.run, []))
        for run, findings in by_run.items():  # These are of a session's steps, or of no run at all.
            yield from (f"{run}: {_line(finding)}" if run else _line(finding) for finding in findings)
        yield from (f"Note: {note}" for note in self.notes)
        yield f"Runs: {len(self.runs):,}. Findings: {len(self.findings):,}."


def _line(finding: Finding) -> str:
    call = "" if finding.seq is None else f"call {finding.seq}, {finding.tool}: "
    return " ".join(f"{finding.kind}: {call}{finding.message}".split())
