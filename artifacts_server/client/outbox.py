"""Recording runs and verdicts so that they survive the agent's crash and the server's absence."""

import asyncio
import hashlib
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

from pydantic import ValidationError

from artifacts_server.client import run_json
from artifacts_server.client.clients import Client
from artifacts_server.client.delivery import Delivery, log
from artifacts_server.client.outbox_file import Kind, OutboxEntry, OutboxFile, State
from artifacts_server.client.requests import ArtifactsError, repo_path
from artifacts_server.client.transport import TokenSource
from artifacts_server.common.clock import now_ms
from artifacts_server.common.validation import Problem
from artifacts_server.wire.base import well_formed
from artifacts_server.wire.run_message import subject_of
from artifacts_server.wire.runs import Judge, Verdict, new_execution_id

CLOSE_WAIT_SECONDS = 5.0


class Outbox:
    """A queue in a SQLite file, emptied into the server by a background thread."""

    def __init__(
        self, path: str | os.PathLike[str], url: str | None = None, token: TokenSource | None = None
    ) -> None:
        self._client = Client(url, token)
        self._file = OutboxFile(Path(path))
        self._delivery = Delivery(self._file, self._client)
        self._closed = False

    def record(self, repo: str, record: Mapping[str, Any], *, check: bool = True) -> str:
        """Queues a run, and returns its execution id once it is safely in the file. A repeat is ignored.

        A run that no server would take is refused here. Without `check` it is kept, and later set aside.
        """
        repo_path(repo)
        now = now_ms()
        # The id and the time are fixed here, so that every retry is the same run at its true time.
        fields = run_json.plain({**record, "id": record.get("id") or new_execution_id(now)})
        content = run_json.encode(fields)
        if check:
            run_json.check(repo, fields, content)
        digest = hashlib.sha256(content).digest()
        if fields.get("updatedAt") is None and fields.get("createdAt") is None:
            content = run_json.encode({**fields, "updatedAt": now})
        intent = subject_of(*(str(fields.get(name) or "") for name in ("code", "language", "intent")))
        intent = intent.encode("utf-8", "replace").decode()
        execution_id = well_formed(str(fields["id"]))
        self._file.add(repo, execution_id, str(fields.get("status")), intent, now, digest, content)
        self._delivery.wake()
        return str(fields["id"])

    def judge_run(
        self, repo: str, execution_id: str, verdict: Verdict | None, *, note: str | None = None
    ) -> int:
        """Queues a verdict behind the repo's runs. Returns its `seq`, once it is safely in the file."""
        return self._judge("run_verdict", repo, execution_id, verdict, note)

    def judge_session(
        self, repo: str, session: str, verdict: Verdict | None, *, note: str | None = None
    ) -> int:
        """Queues a verdict on a whole session of the repo, as `judge_run` does for one run."""
        return self._judge("session_verdict", repo, session, verdict, note)

    def _judge(self, kind: Kind, repo: str, name: str, verdict: Verdict | None, note: str | None) -> int:
        repo_path(repo)
        try:
            content = (
                Judge(verdict=verdict, note=note and well_formed(note))
                .model_dump_json(exclude={"judge"})
                .encode()
            )
        except ValidationError as invalid:
            raise ArtifactsError(
                f"the verdict is not valid: {Problem.first_of(invalid).describe()}"
            ) from None
        # No two verdicts count as the same entry, since a later one may repeat an earlier one on purpose.
        seq = self._file.add(
            repo, well_formed(name), verdict or "", "", now_ms(), os.urandom(32), content, kind
        )
        self._delivery.wake()
        assert seq
        return seq

    def state_of(self, seq: int) -> State:
        return self._file.state_of(seq)

    def flush(self, timeout: float | None = None, *, repo: str | None = None) -> bool:
        """Delivers now, and waits until nothing is pending. Returns False if `timeout` seconds pass first."""
        self._delivery.wake(forget_failures=True)
        return self._delivery.wait_until_empty(timeout, repo)

    def entries(
        self, state: State | None = None, *, repo: str | None = None, last: int | None = None
    ) -> list[OutboxEntry]:
        """Lists the entries, oldest first. `state` is "pending", "delivered" or "set_aside"."""
        return self._file.entries(state, repo, last)

    def requeue(self, seq: int | None = None) -> int:
        """Queues an entry that was set aside again, or all of them. Returns how many."""
        count = self._file.requeue(seq)
        self._delivery.wake(forget_failures=True)
        return count

    def set_token(self, token: TokenSource) -> None:
        self._client.set_token(token)
        self._delivery.wake(forget_failures=True)

    def close(self, timeout: float = CLOSE_WAIT_SECONDS) -> None:
        """Delivers for up to `timeout` seconds, and closes. The rest waits in the file for the next one."""
        if self._closed:
            return
        self._closed = True
        try:
            if not self.flush(timeout):
                log.warning("some runs have not reached the server yet: they wait in %s", self._file.path)
        finally:
            self._delivery.stop()
            self._client.close()
            self._file.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class AsyncOutbox:
    """An `Outbox` for an event loop. Use it with `async with`, which opens the file."""

    def __init__(
        self, path: str | os.PathLike[str], url: str | None = None, token: TokenSource | None = None
    ) -> None:
        self._arguments = (path, url, token)
        self._opened: Outbox | None = None

    @property
    def _outbox(self) -> Outbox:
        if not self._opened:
            raise ArtifactsError("an AsyncOutbox is opened by 'async with'")
        return self._opened

    async def record(self, repo: str, record: Mapping[str, Any], *, check: bool = True) -> str:
        return await asyncio.to_thread(self._outbox.record, repo, record, check=check)

    async def judge_run(
        self, repo: str, execution_id: str, verdict: Verdict | None, *, note: str | None = None
    ) -> int:
        return await asyncio.to_thread(self._outbox.judge_run, repo, execution_id, verdict, note=note)

    async def judge_session(
        self, repo: str, session: str, verdict: Verdict | None, *, note: str | None = None
    ) -> int:
        return await asyncio.to_thread(self._outbox.judge_session, repo, session, verdict, note=note)

    async def state_of(self, seq: int) -> State:
        return await asyncio.to_thread(self._outbox.state_of, seq)

    async def flush(self, timeout: float | None = None, *, repo: str | None = None) -> bool:
        return await asyncio.to_thread(self._outbox.flush, timeout, repo=repo)

    async def entries(
        self, state: State | None = None, *, repo: str | None = None, last: int | None = None
    ) -> list[OutboxEntry]:
        return await asyncio.to_thread(self._outbox.entries, state, repo=repo, last=last)

    async def requeue(self, seq: int | None = None) -> int:
        return await asyncio.to_thread(self._outbox.requeue, seq)

    def set_token(self, token: TokenSource) -> None:
        self._outbox.set_token(token)

    async def close(self, timeout: float = CLOSE_WAIT_SECONDS) -> None:
        await asyncio.to_thread(self._outbox.close, timeout)

    async def __aenter__(self) -> Self:
        self._opened = await asyncio.to_thread(Outbox, *self._arguments)
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()
