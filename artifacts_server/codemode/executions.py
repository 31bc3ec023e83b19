"""An execution's life: running, paused for approval, ended, rolled back. Every ending goes to the outbox."""

import asyncio
import re
from collections.abc import Mapping
from contextlib import AbstractAsyncContextManager
from typing import Any, get_args

from artifacts_server.client import AsyncClient, AsyncOutbox
from artifacts_server.clock import now_ms
from artifacts_server.codemode import values
from artifacts_server.codemode.attempt import Attempt, Runtime
from artifacts_server.codemode.call_log import in_order
from artifacts_server.codemode.connectors import RunContext
from artifacts_server.codemode.failures import AgentError
from artifacts_server.codemode.store import Record
from artifacts_server.errors import Unavailable
from artifacts_server.tasks import KeyedLocks, Slots, uninterrupted
from artifacts_server.wire.runs import Language, new_execution_id

Outcome = dict[str, Any]

MAX_CODE_CHARACTERS = 1_000_000
WAITING_RUNS = 2048
REPO_PREFIX = "agent-"

_EXECUTION_ID = re.compile(r"[\w-]{1,256}", re.ASCII)


def outcome(record: Record) -> Outcome:
    shown = {
        "status": record["status"],
        "executionId": record["id"],
        "calls": [*map(in_order, record["log"])],
    }
    if record["status"] == "paused":
        asked = [each for each in record["log"] if each["state"] == "pending"]
        keys = ("seq", "connector", "method", "args")
        return shown | {
            "pending": [
                {"executionId": record["id"], **{key: each.get(key) for key in keys}} for each in asked
            ]
        }
    return shown | {key: record[key] for key in ("result", "logs", "error") if key in record}


