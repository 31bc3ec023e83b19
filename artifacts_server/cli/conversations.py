"""An export's sessions as tasks, or as the chat messages that OpenAI's fine-tuning and most trainers read."""

import hashlib
import json
import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, closing
from itertools import groupby
from typing import Any, BinaryIO, Self

from artifacts_server.audit.tasks import MAX_QUESTION_CHARACTERS
from artifacts_server.wire import run_message
from artifacts_server.wire.js_json import to_bytes
from artifacts_server.wire.run_context import fitted_name
from artifacts_server.wire.runs import RunRecord, Verdict, deciding_step

Record = dict[str, Any]
Message = dict[str, Any]

CODE_TOOL = "codemode"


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

    def lines(self, verdict: str | None) -> Iterator[bytes]:
        """Yields a line for each session, or for each that has the `verdict`."""
        for steps in self._with_verdict(verdict):
            messages = [*_messages(steps)]
            self.without_question += not messages or messages[0]["role"] != "user"
            yield to_bytes(_text({"messages": messages}) + "\n")

    def tasks(self, verdict: str) -> Iterator[bytes]:
        """Yields a task for each session that has the verdict. Only a right session's answer is expected."""
        for steps in self._with_verdict(verdict):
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
            if verdict == "right" and last["role"] == "assistant" and last.get("content"):
                task["answer"] = last["content"]
            self.task_count += 1
            yield to_bytes(_text(task) + "\n")

    def _with_verdict(self, verdict: str | None) -> Iterator[list[Record]]:
        for steps in self._distinct_sessions():
            deciding = deciding_step(steps, _verdict_for_session)
            if verdict in (None, _verdict_for_session(deciding) if deciding else "none"):
                yield steps

    def _distinct_sessions(self) -> Iterator[list[Record]]:
        """Yields each session's steps in order, and leaves out the copies that forks inherited."""
        self._index.executescript(
            "CREATE TABLE steps (session TEXT, start INTEGER); CREATE TABLE seen (digest BLOB PRIMARY KEY)"
        )
        self._index.executemany("INSERT INTO steps VALUES (?, ?)", self._starts())
        ordered = "SELECT session, start FROM steps ORDER BY min(start) OVER (PARTITION BY session), start"
        for _, rows in groupby(self._index.execute(ordered), lambda row: row[0]):
            steps = [self._record_at(start) for _, start in rows]
            digest = hashlib.sha256(" ".join(step["sha"] for step in steps).encode()).digest()
            # A fork has its parent's sessions too.
            if self._index.execute("INSERT OR IGNORE INTO seen VALUES (?)", [digest]).rowcount:
                yield steps

    def _starts(self) -> Iterator[tuple[str, int]]:
        start = self.file.seek(0)
        for line in self.file:
            record = json.loads(line)
            if record["status"] != "rolled_back":
                alone = None if "session" in record else record["id"]
                yield json.dumps([record["repo"], record.get("session"), alone]), start
            start += len(line)

    def _record_at(self, start: int) -> Record:
        self.file.seek(start)
        return dict(json.loads(self.file.readline()))


def _verdict_for_session(step: Record) -> Verdict | None:
    verdict: Verdict | None = step.get("session_judgement", step)["verdict"]
    return verdict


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
