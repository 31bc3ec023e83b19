"""What every integration does: recall examples, record a task's steps, and pass on a verdict."""

import asyncio
import atexit
import hashlib
import logging
import os
import threading
from collections.abc import Collection, Mapping, Sequence
from concurrent import futures
from concurrent.futures import Future
from functools import partial
from pathlib import Path
from typing import NamedTuple, TypedDict, Unpack

from artifacts_server.client import ApiError, ArtifactsError, Client, Outbox, credentials, run_json
from artifacts_server.client.requests import split_repo
from artifacts_server.client.transport import TokenSource
from artifacts_server.common import defaults
from artifacts_server.integrations.task import Progress, Record, Task
from artifacts_server.wire import run_context
from artifacts_server.wire.examples import ScoredExample, as_searched
from artifacts_server.wire.prompts import BUDGET
from artifacts_server.wire.run_context import Label
from artifacts_server.wire.runs import Verdict
from artifacts_server.wire.vocabulary import EARLIER_KEPT, RELATED_SCORE

log = logging.getLogger("artifacts_server.integrations")
DELIVERY_SECONDS = 10
# This ends a search that nobody waits for any more.
REQUEST_SECONDS = 10


_Search = Future[list[ScoredExample] | Exception]


class Connection(NamedTuple):
    client: Client
    outbox: Outbox


_opening = threading.Lock()
_open: dict[object, Connection] = {}


def connect(
    repo: str, url: str | None, token: TokenSource | None, file: str | os.PathLike[str] | None
) -> Connection:
    """Opens a client and an outbox, or returns this process's open ones for that server and file."""
    url = url or credentials.default_url()
    path = Path(file) if file else _default_file(url, repo)
    key = os.getpid(), url, path  # A forked child has none of its parent's threads.
    with _opening:
        if not (shared := _open.get(key)):
            shared = _open[key] = Connection(
                Client(url, token, timeout=REQUEST_SECONDS), Outbox(path, url, token)
            )
            atexit.register(_close, key)
        elif token is not None:  # The newest token serves all, as an older one may have expired.
            shared.client.set_token(token)
            shared.outbox.set_token(token)
    return shared


def _close(key: tuple[int, str, Path]) -> None:
    if key[0] == os.getpid():
        _open[key].outbox.close()
        _open[key].client.close()


def _default_file(url: str, repo: str) -> Path:
    """Names an outbox file for each repo, so that no agent's token is tried on another's runs."""
    server = hashlib.sha256(url.rstrip("/").encode()).hexdigest()[:12]
    return defaults.client_state_folder() / server / f"{repo.lower()}.sqlite"


class Options(TypedDict, total=False):
    scope: str
    examples: int
    verified: bool
    budget: int
    search_seconds: float
    labels: Mapping[str, Label]
    url: str | None
    token: TokenSource | None
    outbox: str | os.PathLike[str] | None


