"""A run as a person reads it. A pushed commit may hold anything, and a file may be too large to show."""

from functools import cached_property
from typing import Any

from artifacts_server.server.features.runs import details, history
from artifacts_server.server.features.runs.run_files import (
    CALLS_FILE,
    CODE_FILES,
    RESULT_FILE,
    RunFiles,
    call_lines,
    json_or_text,
)
from artifacts_server.server.features.runs.sql import runs
from artifacts_server.server.features.runs.sql.runs import Run
from artifacts_server.server.kernel.catalog.transaction import Transaction
from artifacts_server.server.kernel.storage.object_reader import ObjectReader
from artifacts_server.wire import run_message
from artifacts_server.wire.runs import STEP


class ShownRun:
    has_failed = staticmethod(details.has_failed)

    def __init__(self, tx: Transaction, reader: ObjectReader, run: Run, max_file_bytes: int) -> None:
        files = RunFiles(reader, run.sha)
        code_file = CODE_FILES[files.language or "js"]
        huge = [name for name in (code_file, CALLS_FILE, RESULT_FILE) if files.size(name) > max_file_bytes]
        self.row, self.summary = run, history.summary(run)
        self.trailers = run_message.read_trailers(files.message.decode("utf-8", "replace"))
        self.code_file, self.code_id = code_file.decode(), files.ids.get(code_file)
        self.huge = [name.decode() for name in huge]
        self.code, calls, self._result = (
            b"" if name in huge else files.contents(name) for name in (code_file, CALLS_FILE, RESULT_FILE)
        )
        self.call_lines = call_lines(calls)
        others = {each.status: each for each in runs.of_execution(tx, run) if each.status != run.status}
        self.rollback = others.get("rolled_back")
        self.undone = next(iter(others.values()), None) if run.status == "rolled_back" else None

    @cached_property
    def outcome(self) -> dict[str, Any]:
        found = json_or_text(self._result or b"{}")
        return found if isinstance(found, dict) else {"result": found}

    def call(self, number: int) -> dict[str, Any]:
        found = json_or_text(self.call_lines[number])
        return found if isinstance(found, dict) else {"result": found}

    @cached_property
    def calls(self) -> list[int]:
        """The numbers of the log's entries that are calls, and not the steps that a program saved."""
        return [
            number
            for number, line in enumerate(self.call_lines)
            if STEP.encode() not in line or self.call(number).get("connector") != STEP
        ]

    @cached_property
    def failed_calls(self) -> list[int]:
        """The numbers of the calls that failed."""
        suspects = (
            number
            for number, line in enumerate(self.call_lines)
            if b'"error"' in line or b'"executing"' in line
        )
        return [
            number
            for number in suspects
            if details.has_failed(call := self.call(number)) and call.get("connector") != STEP
        ]
