"""Answering a hook's event while the agent waits: with examples, or by starting to record the turn."""

import json
import threading
import time
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from artifacts_server.integrations.hooks.agents import SESSION_END, Event
from artifacts_server.integrations.hooks.connections import Connection, short_digest
from artifacts_server.wire import error_kinds
from artifacts_server.wire.vocabulary import CALLS_ONLY, EARLIER_KEPT, MAX_QUESTION_CHARACTERS, RELATED_SCORE

SEARCH_SECONDS = 2
AWAY_SECONDS = 60
"""For how long errors are not searched for if the last search failed, so that the waits cannot add up."""
OLDER_BYTES = "older-bytes"
"""The note of how long a session's file was when the hooks first saw it."""


def answer(connection: Connection, given: bytes) -> str:
    """Gives the JSON that the agent reads."""
    event, agent = json.loads(given), connection.agent
    name, reply = event["hook_event_name"], dict[str, Any]()
    if name in (agent.turn_end, SESSION_END):
        _start_recording(connection, event)
    elif name == agent.question and not event.get("agent_id"):
        reply = _at_question(connection, event)
    elif name == agent.after_call and connection.target.scope and (error := agent.error_in(event)):
        reply = _at_error(connection, event, error)
    return json.dumps(reply)


def _size(event: Event) -> int:
    path = Path(event.get("transcript_path") or "")
    return path.stat().st_size if path.is_file() else 0


def _start_recording(connection: Connection, event: Event) -> None:
    """Leaves the work to a process that the agent does not wait for, and that outlives it."""
    import subprocess

    kept = {name: event.get(name) for name in ("hook_event_name", "session_id", "transcript_path", "cwd")}
    recorder = subprocess.Popen(
        [*connection.command, "record"],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        cwd=connection.folder,
        start_new_session=True,
    )
    assert recorder.stdin
    with recorder.stdin:
        recorder.stdin.write(json.dumps(kept | {"size": _size(event)}).encode())


def _questions(notes: Path) -> list[str]:
    with suppress(OSError, ValueError):
        return list(json.loads((notes / "questions").read_bytes()))
    return []


def _searchable(text: str) -> str:
    return error_kinds.both_ends(
        text.encode(errors="replace").decode().replace("\0", "").strip(), MAX_QUESTION_CHARACTERS
    )


def _at_question(connection: Connection, event: Event) -> dict[str, Any]:
    notes, question = connection.session(event["session_id"]), _searchable(str(event.get("prompt") or ""))
    with suppress(FileExistsError), (notes / OLDER_BYTES).open("x") as file:
        file.write(str(_size(event)))
    if not connection.target.scope or not question or question.startswith("<task-notification>"):
        return {}
    earlier = _questions(notes)
    (notes / "questions").write_text(json.dumps([*earlier, question][-EARLIER_KEPT:]))
    return _recall(connection, event, {"question": question, "earlier": earlier})


def _at_error(connection: Connection, event: Event, error: str) -> dict[str, Any]:
    notes, away = connection.session(event["session_id"]), connection.folder / "away"
    kind = error_kinds.to_match(error := _searchable(error))
    if not kind:
        return {}
    with suppress(FileNotFoundError):
        if 0 <= time.time() - away.stat().st_mtime < AWAY_SECONDS:
            return {}
    try:  # A subagent has a context of its own, and the hooks of parallel calls run at once.
        (notes / f"error-{short_digest(str([event.get('agent_id'), kind]))}").touch(exist_ok=False)
    except FileExistsError:
        return {}
    return _recall(connection, event, {"error": error, "question": ["", *_questions(notes)][-1]})


def _recall(connection: Connection, event: Event, asked: dict[str, Any]) -> dict[str, Any]:
    from urllib.error import HTTPError

    from artifacts_server.wire.prompts import render_examples

    found: list[Any] = [TimeoutError(f"the search took over {SEARCH_SECONDS} s")]

    def search() -> None:
        try:
            found[0] = _search(connection, asked | {"session": event["session_id"]})
        except Exception as failure:
            found[0] = failure

    # A request's own timeout is for each read, and not for looking up a name.
    (thread := threading.Thread(target=search, daemon=True)).start()
    thread.join(SEARCH_SECONDS)
    if not isinstance(outcome := found[0], Exception):
        (connection.folder / "away").unlink(missing_ok=True)
        text = render_examples(outcome, budget=connection.agent.budget, sandbox=CALLS_ONLY)
        output = {"hookEventName": event["hook_event_name"], "additionalContext": text}
        return {"hookSpecificOutput": output} if text else {}
    connection.log(f"the agent goes on without examples: {outcome}")
    (connection.folder / "away").touch()
    if isinstance(outcome, HTTPError) and outcome.code in (401, 403):
        return {
            "systemMessage": "artifacts: the server refuses this agent's token. Run artifacts connect again."
        }
    return {}


def _search(connection: Connection, asked: dict[str, Any]) -> list[Any]:
    """Searches without the client, which takes several times as long to import as the search takes."""
    from urllib.request import Request, urlopen

    target = connection.target
    namespace, _, repo = target.repo.partition("/")
    own = {"scope": target.scope, "repo": repo, "min_score": RELATED_SCORE}
    body = json.dumps({name: each for name, each in asked.items() if each} | own).encode()
    request = Request(
        f"{target.url}/v1/namespaces/{namespace}/examples/search", body, {"Content-Type": "application/json"}
    )
    request.add_unredirected_header("Authorization", f"Bearer {connection.token()}")
    with urlopen(request, timeout=SEARCH_SECONDS) as reply:
        listed = json.load(reply)["result"]
    return [
        SimpleNamespace(
            **each
            | {
                "calls": [SimpleNamespace(**call) for call in each["calls"]],
                "evidence": SimpleNamespace(**each["evidence"]),
            }
        )
        for each in listed
    ]