class Recorder:
    def __init__(self, repo: str, **options: Unpack[Options]) -> None:
        """Checks the settings at once, since nothing raises once the agent runs."""
        if unknown := options.keys() - Options.__annotations__.keys():
            raise TypeError(f"there is no option named '{min(unknown)}'")
        self._repo, self._options, self._scope = repo, options, options.get("scope", "default")
        self._seconds = options.get("search_seconds", 2)
        offer = {"scope": self._scope, "task": "t", "question": "q"}
        run_json.check(repo, {"code": "", "status": "completed", "example": offer})
        self._client, self._outbox = connect(
            repo, options.get("url"), options.get("token"), options.get("outbox")
        )
        self.latest: Progress | None = None
        """The progress of the task that began or finished last. A task outlasts those it delegates to."""

    def begin(self, question: str, earlier: Sequence[str], session: str, sandbox: str) -> Task:
        offer: Record = {"scope": self._scope, "question": as_searched(question)}
        if before := [*filter(None, map(as_searched, earlier[-EARLIER_KEPT:]))]:
            offer["earlier"] = before
        context = {
            "session": run_context.fitted_name(session),
            "question": run_context.fitted_text(question) or None,
            "labels": self._options.get("labels"),
        }
        task = Task(self._outbox, self._repo, context, sandbox, offer if offer["question"] else None)
        self.latest = task.progress
        task.progress.when_finished.append(partial(setattr, self, "latest", task.progress))
        return task

    def recall(self, task: Task, tools: Collection[str] | None, sandbox: str) -> str:
        """Gives the task its examples, for an agent that has these tools. Returns what its prompt has gained.

        The first call looks up the question. Each later one looks up the errors that are new since.
        """
        searches = self._searches(task, tools)
        futures.wait(searches, self._seconds)
        return "".join([self._show(task, sandbox, each) for each in searches])

    async def recall_async(self, task: Task, tools: Collection[str] | None, sandbox: str) -> str:
        if searches := self._searches(task, tools):
            await asyncio.wait(map(asyncio.wrap_future, searches), timeout=self._seconds)
        return "".join([self._show(task, sandbox, each) for each in searches])

    def _searches(self, task: Task, tools: Collection[str] | None) -> list[_Search]:
        return [self._search(task, tools, error) for error in task.take_lookups()]

    def _search(self, task: Task, tools: Collection[str] | None, error: str | None) -> _Search:
        """Searches in a thread, since a request's timeout is for each read, and not for looking up a name."""
        found: _Search = Future()
        asked, wanted = task.offer or {}, self._options.get("examples", 3)

        def search() -> None:
            try:
                found.set_result(
                    self._client.search_examples(
                        split_repo(self._repo)[0],
                        **asked,
                        error=error,
                        repo=self._repo,
                        session=task.session,
                        tools=tools,
                        k=wanted,
                        min_score=RELATED_SCORE,
                        verified=self._options.get("verified", False),
                    )
                )
            except Exception as failure:  # The host's token function may raise anything.
                found.set_result(failure)

        if asked and wanted:
            threading.Thread(target=search, name="artifacts-search", daemon=True).start()
        else:
            found.set_result([])
        return found

    def _show(self, task: Task, sandbox: str, search: _Search) -> str:
        found = (
            search.result() if search.done() else TimeoutError(f"the search took over {self._seconds:g} s")
        )
        if not isinstance(found, Exception):
            budget = self._options.get("budget", BUDGET)
            return task.show(found, {"budget": budget, "language": "python", "sandbox": sandbox})
        log.warning("the agent goes on without examples: %s", found)
        task.is_cut_off = not isinstance(found, ApiError)
        if isinstance(found, TimeoutError):
            task.go_without()
        if isinstance(found, ApiError) and found.status == 403:
            task.offer = None
        return ""

    def judge(self, task: Progress | None, verdict: Verdict | None, note: str | None) -> bool:
        """Sends a verdict on a task's steps, once the task has finished. Returns False if it is refused."""
        if verdict not in ("right", "wrong", None):
            raise ArtifactsError(f"a verdict is 'right', 'wrong' or None, not {verdict!r}")
        if not task:
            return self._send_verdict([], verdict, note)
        send = partial(self._send_verdict, task.execution_ids, verdict, note)
        with task.lock:
            # A streamed answer is in the caller's hands before the run that holds it is recorded.
            if not task.is_finished:
                task.when_finished.append(send)
                return True
        return send()

    def _send_verdict(self, execution_ids: Sequence[str], verdict: Verdict | None, note: str | None) -> bool:
        try:
            if not execution_ids:
                raise ArtifactsError("there is no recorded run to judge")
            queued = [self._outbox.judge_run(self._repo, each, verdict, note=note) for each in execution_ids]
        except ArtifactsError as failure:
            log.warning("the verdict was not stored: %s", failure)
            return False
        self.flush(DELIVERY_SECONDS)  # A search that follows should see the verdict, if the server is there.
        return all(self._outbox.state_of(seq) != "set_aside" for seq in queued)

    def flush(self, timeout: float | None) -> bool:
        return self._outbox.flush(timeout, repo=self._repo)
