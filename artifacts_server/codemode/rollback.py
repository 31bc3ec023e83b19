"""Taking back what an execution did."""

import asyncio

from artifacts_server.client import AsyncClient
from artifacts_server.codemode import values
from artifacts_server.codemode.attempt import Runtime
from artifacts_server.codemode.drive import runs as drive_runs
from artifacts_server.codemode.failures import AgentError
from artifacts_server.codemode.store import Record


async def take_back(runtime: Runtime, client: AsyncClient, repo: str, record: Record) -> None:
    """The drive's commits, then the newest call first. After a failure, a second try goes on."""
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
