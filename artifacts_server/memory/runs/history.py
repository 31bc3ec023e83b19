"""Finding and reading one run."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import msgspec

from artifacts_server.core.auth.transactions import reading
from artifacts_server.core.read.content import Contents
from artifacts_server.errors import NotFound
from artifacts_server.memory.runs.run_files import RunFiles
from artifacts_server.storage.catalog import run_lists, runs
from artifacts_server.storage.catalog.repos import Selection
from artifacts_server.storage.catalog.runs import Run
from artifacts_server.storage.catalog.transaction import Transaction
from artifacts_server.storage.object_reader import ObjectReader
from artifacts_server.wire import run_message
from artifacts_server.wire import runs as wire
from artifacts_server.wire.base import from_epoch_ms, well_formed

COMMIT_PREFIX = re.compile(rf"[0-9a-f]{{{runs.SHORTEST_PREFIX},40}}")


class Overview(NamedTuple):
    times: list[tuple[int, str]]
    """Of the newest runs, each with its status."""
    latest: dict[str, list[Run]]
    """By repo id: its last run, if it has one."""


def summary(run: Run) -> wire.RunSummary:
    return wire.RunSummary(**_fields(run))


def _fields(run: Run) -> dict[str, Any]:
    fields: dict[str, Any] = {
        "repo": run.repo_name,
        "sha": run.sha,
        "execution_id": run.execution_id,
        "status": run.status,
        "intent": run.intent,
        "at": from_epoch_ms(run.at),
        "branch": run.branch,
    }
    if run.duration_us is not None:
        fields["duration_ms"] = run.duration_us / 1000 if run.duration_us % 1000 else run.duration_us // 1000
    if details := run.details:
        fields |= msgspec.json.decode(details.context or "{}")
        fields |= {"error": details.error, "failures": msgspec.json.decode(details.failures or "[]")}
    if judgement := run.judgement:
        fields |= judgement._asdict() | {"judged_at": from_epoch_ms(judgement.judged_at)}
        fields["verdict_note"] = judgement.note
    return fields


@reading
def overview(
    tx: Transaction, selection: Selection, repo_ids: Sequence[str], since: int, limit: int
) -> Overview:
    latest = {repo_id: [run] if (run := runs.last_before(tx, repo_id)) else [] for repo_id in repo_ids}
    return Overview(run_lists.newest_times(tx, selection, since, limit), latest)


def find(contents: Contents, name: str) -> Run:
    """By execution id, or by any name of its commit. HEAD is the branch that the repo takes runs on."""
    tx, repo_id = contents.tx, contents.repo.id
    if run := runs.latest_of_execution(tx, repo_id, well_formed(name)):
        return run
    if contents.repo.runs_branch and contents.ref_target(branch := f"refs/heads/{contents.repo.runs_branch}"):
        name = re.sub(r"^HEAD(?=$|[~^])", branch, name)
    # A run's own prefix needs no look through the packs, and other objects cannot make it ambiguous.
    is_prefix = COMMIT_PREFIX.fullmatch(name) and not contents.ref_target(name)
    if is_prefix and (run := runs.by_commit(tx, repo_id, name)):
        return run
    if not (sha := contents.find_commit(name)):
        raise NotFound("Run not found")
    if not (run := runs.by_commit(tx, repo_id, sha)):
        raise NotFound(f"Run not found: that is commit {sha}, which is no run, or which no ref reaches")
    return run


def whole(reader: ObjectReader, run: Run) -> wire.Run:
    files = RunFiles(reader, run.sha)
    message = files.message.decode("utf-8", "replace")
    return wire.Run(
        **_fields(run),
        language=files.language,
        code=files.code(),
        calls=files.calls(),
        result=files.result(),
        trailers=run_message.read_trailers(message),
        message=message,
    )
