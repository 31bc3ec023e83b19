"""The thread that empties an outbox: in batches, in order for each repo, and backing off from failures."""

import json
import logging
import random
import re
import threading
import time
from typing import NamedTuple

from artifacts_server.client import run_json
from artifacts_server.client.clients import Client
from artifacts_server.client.outbox_file import OutboxFile, Waiting
from artifacts_server.client.requests import ApiError, Request, many, one, repo_path
from artifacts_server.wire.runs import RunReceipt

log = logging.getLogger("artifacts_server.outbox")

FIRST_DELAY_SECONDS = 0.25
LONGEST_DELAY_SECONDS = 30.0
# Another process may add to the same file.
LOOK_AGAIN_SECONDS = 2.0
# Runs that come in quick succession share a request, which leaves the agent more of its process.
GATHER_SECONDS = 0.1
BATCH_RUNS = 200
BATCH_BYTES = 1 << 20

_RUN_AT_FAULT = re.compile(r"/runs/(\d+)")


class _Backoff(NamedTuple):
    delay: float
    until: float


def _is_about_content(failure: Exception) -> bool:
    """Says whether a failure is the run's own fault. A full repo or a refused token would fail any run."""
    if not isinstance(failure, ApiError):
        return False
    if failure.status == 403:
        return bool(failure.pointer)
    # Of a proxy's answers, only the one on size is about what was sent.
    return failure.status == 413 or (failure.status in (400, 409) and failure.code is not None)


class Delivery:
    def __init__(self, file: OutboxFile, client: Client) -> None:
        self._file = file
        self._client = client
        self._backoffs: dict[str, _Backoff] = {}
        self._batch_sizes: dict[str, int] = {}
        """The reduced batch size of each repo that has lately refused a batch."""
        self._stopping = False
        self._wake, self._awaited = threading.Event(), threading.Event()
        self._progress = threading.Condition()
        self._thread = threading.Thread(target=self._run, name="artifacts-outbox", daemon=True)
        self._thread.start()

    def wake(self, *, forget_failures: bool = False) -> None:
        if forget_failures:
            self._backoffs = {}
        self._wake.set()

    def wait_until_empty(self, timeout: float | None, repo: str | None) -> bool:
        def is_empty() -> bool:
            if has_pending := self._file.has_pending(repo):
                self._awaited.set()
            return not has_pending

        with self._progress:
            return self._progress.wait_for(is_empty, timeout)

    def stop(self) -> None:
        """Stops the thread. It does not await a request: that run stays pending, and a retry is safe."""
        self._stopping = True
        self._awaited.set()
        self._wake.set()
        self._thread.join(1)

    def _run(self) -> None:
        while not self._stopping:
            self._wake.clear()
            self._awaited.clear()
            started = time.monotonic()
            try:
                pause = self._deliver_due()
            except Exception as failure:  # Nothing would be delivered without this thread.
                pause = LOOK_AGAIN_SECONDS
                if not self._stopping:
                    log.warning("%s", failure)
            with self._progress:
                self._progress.notify_all()
            self._wake.wait(pause)
            if not self._stopping:
                self._awaited.wait(started + GATHER_SECONDS - time.monotonic())

    def _deliver_due(self) -> float:
        """Sends a batch for each repo that is not backing off. Returns the seconds until there is more."""
        pause = LOOK_AGAIN_SECONDS
        for repo in self._file.waiting_repos():
            backoff = self._backoffs.get(repo.lower())
            if self._stopping or (backoff and backoff.until > time.monotonic()):
                pause = min(pause, backoff.until - time.monotonic() if backoff else 0)
                continue
            pause = 0
            self._deliver_some(repo)
        return pause

    def _deliver_some(self, repo: str) -> None:
        key = repo.lower()
        size = self._batch_sizes.get(key, BATCH_RUNS)
        if not (waiting := self._file.oldest_pending(repo, size, BATCH_BYTES)):
            return
        try:
            commits = dict(zip((each.seq for each in waiting), self._send(repo, waiting), strict=True))
        except Exception as failure:  # The host's token function may raise anything.
            self._after_failure(repo, waiting, failure)
            return
        self._file.mark_delivered(commits)
        self._backoffs.pop(key, None)
        self._batch_sizes.pop(key, None)
        if size * 2 < BATCH_RUNS:
            self._batch_sizes[key] = size * 2

    def _send(self, repo: str, waiting: list[Waiting]) -> list[str | None]:
        """Sends a batch of runs or one verdict, and returns the commit of each run."""
        if (first := waiting[0]).kind != "run":
            judge = self._client.judge_run if first.kind == "run_verdict" else self._client.judge_session
            judge(repo, first.name, **json.loads(first.content))
            return [None]
        path, contents = f"{repo_path(repo)}/runs", [each.content for each in waiting]
        # A run goes alone by its own route, where a batch's wrapping cannot put it over the size limit.
        if len(contents) == 1:
            return [self._client._send(Request("POST", path, one(RunReceipt), body=contents[0])).sha]
        body = b'{"runs":[%s]}' % b",".join(contents)
        return [
            each.sha
            for each in self._client._send(Request("POST", f"{path}/batch", many(RunReceipt), body=body))
        ]

    def _after_failure(self, repo: str, waiting: list[Waiting], failure: Exception) -> None:
        """Shrinks the batch, drops the run's example, sets the entry aside or backs off, by the cause."""
        seqs, first = [each.seq for each in waiting], waiting[0]
        what, is_own_fault = "a run" if first.kind == "run" else "a verdict", _is_about_content(failure)
        key, cause = repo.lower(), str(failure) or type(failure).__name__
        refusal = failure if isinstance(failure, ApiError) else None
        asked_wait = (refusal and refusal.retry_after) or 0
        is_own_fault |= first.kind != "run" and bool(refusal and refusal.status == 404 and refusal.code)
        if len(seqs) > 1 and is_own_fault:
            # The runs before the one at fault go first. A run is set aside only when it fails alone.
            at_fault = _RUN_AT_FAULT.match((refusal and refusal.pointer) or "")
            self._batch_sizes[key] = max(
                1, min(int(at_fault[1]), len(seqs) - 1) if at_fault else len(seqs) // 2
            )
        elif len(seqs) > 1 and refusal and refusal.status == 429:
            self._batch_sizes[key] = len(seqs) // 2  # Fewer may fit a rate or a quota.
        elif refusal and refusal.status == 403 and refusal.pointer == "/example/scope":
            self._file.replace_content(
                first.seq, run_json.encode(json.loads(first.content) | {"example": None})
            )
            log.warning("a run for %s is recorded without its example: %s", repo, cause)
        elif is_own_fault and not asked_wait:
            self._file.mark_failed(seqs[0], cause, "set_aside")
            log.warning("%s for %s was set aside: %s", what, repo, cause)
        else:
            self._file.mark_failed(seqs[0], cause, "pending")
            if not (backoff := self._backoffs.get(key)):
                log.warning("%s for %s will be retried: %s", what, repo, cause)
            delay = min(backoff.delay * 2, LONGEST_DELAY_SECONDS) if backoff else FIRST_DELAY_SECONDS
            # The wait is random, so that a fleet does not return all at once.
            wait = max(delay * random.uniform(0.5, 1), min(asked_wait, LONGEST_DELAY_SECONDS))
            self._backoffs[key] = _Backoff(delay, time.monotonic() + wait)
