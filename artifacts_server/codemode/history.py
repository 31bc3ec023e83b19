"""The built-in connector through which an agent reads its own past runs."""

from contextlib import suppress
from typing import Annotated, Any

from pydantic import Field
from typing_extensions import TypedDict

from artifacts_server.client import ApiError, ArtifactsError
from artifacts_server.codemode import values
from artifacts_server.codemode.connectors import Connector, RunContext
from artifacts_server.wire.base import from_epoch_ms, iso

FLUSH_SECONDS = 5


class Logged(TypedDict):
    sha: str | None
    executionId: str
    status: str
    intent: str
    at: str


async def log(context: RunContext, limit: Annotated[int, Field(ge=1, le=200)] = 20) -> list[Logged]:
    """Your own past runs, newest first. `sha` is null until a run has reached git."""
    # The outbox is read first, so that a run delivered between the two reads is in both, not in neither.
    local = await context.outbox.entries(repo=context.repo, last=limit)
    stored: list[Logged] = []
    with suppress(ArtifactsError):  # There is no repo yet, or the server is away.
        stored = [
            Logged(
                sha=run.sha,
                executionId=run.execution_id,
                status=run.status,
                intent=run.intent,
                at=iso(run.at),
            )
            for run in (await context.client.list_runs(context.repo, limit=limit)).items
        ]
    known = {(run["executionId"], run["status"]) for run in stored}
    others = [
        Logged(
            sha=each.sha,
            executionId=each.execution_id,
            status=each.status,
            intent=each.intent,
            at=iso(from_epoch_ms(each.created_at)),
        )
        for each in reversed(local)
        if (each.execution_id, each.status) not in known and not (stored and each.sha)
    ]
    return (others + stored)[:limit]


async def show(context: RunContext, ref: str) -> dict[str, Any]:
    """One of them, by execution id, commit id or ref: {sha, code, calls (JSON Lines), result}, or {error}."""
    await context.outbox.flush(FLUSH_SECONDS, repo=context.repo)
    try:
        run = await context.client.get_run(context.repo, ref)
    except ApiError as refusal:
        if refusal.status != 404:
            raise
        return {"error": f'No run found for "{ref}".'}
    calls = "".join(values.to_json(call) + "\n" for call in run.calls)
    return {"sha": run.sha, "code": run.code, "calls": calls, "result": run.result}


history = Connector("history", log, show, description="Your own earlier runs.")
