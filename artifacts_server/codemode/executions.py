"""An execution's life: running, paused for approval, ended, rolled back. Every ending goes to the outbox."""

import asyncio
import re
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager, nullcontext, suppress
from functools import partial
from typing import Any, get_args

from artifacts_server.client import ApiError, ArtifactsError, AsyncClient, AsyncOutbox, Unreachable, run_json
from artifacts_server.codemode import values
from artifacts_server.codemode.attempt import Attempt, Runtime
from artifacts_server.codemode.call_log import in_order
from artifacts_server.codemode.connectors import RunContext, tool_names
from artifacts_server.codemode.drive import runs as drive_runs
from artifacts_server.codemode.drive.connector import Drive
from artifacts_server.codemode.drive.workspace import Workspace
from artifacts_server.codemode.store import Record
from artifacts_server.codemode.values import AgentError
from artifacts_server.common.clock import DAY_MS, now_ms
from artifacts_server.common.concurrency import uninterrupted
from artifacts_server.common.fairness import Slots
from artifacts_server.errors import Unavailable
from artifacts_server.wire.run_context import Context, Label
from artifacts_server.wire.runs import Language, Status, new_execution_id

Outcome = dict[str, Any]
MAX_CODE_CHARACTERS = 1_000_000
WAITING_RUNS = 2048
REPO_PREFIX = "agent-"
_AGENT = re.compile(r"[a-z0-9-]{1,48}")
_EXECUTION_ID = re.compile(r"[\w-]{1,256}", re.ASCII)


async def take_back(runtime: Runtime, client: AsyncClient, repo: str, record: Record) -> None:
    """Reverts the drive's commits, then undoes the calls, newest first. A retry goes on from a failure."""
    execution_id = record["id"]
    undoable = [
        (entry, tool)
        for entry in reversed(record["log"])
        if (connector := runtime.connectors.get(entry["connector"]))
        and (tool := connector.tools.get(entry["method"]))
        and tool.undo
        and entry["state"] == "applied"
    ]
    if not undoable and "commits" not in record:
        raise AgentError(f"{execution_id} changed no file, and made no call that has an undo", 409)
    if "commits" in record and "reverts" not in record:
        reverted = await drive_runs.revert(client, repo, record)
        for entry in drive_runs.changing_calls(record):
            entry["state"] = "reverted"
            await runtime.store.save_call(execution_id, entry, wait=False)
        await runtime.store.save(repo, record | reverted, in_outbox=True)
        record |= reverted
    for entry, tool in undoable:
        assert tool.undo
        try:
            async with asyncio.timeout(tool.timeout):
                await tool.undo(
                    values.untagged(entry.get("args") or {}), values.untagged(entry.get("result"))
                )
        except Exception as failure:
            where = f"call {entry['seq']} ({entry['connector']}.{entry['method']})"
            raise AgentError(f"undoing {where} failed: {type(failure).__name__}: {failure}", 502) from None
        entry["state"] = "reverted"
        await runtime.store.save_call(execution_id, entry)
        await runtime.store.sync()


def agent_repo(namespace: str, agent: str) -> str:
    if not _AGENT.fullmatch(agent):
        raise AgentError("an agent's name is 1 to 48 lower-case letters, digits and '-'")
    return f"{namespace}/{REPO_PREFIX}{agent}"


def checked_context(session: str | None, labels: Mapping[str, Label] | None) -> dict[str, Any]:
    """Refuses a bad session or label while the caller can hear of it. The server would only ignore it."""

    def refuse(problem: str) -> None:
        raise AgentError(problem.replace("Ignored the field", "Invalid", 1))

    given = {"session": session, "labels": dict(labels) if isinstance(labels, Mapping) else labels}
    return Context.model_validate(given, context=refuse).given_context()


def outcome(record: Record) -> Outcome:
    """Picks what a caller is shown of a record."""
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
    return shown | {
        key: record[key] for key in ("result", "logs", "error", "commits", "reverts") if key in record
    }