class Executions:
    def __init__(self, runtime: Runtime, client: AsyncClient, outbox: AsyncOutbox) -> None:
        self._runtime, self._store = runtime, runtime.store
        self._client, self._outbox = client, outbox
        self._running = Slots(runtime.limits.concurrent_runs, WAITING_RUNS, "runs")
        self._deciding = KeyedLocks()

    async def execute(
        self, repo: str, code: str, language: Language, intent: str | None, trailers: Mapping[str, str] | None
    ) -> Outcome:
        if language not in get_args(Language):
            raise AgentError("the language must be js or python")
        if not code.strip():
            raise AgentError("there is no code to run")
        if len(code) > MAX_CODE_CHARACTERS:
            raise AgentError(f"the code is longer than the limit of {MAX_CODE_CHARACTERS:,} characters", 413)
        now = now_ms()
        record: Record = {
            "id": new_execution_id(now),
            "code": code,
            "language": language,
            "log": [],
            "connectors": list(self._runtime.connectors),
            "createdAt": now,
            **({"intent": intent} if intent else {}),
            **({"trailers": dict(trailers)} if trailers else {}),
        }
        async with self._deciding.hold(record["id"]):
            return await self._attempt(repo, record)

    async def _attempt(self, repo: str, record: Record) -> Outcome:
        agent = repo.partition(f"/{REPO_PREFIX}")[2]
        context = RunContext(
            agent=agent, repo=repo, execution_id=record["id"], client=self._client, outbox=self._outbox
        )
        try:
            async with self._running.slot():
                await self._change(repo, record, status="running")
                ending = await Attempt(self._runtime, record, context).run()
        except Unavailable as busy:
            raise AgentError(str(busy), 503) from None
        return await uninterrupted(self._change(repo, record, **ending))

    async def _change(self, repo: str, record: Record, **fields: Any) -> Outcome:
        record |= {**fields, "updatedAt": now_ms()}
        await self._store.save(repo, record)
        if record["status"] == "paused":
            await self._store.sync()
        elif record["status"] != "running":
            await self._hand_to_outbox(repo, record)
        return outcome(record)

    async def _hand_to_outbox(self, repo: str, record: Record) -> None:
        # The same bytes whether it comes from memory or from the store, so that the outbox knows a repeat.
        await self._outbox.record(
            repo, dict(sorted({**record, "log": [*map(in_order, record["log"])]}.items()))
        )
        self._store.mark_in_outbox(repo, record["id"])

    async def load(self, repo: str, execution_id: str, *statuses: str) -> Record:
        if not _EXECUTION_ID.fullmatch(execution_id):
            raise AgentError("that is not an execution id")
        record = await self._store.load(repo, execution_id)
        if record["status"] not in statuses:
            raise AgentError(f"{execution_id} is {record['status']}, not {' or '.join(statuses)}", 409)
        return record

    async def approve(self, repo: str, execution_id: str, seq: int | None) -> Outcome:
        async with self._turn(execution_id):
            record = await self._paused(repo, execution_id, seq)
            if self._has_expired(record["updatedAt"]):
                return await self._refuse(repo, record, "Expired awaiting approval")
            if missing := set(record["connectors"]) - set(self._runtime.connectors):
                raise AgentError(
                    f"{execution_id} began with the connector {min(missing)}, which is not here", 409
                )
            return await self._attempt(repo, record)

    async def reject(self, repo: str, execution_id: str, seq: int | None) -> Outcome:
        async with self._turn(execution_id):
            record = await self._paused(repo, execution_id, seq)
            asked = record["log"][-1]
            return await self._refuse(
                repo, record, f"Action {asked['connector']}.{asked['method']} rejected by user"
            )

    def _turn(self, execution_id: str) -> AbstractAsyncContextManager[None]:
        """A second click must not wait, and then approve the run's next call unseen."""
        if execution_id in self._deciding:
            raise AgentError(f"{execution_id} is being worked on", 409)
        return self._deciding.hold(execution_id)

    async def _paused(self, repo: str, execution_id: str, seq: int | None) -> Record:
        record = await self.load(repo, execution_id, "paused")
        if seq not in (None, waiting := record["log"][-1]["seq"]):
            raise AgentError(f"{execution_id} waits at call {waiting}, not {seq}", 409)
        return record

    async def _refuse(self, repo: str, record: Record, reason: str) -> Outcome:
        record["log"][-1]["state"] = "reverted"
        await self._store.save_call(record["id"], record["log"][-1])
        return await self._change(repo, record, status="rejected", error=reason)

    def _has_expired(self, paused_at: int) -> bool:
        return now_ms() - paused_at > self._runtime.limits.approval_seconds * 1000

    async def rollback(self, repo: str, execution_id: str) -> Outcome:
        """Newest call first. If an undo fails, a second try goes on from there."""
        async with self._turn(execution_id):
            record = await self.load(repo, execution_id, "completed", "error", "rejected")
            undoable = [
                (entry, tool)
                for entry in reversed(record["log"])
                if (connector := self._runtime.connectors.get(entry["connector"]))
                and (tool := connector.tools.get(entry["method"]))
                and tool.undo
                and entry["state"] == "applied"
            ]
            if not undoable:
                raise AgentError(f"{execution_id} made no call that has an undo", 409)
            for entry, tool in undoable:
                assert tool.undo
                try:
                    async with asyncio.timeout(tool.timeout):
                        await tool.undo(
                            values.untagged(entry.get("args") or {}), values.untagged(entry.get("result"))
                        )
                except Exception as failure:
                    where = f"call {entry['seq']} ({entry['connector']}.{entry['method']})"
                    raise AgentError(
                        f"undoing {where} failed: {type(failure).__name__}: {failure}", 502
                    ) from None
                entry["state"] = "reverted"
                await self._store.save_call(execution_id, entry)
                await self._store.sync()
            return await self._change(repo, record, status="rolled_back")

    async def paused(self, repo: str) -> list[Outcome]:
        waiting = [
            each for each in await self._store.unsettled() if (each.repo, each.status) == (repo, "paused")
        ]
        return [outcome(await self._store.load(repo, each.id)) for each in waiting]

    async def settle(self) -> None:
        """End what a crash or a cancellation left running, and what has waited too long for approval."""
        for each in await self._store.unsettled():
            if each.id in self._deciding or (
                each.status == "paused" and not self._has_expired(each.updated_at)
            ):
                continue
            async with self._deciding.hold(each.id):
                record = await self._store.load(each.repo, each.id)
                if record["updatedAt"] != each.updated_at:
                    continue
                if record["status"] == "running":
                    await self._change(
                        each.repo, record, status="error", error="The host stopped during the run"
                    )
                elif record["status"] == "paused":
                    await self._refuse(each.repo, record, "Expired awaiting approval")
                else:
                    await self._hand_to_outbox(each.repo, record)
