"""Tying a run's record to the drive's commits, so that neither a crash nor a lost reply can part them."""

from collections.abc import Awaitable, Callable
from contextlib import suppress

from artifacts_server.client import ApiError, AsyncClient
from artifacts_server.codemode.connectors import ToolError
from artifacts_server.codemode.drive import landing, refusals
from artifacts_server.codemode.drive.connector import CHANGING
from artifacts_server.codemode.drive.landing import Landed
from artifacts_server.codemode.drive.workspace import Workspace
from artifacts_server.codemode.store import Record
from artifacts_server.codemode.values import AgentError
from artifacts_server.wire.run_message import subject_of
from artifacts_server.wire.runs import COMMITS_TRAILER, REVERTS_TRAILER, ROLLBACK_TRAILER, RUN_TRAILER

UNRECORDED = ("workspace", "landing", "commits", "reverts")
"""The host's own fields of a record."""


def _link(key: str, repo: str, record: Record) -> str:
    """Makes a drive commit's trailer. It names the execution, as two commits cannot hold each other's id."""
    return f"{key}: {repo.partition('/')[2]}@{record['id']}"


def _with_trailer(record: Record, key: str, commits: list[Landed]) -> Record:
    listed = ", ".join(f"{each['repo']}@{each['sha']}" for each in commits)
    return {"trailers": {**record.get("trailers", {}), key: listed}}


async def land(
    workspace: Workspace, repo: str, record: Record, ending: Record, note: Callable[..., Awaitable[object]]
) -> Record:
    """Commits a completed run's changes, and returns its ending, which is an error if they are refused.

    `note` saves fields of the record durably.
    """
    sent = False
    try:
        with refusals.coded():
            if not (changed := await workspace.changes()):
                return ending
            await note(landing={"ending": ending, "repos": [mount.name for mount in changed]})
            sent, intent = True, record.get("intent")
            subject = intent and subject_of("", "js", intent).replace("\0", "")
            commits = await landing.land(workspace.client, changed, subject, _link(RUN_TRAILER, repo, record))
    except ToolError as refusal:
        if sent and refusal.code == refusals.UNAVAILABLE:
            cause = f"its changes may or may not have landed, and the history of {record['id']} will tell"
            raise AgentError(f"{str(refusal).partition(': ')[2]}; {cause}", 503) from None
        console = ["", "Console output:", *ending["logs"]] if "logs" in ending else []
        return {"status": "error", "error": "\n".join([f"{refusal}. Nothing was changed", *console])}
    return _landed(record, ending, commits)


def _landed(record: Record, ending: Record, commits: list[Landed]) -> Record:
    return {**ending, "commits": commits, **_with_trailer(record, COMMITS_TRAILER, commits)}


async def ending_if_landed(client: AsyncClient, repo: str, record: Record) -> Record | None:
    """Finds the ending of a run that was cut off while landing. Returns None if it did not land."""
    link, noted = _link(RUN_TRAILER, repo, record), record["landing"]
    try:
        commits = await landing.find(client, repo.partition("/")[0], noted["repos"], link)
    except ApiError as refusal:
        if refusal.status not in (403, 404):
            raise
        return {"status": "error", "error": f"The host stopped, and cannot tell if the run landed: {refusal}"}
    return _landed(record, noted["ending"], commits) if commits else None


async def revert(client: AsyncClient, repo: str, record: Record) -> Record:
    """Reverts a run's commits, and returns the fields to add to its record."""
    namespace, link = repo.partition("/")[0], _link(ROLLBACK_TRAILER, repo, record)
    try:
        reverts = await landing.revert(
            client, namespace, record["commits"], f"Roll back {record['id']}", link
        )
    except ApiError as refusal:
        reverts = []
        if refusal.status == 409:  # The conflict may be with an earlier try, whose reply was lost.
            with suppress(ApiError):
                reverts = await landing.find(
                    client, namespace, [each["repo"] for each in record["commits"]], link
                )
        if not reverts:
            raise AgentError(f"nothing was rolled back: {refusal}", refusal.status) from None
    return {"reverts": reverts, **_with_trailer(record, REVERTS_TRAILER, reverts)}


def changing_calls(record: Record) -> list[Record]:
    """Lists the run's applied calls of the drive's methods that can change files."""
    return [
        entry
        for entry in record["log"]
        if entry["connector"] == "drive" and entry["method"] in CHANGING and entry["state"] == "applied"
    ]
