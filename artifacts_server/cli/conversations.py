"""An export's sessions as tasks, or as the chat messages that OpenAI's fine-tuning and most trainers read."""

import hashlib
import json
import re
import sqlite3
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing
from itertools import groupby
from typing import Any, BinaryIO, Self

from artifacts_server.audit.tasks import MAX_QUESTION_CHARACTERS
from artifacts_server.wire import run_message
from artifacts_server.wire.js_json import to_bytes
from artifacts_server.wire.run_context import fitted_name, session_before_merges
from artifacts_server.wire.run_queries import SessionSummary
from artifacts_server.wire.runs import RunRecord

Record = dict[str, Any]
Message = dict[str, Any]

CODE_TOOL = "codemode"
_SAME_IN_COPIES = (
    "updatedAt status intent question code log result error logs answer model usage labels".split()
)


class Conversations:
    """Groups an export, written to `file`, into sessions. They overlap in time, so it sorts on disk."""

    without_question = 0
    task_count = 0

    def __enter__(self) -> Self:
        self._opened = ExitStack()
        self.file: BinaryIO = self._opened.enter_context(tempfile.TemporaryFile())
        self._index = self._opened.enter_context(closing(sqlite3.connect("")))
        return self

    def __exit__(self, *_: object) -> None:
        self._opened.close()

    def lines(self, only: Iterable[SessionSummary] | None) -> Iterator[bytes]:
        """Yields a line for each session, or for each of those listed."""
        for steps in self._distinct_sessions(only):
            messages = [*_messages(steps)]
            self.without_question += not messages or messages[0]["role"] != "user"
            yield to_bytes(_text({"messages": messages}) + "\n")

    def tasks(self, only: Iterable[SessionSummary] | None, *, with_answers: bool) -> Iterator[bytes]:
        """Yields a task for each session, as `lines` does a line."""
        for steps in self._distinct_sessions(only):
            messages = [*_messages(steps)]
            question = "\n\n".join(each["content"] for each in messages if each["role"] == "user").strip()
            if not 0 < len(question) <= MAX_QUESTION_CHARACTERS:
                self.without_question += 1
                continue
            first, last = steps[0], messages[-1]
            name = (
                f"{first['repo']}/{first['session']}"
                if "session" in first
                else f"{first['repo']}@{first['id']}"
            )
            task = {"task_id": fitted_name(name), "question": question}
            if with_answers and last["role"] == "assistant" and last.get("content"):
                task["answer"] = last["content"]
            self.task_count += 1
            yield to_bytes(_text(task) + "\n")

    def _distinct_sessions(self, only: Iterable[SessionSummary] | None) -> Iterator[list[Record]]:
        """Yields each session's steps in order, and leaves out the copies that forks and merges made."""
        self._index.executescript(
            "CREATE TABLE steps (session TEXT, start INTEGER); CREATE TABLE seen (digest BLOB PRIMARY KEY)"
        )
        wanted = None if only is None else {_key(each.repo, each.session, each.execution_id) for each in only}
        starts = (each for each in self._starts() if wanted is None or each[0] in wanted)
        self._index.executemany("INSERT INTO steps VALUES (?, ?)", starts)
        ordered = "SELECT session, start FROM steps ORDER BY min(start) OVER (PARTITION BY session), start"
        for _, rows in groupby(self._index.execute(ordered), lambda row: row[0]):
            steps = [self._record_at(start) for _, start in rows]
            digest = hashlib.sha256(json.dumps([*map(_identity, steps)]).encode()).digest()
            if self._index.execute("INSERT OR IGNORE INTO seen VALUES (?)", [digest]).rowcount:
                yield steps

    def _starts(self) -> Iterator[tuple[str, int]]:
        start = self.file.seek(0)
        for line in self.file:
            record = json.loads(line)
            if record["status"] != "rolled_back":
                yield _key(record["repo"], record.get("session"), record["id"]), start
            start += len(line)

    def _record_at(self, start: int) -> Record:
        self.file.seek(start)
        return dict(json.loads(self.file.readline()))


def _key(repo: str, session: str | None, execution_id: str) -> str:
    return json.dumps([repo, session, None if session else execution_id])


def _identity(step: Record) -> list[Any]:
    """Gives what a run's copies share. A merge may change its commit, its id and its session's name."""
    execution_id = re.sub(r"(?:@[0-9a-f]{8})+\Z", "", step["id"])
    return [execution_id, session_before_merges(step.get("session", "")), *map(step.get, _SAME_IN_COPIES)]


def _messages(steps: list[Record]) -> Iterator[Message]:
    """Yields a session's messages. A question or an answer that several steps repeat is said once."""
    question, answer = None, None
    for number, step in enumerate(steps):
        asked = step.get("question", question)
        if not number or asked != question:
            yield from _answer(answer)
            if (said := _stated_intent(step) if asked is None else asked) is not None:
                yield {"role": "user", "content": said}
            question, answer = asked, None
        for position, (tool, arguments, outcome) in enumerate(_tool_uses(step)):
            call_id, function = f"call_{number}_{position}", {"name": tool, "arguments": _text(arguments)}
            yield {
                "role": "assistant",
                "tool_calls": [{"id": call_id, "type": "function", "function": function}],
            }
            yield {"role": "tool", "tool_call_id": call_id, "content": _text(outcome)}
        answer = step.get("answer", answer)
    yield from _answer(answer)


def _stated_intent(step: Record) -> str | None:
    """Returns the run's intent, or None if that was made from its code or answer, and so nobody asked it."""
    fields = {name: step[name] for name in ("code", "language", "log", "answer") if name in step}
    made = run_message.subject(RunRecord.model_construct(**fields))
    return None if step["intent"] == made else step["intent"]


def _answer(answer: str | None) -> list[Message]:
    return [] if answer is None else [{"role": "assistant", "content": answer}]


def _tool_uses(step: Record) -> Iterator[tuple[str, Any, Any]]:
    """Yields each tool that the model itself used, with arguments and outcome: its program, or each call."""
    if "code" in step:
        outcome = {key: step[key] for key in ("status", "result", "error", "logs") if key in step}
        yield CODE_TOOL, {"code": step["code"]}, outcome
        return
    for call in step["log"]:
        name = "__".join(str(call[key]) for key in ("connector", "method") if call.get(key))
        yield (
            name,
            call.get("args", {}),
            {"error": call["error"]} if call.get("error") else call.get("result"),
        )


def _text(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)
