"""A run as audit and replay see it, whether it is stored or comes from a file."""

import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Literal

from pydantic import AliasChoices, BaseModel, Field

from artifacts_server.audit import files
from artifacts_server.audit.findings import checked
from artifacts_server.client import run_json
from artifacts_server.wire.runs import (
    CONNECTORS_TRAILER,
    CUT,
    DIRECT,
    FOLLOWS_TRAILER,
    HIDDEN,
    SANDBOX_TRAILER,
    Language,
    Run,
)
from artifacts_server.wire.vocabulary import TOOLS

Source = str | os.PathLike[str] | Run | Mapping[str, Any] | Iterable[Run | Mapping[str, Any]]


class Call(BaseModel):
    seq: int | None = None
    connector: str = ""
    method: str
    args: Any = None
    result: Any = None
    state: str = "applied"
    error: Any = None
    caller: Any = None
    via: Any = None
    text: Any = None
    ephemeral: bool = False
    python_type: Any = Field(None, alias="pythonType")
    """The type of a result that was more than JSON can hold."""

    @property
    def name(self) -> str:
        return f"{self.connector}.{self.method}" if self.connector not in ("", TOOLS) else self.method

    @property
    def has_result(self) -> bool:
        return "result" in self.model_fields_set

    @property
    def was_withheld(self) -> bool:
        """Says whether the call needed an approval that it did not get."""
        return self.state == "pending" or (self.state == "reverted" and not self.has_result)

    @property
    def is_direct(self) -> bool:
        return DIRECT in (self.via, self.caller) or self.caller == {"type": DIRECT}

    def spellings(self) -> list[str]:
        """Lists the names that a tool catalog or an assertion may use for its tool, the most exact first."""
        return [
            plain(each)
            for each in (self.name, f"{self.connector}.{self.method}", f"mcp.{self.name}", self.method)
        ]


def plain(name: str) -> str:
    """Normalises a tool's name, so that `lamps.get`, `lamps__get` and `lamps/get` are one."""
    return re.sub(r"[\W_]+", "_", name)


class Recording(BaseModel):
    id: str | None = Field(None, validation_alias=AliasChoices("id", "executionId", "execution_id"))
    code: str | None = None
    language: Language = "js"
    status: Literal["completed", "error", "rejected", "rolled_back", "running", "paused"]
    log: list[Call] | None = Field(None, validation_alias=AliasChoices("log", "calls"))
    result: Any = None
    error: str | None = None
    logs: list[str] | None = None
    connectors: list[str] | None = None
    session: Any = None
    trailers: Any = None
    name: str = ""
    transcript: str | None = None

    @property
    def sandbox(self) -> str:
        return self._trailer(SANDBOX_TRAILER)

    @property
    def follows(self) -> str:
        """Names the execution whose variables this one could see."""
        return self._trailer(FOLLOWS_TRAILER)

    def _trailer(self, wanted: str) -> str:
        given = self.trailers if isinstance(self.trailers, dict) else {}
        return next((str(value) for key, value in given.items() if key.lower() == wanted.lower()), "")

    @property
    def calls(self) -> list[Call]:
        return self.log or []


def is_altered(value: Any) -> bool:
    """Says whether a value is text that was hidden or cut on its way into a commit."""
    return isinstance(value, str) and (HIDDEN in value or CUT in value)


def load(source: Source) -> list[Recording]:
    """Reads recordings from a file, stored runs, records or messages."""
    if isinstance(source, str | os.PathLike):
        return from_file(Path(source).read_bytes())
    listed = [source] if isinstance(source, Run | Mapping) else list(source)
    if all(isinstance(each, Run) for each in listed):
        return [_from_stored_run(each) for each in listed if isinstance(each, Run)]
    return from_file(run_json.encode(source if isinstance(source, Mapping) else listed))


def from_file(data: bytes, path: Path | None = None) -> list[Recording]:
    found = []
    for where, record, transcript in files.read_records(data, path):
        if "sha" in record and "calls" in record:  # `artifacts run show --json` prints this form.
            found.append(_from_stored_run(checked(Run, record, where)))
        else:
            recording = checked(Recording, record, where)
            recording.name, recording.transcript = recording.id or where, transcript
            found.append(recording)
    return found


def _from_stored_run(run: Run) -> Recording:
    name, outcome = f"{run.repo}@{run.sha[:12]}", run.result if isinstance(run.result, dict) else {}
    connectors = [each.strip() for each in run.trailers.get(CONNECTORS_TRAILER.lower(), "").split(",")]
    fields = {
        "id": run.execution_id,
        "code": run.code,
        "language": run.language or "js",
        "status": run.status,
        "session": run.session,
        "trailers": run.trailers,
    }
    more = {"log": run.calls, "connectors": [*filter(None, connectors)], "name": name, "transcript": None}
    return checked(Recording, {**outcome, **fields, **more}, name)
