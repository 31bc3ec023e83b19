"""The thread that empties an outbox: in order for each repo, and backing off from failures."""

import logging
import random
import threading
import time
from typing import NamedTuple

from artifacts_server.client.clients import Client
from artifacts_server.client.failures import ApiError, ArtifactsError
from artifacts_server.client.outbox_file import OutboxFile
from artifacts_server.client.requests import Request, one, repo_path
from artifacts_server.wire.runs import RunReceipt

log = logging.getLogger("artifacts_server.outbox")

FIRST_DELAY_SECONDS = 0.25
LONGEST_DELAY_SECONDS = 30.0
# Another process may add to the same file.
LOOK_AGAIN_SECONDS = 2.0
# Sending the same run again cannot change these answers.
REFUSED_FOR_CONTENT = (400, 409, 413)


class _Backoff(NamedTuple):
    delay: float
    until: float


class Delivery:
    def __init__(self, file: OutboxFile, client: Client) -> None:
        self._file = file
        self._client = client
        self._backoffs: dict[str, _Backoff] = {}
        self._stopping = False
        self._wake = threading.Event()
        self._progress = threading.Condition()
        self._thread = threading.Thread(target=self._run, name="artifacts-outbox", daemon=True)
        self._thread.start()

    def wake(self, *, forget_failures: bool = False) -> None:
        if forget_failures:
            self._backoffs = {}
        self._wake.set()

    def wait_until_empty(self, timeout: float | None, repo: str | None) -> bool:
        with self._progress:
            return self._progress.wait_for(lambda: not self._file.entries("pending", repo, 1), timeout)

    def stop(self) -> None:
        """A request that is under way is not waited for: its run stays pending, and a retry is safe."""
        self._stopping = True
        self._wake.set()
        self._thread.join(1)

    def _run(self) -> None:
        while not self._stopping:
            self._wake.clear()
            try:
                pause = self._deliver_due()
            except ArtifactsError as failure:
                pause = LOOK_AGAIN_SECONDS
                if not self._stopping:
                    log.warning("%s", failure)
            with self._progress:
                self._progress.notify_all()
            self._wake.wait(pause)

    def _deliver_due(self) -> float:
        """Returns how long there is nothing to do."""
        pause = LOOK_AGAIN_SECONDS
        for seq, repo in self._file.heads():
            backoff = self._backoffs.get(repo)
            if self._stopping or (backoff and backoff.until > time.monotonic()):
                pause = min(pause, backoff.until - time.monotonic() if backoff else 0)
                continue
            pause = 0
            if self._deliver(seq, repo):
                self._backoffs.pop(repo, None)
            else:
                delay = min(backoff.delay * 2, LONGEST_DELAY_SECONDS) if backoff else FIRST_DELAY_SECONDS
                # Spread out, so that a fleet does not return all at once.
                self._backoffs[repo] = _Backoff(delay, time.monotonic() + delay * random.uniform(0.5, 1))
        return pause

    def _deliver(self, seq: int, repo: str) -> bool:
        """Whether the repo's queue may move on."""
        content = self._file.content(seq)
        if content is None:
            return True
        try:
            receipt = self._client._send(
                Request("POST", f"{repo_path(repo)}/runs", one(RunReceipt), body=content)
            )
        except Exception as failure:  # The host's token function may raise anything.
            refused = isinstance(failure, ApiError) and failure.status in REFUSED_FOR_CONTENT
            self._file.mark_failed(
                seq, str(failure) or type(failure).__name__, "set_aside" if refused else "pending"
            )
            if refused or repo not in self._backoffs:
                log.warning(
                    "a run for %s %s: %s", repo, "was set aside" if refused else "will be retried", failure
                )
            return refused
        self._file.mark_delivered(seq, receipt.sha)
        return True
