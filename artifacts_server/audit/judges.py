"""Automatic judges: what one is given of a session, and how its reply is read."""

import json
import re
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from artifacts_server.audit.commands import run_command
from artifacts_server.wire.base import well_formed
from artifacts_server.wire.runs import MAX_NOTE_CHARACTERS, Run, Verdict

Case = dict[str, Any]
"""A session as a judge gets it."""

_STEP_FIELDS = {
    "execution_id",
    "status",
    "question",
    "answer",
    "model",
    "labels",
    "language",
    "code",
    "calls",
}
_VERDICTS: dict[str, Verdict | None] = {
    "right": "right",
    "true": "right",
    "wrong": "wrong",
    "false": "wrong",
    "skip": None,
    "null": None,
}
# "Right: it adds up" is a verdict, and "right or wrong, I cannot say" is not.
_LINE = re.compile(rf"(?i)\W*(?:verdict\W+)?({'|'.join(_VERDICTS)})[*\"'`]*(?:\s*$|\s*[-:.,;!(\t]\s*(.*))")


class Ruling(NamedTuple):
    verdict: Verdict | None
    """None if the judge skips the session."""
    note: str | None = None


Judge = Callable[[Case], Awaitable[Ruling]]


class JudgeFailed(Exception):
    """The judge gave no verdict on this session, and may on the next."""


class CapReached(Exception):
    """Another verdict could cost more than the user has allowed."""


def case_of(steps: Sequence[Run]) -> Case:
    """Describes a session without its verdicts, which a judge must not see."""
    return {
        "repo": steps[-1].repo,
        "session": steps[-1].session,
        "question": next((step.question for step in steps if step.question is not None), None),
        "answer": next((step.answer for step in reversed(steps) if step.answer is not None), None),
        "runs": [step.model_dump(include=_STEP_FIELDS) | _outcome(step) for step in steps],
    }


def _outcome(step: Run) -> dict[str, Any]:
    ended = step.result if isinstance(step.result, dict) else {}
    return {name: ended[name] for name in ("result", "error", "logs") if name in ended}


def read_ruling(reply: str) -> Ruling | None:
    """Finds a verdict in a JSON object, or else at the start of the reply's last or first line."""
    lines = reply.strip().splitlines() or [""]
    for text in (reply, lines[-1]):
        with suppress(ValueError, RecursionError):
            if isinstance(stated := json.loads(text), dict) and "verdict" in stated:
                word = json.dumps(stated["verdict"]).strip('"').lower()
                return _ruling(word, str(stated.get("note") or "")) if word in _VERDICTS else None
    if found := _LINE.match(lines[-1]):
        return _ruling(found[1].lower(), found[2] or "\n".join(lines[:-1]))
    if found := _LINE.match(lines[0]):
        return _ruling(found[1].lower(), "\n".join([found[2] or "", *lines[1:]]))
    return None


def _ruling(word: str, note: str) -> Ruling:
    note = well_formed(note).replace("\0", "").strip()
    if len(note) > MAX_NOTE_CHARACTERS:
        note = note[: MAX_NOTE_CHARACTERS - 3] + "..."
    return Ruling(_VERDICTS[word], note or None)


async def ask_command(command: str, seconds: float, case: Case) -> Ruling:
    """Has a shell command judge. One that prints nothing judges by its exit status, as `grep -q` does."""
    done = await run_command(command, json.dumps(case, ensure_ascii=False) + "\n", {}, seconds)
    ruling = read_ruling(done.output)
    if not done.output and (done.status == 0 or (done.status == 1 and not done.complaint)):
        return Ruling("wrong" if done.status else "right")
    if ruling and (done.status == 0 or (done.status == 1 and ruling.verdict == "wrong")):
        return ruling
    raise JudgeFailed(done.failure or f"it printed {done.output[-200:]!r}, and not right, wrong or skip")
