"""The server's side of full-text indexing, which follows the write. A search waits for its own runs."""

import asyncio
import json
import logging
import os
import pickle
import sys
import time
from asyncio.subprocess import PIPE, Process
from contextlib import suppress
from functools import partial
from itertools import count
from typing import Any

from artifacts_server.common.concurrency import KeyedLocks, cancelled, logged_failure, uninterrupted
from artifacts_server.errors import Outage, Unavailable
from artifacts_server.server.features.text_search import run_texts
from artifacts_server.server.kernel.catalog.database import Catalog
from artifacts_server.server.kernel.catalog.repos import Selection
from artifacts_server.server.kernel.catalog.transaction import VALUES_AT_ONCE, Transaction
from artifacts_server.server.kernel.settings import Settings

log = logging.getLogger(__name__)

SEARCH_WAIT_SECONDS = 30
# Starting the process costs more than a few runs do, so those wait a little for others, or for a search.
FEW_RUNS = 100
FEW_RUNS_WAIT_SECONDS = 3


class TextIndex:
    def __init__(self, catalog: Catalog, settings: Settings, admin_token: str) -> None:
        self._catalog = catalog
        self._process = _IndexProcess(settings, admin_token)
        self._steps = KeyedLocks()
        self._waiting_since: float | None = None

    async def index_waiting(self) -> float | None:
        """Indexes the waiting runs, or returns the seconds to wait if they are still few."""
        if due := await self._catalog.read(_work_due):
            self._waiting_since = self._waiting_since or time.monotonic()
            left = self._waiting_since + FEW_RUNS_WAIT_SECONDS - time.monotonic()
            if left > 0 and due <= FEW_RUNS and not self._process.is_running:
                return left
            await self._do_work_due()
        self._waiting_since = None
        return None

    async def close(self) -> None:
        await self._process.close()

    async def _do_work_due(self) -> None:
        async with self._catalog.try_lock("indexing runs") as is_ours:
            if is_ours:
                await self._remove_dropped()
                await self._add_up_to(await self._catalog.read(run_texts.backlog_end), None)

    async def catch_up(self, selection: Selection) -> None:
        """Returns when every run that the selection has by now can be found."""

        def goal_of(tx: Transaction) -> int:
            return run_texts.backlog_end(tx) if run_texts.unindexed(tx, selection, 0, 1) else 0

        try:
            async with asyncio.timeout(SEARCH_WAIT_SECONDS):
                await self._add_up_to(await self._catalog.read(goal_of), selection)
        except TimeoutError:
            raise Unavailable("the search index is still taking in recent runs") from None

    async def _add_up_to(self, goal: int, selection: Selection | None) -> None:
        reached, is_done = 0, False
        while reached < goal and not is_done:
            # A namespace takes one step at a time, or its searches would do the same work on every thread.
            async with self._steps.hold(selection and selection.namespace.lower()):
                reached, is_done, warnings = await self._process.ask("add_some", selection, reached)
            for warning in warnings:
                log.warning("%s", warning)

    async def _remove_dropped(self) -> None:
        while text_ids := await self._catalog.read(partial(run_texts.dropped, limit=VALUES_AT_ONCE)):
            await self._process.ask("remove", text_ids)
            await self._catalog.write(partial(run_texts.forget_dropped, text_ids=text_ids))

    async def erase_dropped(self) -> bool:
        """Takes the texts of all removed runs off the disk. Returns False if some has to wait."""
        await self._remove_dropped()
        return bool(await self._process.ask("wipe"))


def _work_due(tx: Transaction) -> int:
    return run_texts.backlog(tx) + len(run_texts.dropped(tx, 1))


class _IndexProcess:
    """The handle of the child process, which starts when first needed and again after it has ended."""

    def __init__(self, settings: Settings, admin_token: str) -> None:
        self._greeting = pickle.dumps((settings, admin_token))
        self._numbers = count()
        self._unsent: asyncio.Queue[bytes] = asyncio.Queue()
        self._asked: dict[int, asyncio.Future[dict[str, Any]]] = {}
        self._running: asyncio.Task[None] | None = None
        self._is_closed = False

    @property
    def is_running(self) -> bool:
        return self._running is not None

    async def ask(self, step: str, *arguments: object) -> Any:
        """Has the process run `step`, a method of `index_process.Indexer`, and returns its result."""
        if self._is_closed:
            raise Unavailable("the server is stopping")
        self._running = self._running or asyncio.create_task(self._run())
        answered = self._asked[number := next(self._numbers)] = asyncio.get_running_loop().create_future()
        self._unsent.put_nowait(pickle.dumps((number, step, arguments)))
        reply = await asyncio.shield(answered)
        if "fault" in reply:
            raise RuntimeError(f"the index process failed: {reply['fault']}")
        if "result" not in reply:
            raise Outage(reply["outage"]) if "outage" in reply else Unavailable(reply["refusal"])
        return reply["result"]

    async def _run(self) -> None:
        try:
            with logged_failure("running the index process"):
                process = await asyncio.create_subprocess_exec(
                    *(sys.executable, "-P", "-m", f"{__package__}.index_process"),
                    # With more arenas, each of its threads would keep the memory of its largest step.
                    env={**os.environ, "MALLOC_ARENA_MAX": "1"},
                    stdin=PIPE,
                    stdout=PIPE,
                    stderr=PIPE,
                    start_new_session=True,
                    limit=1 << 20,
                )
                await self._converse(process)
        finally:
            for answered in self._asked.values():
                answered.set_result({"refusal": "the search index's process has ended"})
            self._asked, self._unsent, self._running = {}, asyncio.Queue(), None

    async def _converse(self, process: Process) -> None:
        assert process.stdout and process.stderr
        sending = asyncio.create_task(self._send(process))
        try:
            async for line in process.stdout:
                number, reply = json.loads(line)
                self._asked.pop(number).set_result(reply)
            complaint = (await process.stderr.read()).decode("utf-8", "replace").strip().rpartition("\n")[2]
            log.warning("the index process ended with status %d. %s", await process.wait(), complaint)
        finally:
            with suppress(ProcessLookupError):
                process.kill()
            await cancelled(sending)
            await uninterrupted(process.communicate(b""))

    async def _send(self, process: Process) -> None:
        assert process.stdin
        process.stdin.write(self._greeting)
        while True:
            process.stdin.write(await self._unsent.get())

    async def close(self) -> None:
        self._is_closed = True
        if self._running:
            await cancelled(self._running)