class Executions:
    def __init__(self, runtime: Runtime, client: AsyncClient, outbox: AsyncOutbox) -> None:
        self._runtime, self._store = runtime, runtime.store
        self._client, self._outbox = client, outbox
        self.tool_names = tool_names(runtime.connectors.values())
        self._running = Slots(runtime.limits.concurrent_runs, WAITING_RUNS, "runs")
        self._held: set[str] = set()
        self._drive = next((each for each in runtime.connectors.values() if isinstance(each, Drive)), None)

    async def execute(
        self,
        repo: str,
        code: str,
        language: Language,
        intent: str | None,
        trailers: Mapping[str, str] | None,
        caller: AsyncClient | None = None,
        context: Mapping[str, Any] | None = None,
    ) -> Outcome:
        """Runs code, with `context` in its record. The drive has the access of `caller`, or the host's."""
        record = await self.new(repo, code, language, intent, trailers, context or {})
        with self._claim(record["id"]):
            return await self._attempt(repo, record, caller or self._client)

    async def land_direct(self, repo: str, call: Record, workspace: Workspace) -> Outcome:
        """Commits what a direct tool has changed, as a run without code, so that it can be rolled back."""
        now = now_ms()
        record: Record = {
            "id": new_execution_id(now),
            "log": [call],
            "connectors": [call["connector"]],
            "createdAt": now,
        }
        with self._claim(record["id"]):
            await self._change(repo, record, status="running")
            await self._store.save_call(record["id"], call)
            return await uninterrupted(self._end(repo, record, {"status": "completed"}, workspace))

    @asynccontextmanager
    async def holding(self, repo: str, record: Record) -> AsyncIterator[Outcome]:
        """Executes a new record, and lets the block add to it before it goes to the outbox.

        After a crash, `settle` finds the ended run in the store and hands it over as it was.
        """
        with self._claim(record["id"]):
            self._held.add(record["id"])
            try:
                yield await self._attempt(repo, record, self._client)
            finally:
                self._held.remove(record["id"])
                if record.get("status") in get_args(Status):
                    await uninterrupted(self._save(repo, record))

    async def new(
        self,
        repo: str,
        code: str,
        language: Language,
        intent: str | None,
        trailers: Mapping[str, str] | None,
        context: Mapping[str, Any],
    ) -> Record:
        """Checks a request to run code, counts it against the daily limit, and makes its record."""
        if language not in get_args(Language):
            raise AgentError("the language must be js or python")
        if not code.strip():
            raise AgentError("there is no code to run")
        if len(code) > MAX_CODE_CHARACTERS:
            raise AgentError(f"the code is longer than the limit of {MAX_CODE_CHARACTERS:,} characters", 413)
        now, cap = now_ms(), self._runtime.limits.runs_per_day
        if cap is not None and await self._store.count_run(repo, now // DAY_MS) > cap:
            raise AgentError(f"the limit of {cap:,} runs a day is used up until midnight UTC", 429)
        record: Record = {
            "id": new_execution_id(now),
            "code": code,
            "language": language,
            "log": [],
            "connectors": list(self._runtime.connectors),
            "createdAt": now,
            **({"intent": intent} if intent else {}),
            **({"trailers": dict(trailers)} if trailers else {}),
            **{name: value for name, value in context.items() if value is not None},
        }
        try:
            run_json.check(repo, record | {"status": "completed"})
        except ArtifactsError as invalid:
            raise AgentError(str(invalid)) from None
        return record

    async def _attempt(self, repo: str, record: Record, caller: AsyncClient) -> Outcome:
        agent = repo.partition(f"/{REPO_PREFIX}")[2]
        context = RunContext(
            agent=agent, repo=repo, execution_id=record["id"], client=self._client, outbox=self._outbox
        )
        drive = self._drive
        try:
            with (
                drive.working(context, caller, record.get("workspace"))
                if drive
                else nullcontext() as workspace
            ):
                async with self._running.slot():
                    await self._change(repo, record, status="running")
                    ending = await Attempt(self._runtime, record, context).run()
        except Unavailable as busy:
            raise AgentError(str(busy), 503) from None
        return await uninterrupted(self._end(repo, record, ending, workspace))

    async def _end(self, repo: str, record: Record, ending: Record, workspace: Workspace | None) -> Outcome:
        record.pop("workspace", None)
        if workspace and ending["status"] == "paused":
            ending["workspace"] = await asyncio.to_thread(workspace.saved)
        elif workspace and ending["status"] == "completed":
            ending = await drive_runs.land(
                workspace, repo, record, ending, partial(self._save_durably, repo, record)
            )
            record.pop("landing", None)
        return await self._change(repo, record, **ending)

    async def _save_durably(self, repo: str, record: Record, **fields: Any) -> None:
        record |= fields
        await self._store.save(repo, record)
        await self._store.sync()

    async def _change(self, repo: str, record: Record, **fields: Any) -> Outcome:
        record |= {**fields, "updatedAt": now_ms()}
        await self._save(repo, record)
        return outcome(record)

    async def _save(self, repo: str, record: Record) -> None:
        await self._store.save(repo, record)
        if record["status"] == "paused":
            await self._store.sync()
        elif record["status"] != "running" and record["id"] not in self._held:
            await self._hand_to_outbox(repo, record)

    async def _hand_to_outbox(self, repo: str, record: Record) -> None:
        # The bytes are the same from memory as from the store, so that the outbox knows a repeat.
        fields = sorted({**record, "log": [*map(in_order, record["log"])]}.items())
        # It has run by now, so even a record that the server will refuse must be kept.
        await self._outbox.record(
            repo, {key: value for key, value in fields if key not in drive_runs.UNRECORDED}, check=False
        )
        self._store.mark_in_outbox(repo, record["id"])

    async def load(self, repo: str, execution_id: str, *statuses: str) -> Record:
        """Loads an execution, which must have one of these statuses."""
        if not _EXECUTION_ID.fullmatch(execution_id):
            raise AgentError("that is not an execution id")
        record = await self._store.load(repo, execution_id)
        if record["status"] not in statuses:
            raise AgentError(f"{execution_id} is {record['status']}, not {' or '.join(statuses)}", 409)
        return record

    async def approve(self, repo: str, execution_id: str, seq: int | None) -> Outcome:
        with self._claim(execution_id):
            record = await self._paused(repo, execution_id, seq)
            if self._has_expired(record["updatedAt"]):
                return await self._refuse(repo, record, "Expired awaiting approval")
            if missing := set(record["connectors"]) - set(self._runtime.connectors):
                raise AgentError(
                    f"{execution_id} began with the connector {min(missing)}, which is not here", 409
                )
            return await self._attempt(repo, record, self._client)

    async def reject(self, repo: str, execution_id: str, seq: int | None) -> Outcome:
        with self._claim(execution_id):
            record = await self._paused(repo, execution_id, seq)
            asked = record["log"][-1]
            return await self._refuse(
                repo, record, f"Action {asked['connector']}.{asked['method']} rejected by user"
            )

    @contextmanager
    def _claim(self, execution_id: str) -> Iterator[None]:
        """Claims an execution, or refuses: a second click must not wait and approve the next call unseen."""
        with self._store.claim(execution_id) as is_ours:
            if not is_ours:
                raise AgentError(f"{execution_id} is being worked on", 409)
            yield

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

    async def rollback(self, repo: str, execution_id: str, caller: AsyncClient | None = None) -> Outcome:
        with self._claim(execution_id):
            record = await self.load(repo, execution_id, "completed", "error", "rejected")
            await take_back(self._runtime, caller or self._client, repo, record)
            return await self._change(repo, record, status="rolled_back")

    async def paused(self, repo: str) -> list[Outcome]:
        waiting = [
            each for each in await self._store.unsettled() if (each.repo, each.status) == (repo, "paused")
        ]
        return [outcome(await self._store.load(repo, each.id)) for each in waiting]

    async def settle(self) -> None:
        """Ends what a crash or a cancellation left running, and what has waited too long for approval."""
        for each in await self._store.unsettled():
            if each.status == "paused" and not self._has_expired(each.updated_at):
                continue
            with self._store.claim(each.id) as is_ours, suppress(Unreachable, ApiError):
                record = await self._store.load(each.repo, each.id) if is_ours else None
                if record and record["updatedAt"] == each.updated_at:
                    await self._settle_one(each.repo, record)

    async def _settle_one(self, repo: str, record: Record) -> None:
        if record["status"] == "running":
            ending = "landing" in record and await drive_runs.ending_if_landed(self._client, repo, record)
            await self._change(
                repo, record, **ending or {"status": "error", "error": "The host stopped during the run"}
            )
        elif record["status"] == "paused":
            await self._refuse(repo, record, "Expired awaiting approval")
        else:
            await self._hand_to_outbox(repo, record)
